package ringmq.load;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * Lets a script steer one JVM, whose compiled code then lasts for many runs. Each line of standard
 * input is a command of words between tabs, and the line "done" follows what the command prints.
 */
public final class Commands {
    /** Carries out one command. */
    public interface Handler {
        void run(String command, List<String> words) throws Exception;
    }

    private Commands() {
    }

    /** Ends the JVM when the input ends, or a command fails. */
    public static void serve(Handler handler) {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        runOrHalt(() -> {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                List<String> words = List.of(line.split("\t"));
                handler.run(words.get(0), words.subList(1, words.size()));
                System.out.println("done");
            }
        });
        System.exit(0);
    }

    /** The clients' threads would keep the JVM alive after a failure. */
    static void runOrHalt(Workers.Step step) {
        try {
            step.run();
        } catch (Exception | Error e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
