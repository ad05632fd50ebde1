package ringmq.load;

import java.io.FileNotFoundException;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * What becomes of each message. An entry is opened before its send, and leaves when the send has
 * failed, the message has met its fate, or a sweep finds it overdue. So only totals last.
 */
final class Ledger {
    final Tally tally = new Tally();
    private final Map<Label, Entry> awaited = new ConcurrentHashMap<>();
    private final AtomicLong nextId = new AtomicLong();
    private final Latencies toAck = new Latencies();
    private final Latencies toFate = new Latencies();
    private volatile PrintStream history;
    private volatile String topicInHistory;

    /** What is expected of one message. */
    static final class Entry {
        final Label label;
        /** When the schedule had its send. Latencies count from then, so that no stall hides. */
        final long scheduledNanos;
        /** By the wall clock, the message must not come before this. */
        volatile long dueMillis = System.currentTimeMillis();
        /** The message of the same key that must come first. */
        volatile Label predecessor;
        /** Where the log has a timer while it waits. */
        volatile long logOffset = Long.MAX_VALUE;
        /** Whether its producer has said that it commits. */
        volatile boolean isCommitted;
        /** How often the broker has asked about it, or a consumer has failed on it. */
        volatile int rounds;
        /** When a sweep first found it due, by a clock that cannot be set. */
        private Long foundDueMillis;

        private Entry(Label label, long scheduledNanos) {
            this.label = label;
            this.scheduledNanos = scheduledNanos;
        }
    }

    /** Unlike the wall clock, by which timers go, this never jumps. */
    static long steadyMillis() {
        return System.nanoTime() / 1_000_000;
    }

    /**
     * Also writes a line for each event in the topic of this kind: the time, and then one of:
     *
     * <pre>
     * acknowledged BROKER QUEUE OFFSET ID CRC THREAD
     * consumed BROKER QUEUE OFFSET ID CRC
     * failed CAUSE
     * </pre>
     */
    void keepHistory(String path, Kind kind) throws FileNotFoundException {
        history = new PrintStream(new FileOutputStream(path), true);
        topicInHistory = kind.topic;
    }

    /** This precedes the send, since a consumer may be quicker than the acknowledgement. */
    Entry open(Kind kind, long scheduledNanos) {
        Entry entry = new Entry(new Label(kind, nextId.getAndIncrement()), scheduledNanos);
        awaited.put(entry.label, entry);
        return entry;
    }

    /** Null unless the message is awaited. */
    Entry find(Label label) {
        return awaited.get(label);
    }

    int awaited() {
        return awaited.size();
    }

    /** Enters the answer to a send, and tells whether it is an acknowledgement. */
    boolean answer(Entry entry, SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            fail(entry, result);
            return false;
        }
        acknowledge(entry);
        if (isInHistory(entry.label)) {
            MessageQueue queue = result.getMessageQueue();
            write("acknowledged", queue.getBrokerName(), queue.getQueueId(),
                result.getQueueOffset(), entry.label.id(), crc(entry.label.body()),
                Thread.currentThread().getId());
        }
        return true;
    }

    void acknowledge(Entry entry) {
        // A rate limit holds acknowledgements back on purpose.
        if (entry.label.kind() != Kind.LIMITED) {
            toAck.addSince(entry.scheduledNanos);
        }
        tally.count("acknowledged");
    }

    /** The message is in doubt: it may come or not. */
    void forget(Entry entry) {
        awaited.remove(entry.label);
    }

    void fail(Entry entry, Object cause) {
        forget(entry);
        tally.failure("a send failed", cause, entry.scheduledNanos);
        if (isInHistory(entry.label)) {
            write("failed", Tally.describe(cause));
        }
    }

    /** Enters a delivery, and returns its label. Throws unless the body is right. */
    Label delivered(MessageExt message) {
        Label label = Label.of(message);
        if (isInHistory(label)) {
            write("consumed", message.getBrokerName(), message.getQueueId(),
                message.getQueueOffset(), label.id(), crc(message.getBody()));
        }
        return label;
    }

    /** The message has met its fate. */
    void close(Label label) {
        Entry entry = awaited.remove(label);
        tally.count(entry == null ? "duplicates" : label.kind().toString());
        if (entry != null) {
            toFate.addSince(entry.scheduledNanos);
        }
    }

    /** Reports the messages as lost that have been due for longer than this. */
    void sweep(long patienceMillis) {
        long wallMillis = System.currentTimeMillis();
        long now = steadyMillis();
        for (Entry entry : awaited.values()) {
            if (entry.dueMillis > wallMillis) {
                entry.foundDueMillis = null;
            } else if (entry.foundDueMillis == null) {
                entry.foundDueMillis = now;
            } else if (now - entry.foundDueMillis > patienceMillis
                    && awaited.remove(entry.label) != null) {
                tally.problem("lost: " + entry.label.kind(),
                    entry.label + " after " + entry.rounds + " checks or retries");
            }
        }
    }

    /** JSON. The tally is since the start, and the latencies are since the last report. */
    String report() {
        return "{" + tally.toJsonFields() + ", \"awaited\": " + awaited() + ", \"ack_us\": "
            + toAck.takeJson() + ", \"end_to_end_us\": " + toFate.takeJson() + "}";
    }

    private boolean isInHistory(Label label) {
        return topicInHistory != null && topicInHistory.equals(label.kind().topic);
    }

    private void write(Object... words) {
        StringBuilder line = new StringBuilder();
        line.append(BigDecimal.valueOf(System.currentTimeMillis(), 3));
        for (Object word : words) {
            line.append(' ').append(word);
        }
        history.print(line.append('\n'));
    }

    private static long crc(byte[] body) {
        CRC32 crc = new CRC32();
        crc.update(body);
        return crc.getValue();
    }
}
