package ringmq.load;

import com.alibaba.fastjson2.JSON;
import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Counts what has been done and what has gone wrong, with the first example of each problem. */
final class Tally {
    final Failovers failovers = new Failovers();
    private final Map<String, Long> counts = new ConcurrentHashMap<>();
    private final Map<String, Long> problems = new ConcurrentHashMap<>();
    private final Map<String, String> examples = new ConcurrentHashMap<>();

    /** One line, which for an exception includes its cause. */
    static String describe(Object example) {
        Throwable cause = example instanceof Throwable thrown ? thrown.getCause() : null;
        return (example + (cause == null ? "" : ", from " + cause)).replace('\n', ' ');
    }

    void count(String what) {
        counts.merge(what, 1L, Long::sum);
    }

    void problem(String what, Object example) {
        examples.putIfAbsent(what, describe(example));
        problems.merge(what, 1L, Long::sum);
    }

    /** A problem, unless a failover excuses it: then it is only logged, and this returns true. */
    boolean failure(String what, Object example, long beganNanos) {
        boolean isExcused = failovers.overlap(beganNanos);
        if (isExcused) {
            count("near a failover, " + what);
            long millis = (System.nanoTime() - beganNanos) / 1_000_000;
            System.err.println(
                Instant.now() + " after " + millis + " ms, " + what + ": " + describe(example));
        } else {
            problem(what, example);
        }
        return isExcused;
    }

    /** A failure is noted and the work goes on, so that one run shows all that is wrong. */
    void attempt(String what, Workers.Step step) {
        long beganNanos = System.nanoTime();
        try {
            step.run();
        } catch (Exception e) {
            failure(what + " failed", e, beganNanos);
        }
    }

    /** The examples are read last, so that each problem has one. */
    String toJsonFields() {
        return "\"counts\": " + JSON.toJSONString(counts) + ", \"problems\": "
            + JSON.toJSONString(problems) + ", \"examples\": " + JSON.toJSONString(examples);
    }
}
