package ringmq.compat;

import java.io.BufferedReader;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Another JVM with this one's options and class path, whose output is collected. */
public final class ChildJvm implements AutoCloseable {
    private final Process process;
    private final Thread reader = new Thread(this::collectOutput);
    private final List<String> lines = new CopyOnWriteArrayList<>();

    ChildJvm(List<String> options, Class<?> mainClass, String... args) throws IOException {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(ManagementFactory.getRuntimeMXBean().getInputArguments());
        command.addAll(options);
        command.addAll(List.of("-cp", System.getProperty("java.class.path")));
        command.addAll(List.of(ChildJvm.class.getName(), mainClass.getName()));
        command.addAll(List.of(args));
        process = new ProcessBuilder(command).redirectErrorStream(true).start();
        reader.start();
    }

    /**
     * Runs in the child: calls the main method of the class named first. The child halts when its
     * standard input closes, so it cannot outlive its parent, however the parent ends.
     */
    public static void main(String[] args) throws ReflectiveOperationException {
        Thread watcher = new Thread(() -> {
            try {
                System.in.readAllBytes();
            } catch (IOException e) {
                e.printStackTrace();
            }
            Runtime.getRuntime().halt(2);
        });
        watcher.setDaemon(true);
        watcher.start();
        Object rest = List.of(args).subList(1, args.length).toArray(String[]::new);
        Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
    }

    /** What it has printed so far. */
    public List<String> lines() {
        return List.copyOf(lines);
    }

    /** Sends SIGKILL and returns the exit status. */
    public int kill() {
        return process.destroyForcibly().onExit().join().exitValue();
    }

    int awaitExit() throws InterruptedException {
        reader.join();
        return process.waitFor();
    }

    @Override
    public void close() {
        kill();
    }

    private void collectOutput() {
        try (BufferedReader output = process.inputReader(StandardCharsets.UTF_8)) {
            for (String line = output.readLine(); line != null; line = output.readLine()) {
                lines.add(line);
            }
        } catch (IOException e) {
            lines.add("cannot read further: " + e);
        }
    }
}
