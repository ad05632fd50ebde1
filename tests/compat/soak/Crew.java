package ringmq.soak;

import java.util.ArrayList;
import java.util.List;

/** The threads that make work. */
final class Crew {
    private final List<Thread> threads = new ArrayList<>();
    private volatile boolean isWorking = true;

    void repeat(Runnable step) {
        Thread thread = new Thread(() -> {
            while (isWorking) {
                step.run();
            }
        });
        thread.setUncaughtExceptionHandler(Load::halt);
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
