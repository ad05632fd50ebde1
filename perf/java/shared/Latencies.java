package ringmq.perf;

import java.util.Arrays;

/** Keeps every sample, so its percentiles are exact. For one thread at a time. */
final class Latencies {
    private int[] micros = new int[1 << 16];
    private int count;

    void addSince(long startNanos) {
        int sample = (int) ((System.nanoTime() - startNanos) / 1000);
        if (count == micros.length) {
            micros = Arrays.copyOf(micros, 2 * count);
        }
        micros[count++] = sample;
    }

    /** In microseconds, in the form that `ringmq bench --json` has. */
    String toJson() {
        if (count == 0) {
            return "null";
        }
        Arrays.sort(micros, 0, count);
        return "{\"p50\": " + percentile(50) + ", \"p99\": " + percentile(99) + "}";
    }

    private int percentile(int percent) {
        return micros[(int) Math.ceil(count * (percent / 100.0)) - 1];
    }
}
