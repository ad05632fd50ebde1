package ringmq.perf;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * Keeps one JVM, and so its compiled code, for many runs. Each line of standard input is a command
 * of words between tabs, and the line "done" follows what it prints. A failure ends the JVM.
 */
final class Commands {
    /** Carries out one command. */
    interface Handler {
        void run(String[] words) throws Exception;
    }

    private Commands() {
    }

    static void serve(Handler handler) throws Exception {
        // The clients' threads would keep the JVM alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, cause) -> {
            cause.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            handler.run(line.split("\t"));
            System.out.println("done");
        }
        System.exit(0);
    }
}
