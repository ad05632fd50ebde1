package ringmq.compat;

import java.lang.management.ManagementFactory;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Runs one scenario under a time limit and reports how it went. */
record Runner(String namesrv, String label) {
    private static final int LIMIT_SECONDS = 120;

    boolean run(Method method) throws InterruptedException {
        String name = method.getAnnotation(Scenario.class).value();
        long startNanos = System.nanoTime();
        FutureTask<Void> task = new FutureTask<>(() -> {
            invoke(method);
            return null;
        });
        new Thread(task, name).start();
        Throwable failure = null;
        try {
            task.get(LIMIT_SECONDS, TimeUnit.SECONDS);
        } catch (ExecutionException e) {
            failure = e.getCause() instanceof InvocationTargetException thrown
                ? thrown.getCause() : e.getCause();
        } catch (TimeoutException e) {
            task.cancel(true);
            failure = new AssertionError("still running after " + LIMIT_SECONDS + " s");
        }
        String line = String.format(Locale.ROOT, "%-5s %-6s %-26s %5.1f s",
            failure == null ? "ok" : "FAIL", label, name, (System.nanoTime() - startNanos) / 1e9);
        System.out.println(line + describe(failure));
        return failure == null;
    }

    private void invoke(Method method) throws Exception {
        Scenario scenario = method.getAnnotation(Scenario.class);
        List<String> options = List.of(scenario.jvmOptions());
        if (ManagementFactory.getRuntimeMXBean().getInputArguments().containsAll(options)) {
            try (Fixture fixture = new Fixture(namesrv, scenario.value())) {
                method.invoke(null, fixture);
            }
            return;
        }
        try (ChildJvm child = new ChildJvm(options, Main.class, namesrv, label, scenario.value())) {
            int status = child.awaitExit();
            Check.that(status == 0, "its JVM exited with " + status + " after printing\n"
                + String.join("\n", child.lines()));
        }
    }

    /** The failure and its causes, with only the suite's own stack frames. */
    private static String describe(Throwable failure) {
        StringBuilder text = new StringBuilder();
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            text.append('\n').append(cause);
            for (StackTraceElement frame : cause.getStackTrace()) {
                if (frame.getClassName().startsWith("ringmq.")) {
                    text.append("\n  at ").append(frame);
                }
            }
        }
        return text.toString().replace("\n", "\n      ");
    }
}
