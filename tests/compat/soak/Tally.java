package ringmq.soak;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.LongStream;

/** What has been done and what has gone wrong. Nothing here grows from report to report. */
final class Tally {
    private final Map<String, Long> counts = new ConcurrentHashMap<>();
    private final Map<String, Long> problems = new ConcurrentHashMap<>();
    private final Map<String, String> examples = new ConcurrentHashMap<>();
    private LongStream.Builder ackMicros = LongStream.builder();

    /** A piece of work. */
    interface Step {
        void run() throws Exception;
    }

    void count(String what) {
        counts.merge(what, 1L, Long::sum);
    }

    void problem(String what, Object example) {
        examples.putIfAbsent(what, String.valueOf(example).replace('\n', ' '));
        problems.merge(what, 1L, Long::sum);
    }

    /** A failure is noted and the work goes on, so that one run shows all that is wrong. */
    void attempt(String what, Step step) {
        try {
            step.run();
        } catch (Exception e) {
            problem(what + " failed", e.getCause() == null ? e : e + ", from " + e.getCause());
        }
    }

    void acknowledged(long dueNanos) {
        count("acknowledged");
        synchronized (this) {
            ackMicros.add((System.nanoTime() - dueNanos) / 1000);
        }
    }

    private synchronized LongStream takeAckMicros() {
        LongStream taken = ackMicros.build();
        ackMicros = LongStream.builder();
        return taken;
    }

    /** Counts and problems are since the start, and the p99 is since the last report. */
    void report(int awaited) {
        long[] micros = takeAckMicros().sorted().toArray();
        long p99 = micros.length == 0 ? 0 : micros[micros.length * 99 / 100];
        counts.forEach((what, count) -> System.out.println("count\t" + what + "\t" + count));
        problems.forEach((what, count) ->
            System.out.println("problem\t" + what + "\t" + count + "\t" + examples.get(what)));
        System.out.println("end\t" + p99 + "\t" + awaited);
    }
}
