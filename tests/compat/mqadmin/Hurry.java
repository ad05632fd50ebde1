package ringmq.mqadmin;

import java.util.Arrays;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/**
 * Each command ends by joining a thread of its client that may sleep for another 3 s. This wakes
 * such threads, which otherwise would take most of the run's time.
 */
final class Hurry {
    private static final int LOOK_MILLIS = 30;

    private Hurry() {
    }

    static void watch(Thread commands) {
        Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(() -> {
            if (Arrays.stream(commands.getStackTrace()).anyMatch(Hurry::isJoin)) {
                Thread.getAllStackTraces().keySet().stream()
                    .filter(thread -> thread.getName().equals("NettyEventExecutor"))
                    .forEach(Thread::interrupt);
            }
        }, 0, LOOK_MILLIS, TimeUnit.MILLISECONDS);
    }

    private static boolean isJoin(StackTraceElement frame) {
        return frame.getMethodName().equals("join");
    }
}
