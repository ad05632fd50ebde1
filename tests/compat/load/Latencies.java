package ringmq.load;

import java.util.Arrays;

/** Keeps every sample, so its percentiles are exact. */
public final class Latencies {
    private int[] micros = new int[1 << 16];
    private int count;

    public synchronized void addSince(long startNanos) {
        int sample = (int) ((System.nanoTime() - startNanos) / 1000);
        if (count == micros.length) {
            micros = Arrays.copyOf(micros, 2 * count);
        }
        micros[count++] = sample;
    }

    /** Forgets the samples, and returns their percentiles as `ringmq bench --json` has them. */
    public synchronized String takeJson() {
        if (count == 0) {
            return "null";
        }
        Arrays.sort(micros, 0, count);
        String json = "{\"p50\": " + percentile(50) + ", \"p99\": " + percentile(99) + "}";
        count = 0;
        return json;
    }

    private int percentile(int percent) {
        return micros[(int) Math.ceil(count * (percent / 100.0)) - 1];
    }
}
