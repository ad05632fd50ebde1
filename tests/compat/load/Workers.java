package ringmq.load;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/** Threads that each repeat a step. An exception that escapes from one ends the JVM. */
final class Workers {
    static final long SECOND_NANOS = 1_000_000_000;

    private final List<Thread> threads = new ArrayList<>();
    private volatile boolean isWorking = true;

    /** A piece of work. */
    interface Step {
        void run() throws Exception;
    }

    static void sleepUntil(long nanos) {
        while (nanos - System.nanoTime() > 0) {
            LockSupport.parkNanos(nanos - System.nanoTime());
        }
    }

    void repeat(Step step) {
        Thread thread = new Thread(() -> Commands.runOrHalt(() -> {
            while (isWorking) {
                step.run();
            }
        }));
        threads.add(thread);
        thread.start();
    }

    /** Lets each thread finish its step. */
    void stop() throws InterruptedException {
        isWorking = false;
        for (Thread thread : threads) {
            thread.join();
        }
    }
}
