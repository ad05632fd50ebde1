package ringmq.perf;

import java.util.BitSet;
import java.util.concurrent.TimeUnit;

/** What became of each message of one round of sends, by its number. */
final class Ledger {
    private static final int DRAIN_SECONDS = 60;

    private final BitSet acknowledged = new BitSet();
    private final BitSet consumed = new BitSet();
    private final Latencies toAck = new Latencies();
    private final Latencies toConsumer = new Latencies();
    private int errors;

    synchronized void acknowledge(int number, long dueNanos) {
        acknowledged.set(number);
        toAck.addSince(dueNanos);
    }

    synchronized void fail(Object cause) {
        if (errors++ == 0) {
            System.err.println("a send failed: " + cause);
        }
    }

    synchronized void consume(int number, long dueNanos) {
        if (!consumed.get(number)) {
            consumed.set(number);
            toConsumer.addSince(dueNanos);
        }
    }

    /** Returns how many messages were acknowledged, once each of them has been consumed. */
    synchronized int awaitConsumed() throws InterruptedException {
        if (acknowledged.isEmpty()) {
            throw new IllegalStateException("none of " + errors + " sends was acknowledged");
        }
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(DRAIN_SECONDS);
        BitSet missing = (BitSet) acknowledged.clone();
        for (missing.andNot(consumed); !missing.isEmpty(); missing.andNot(consumed)) {
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException(missing.cardinality()
                    + " acknowledged messages were not consumed within " + DRAIN_SECONDS + " s");
            }
            wait(10);
        }
        return acknowledged.cardinality();
    }

    synchronized String toJsonFields() {
        return "\"errors\": " + errors + ", \"ack_us\": " + toAck.toJson()
            + ", \"end_to_end_us\": " + toConsumer.toJson();
    }
}
