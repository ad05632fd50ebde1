package ringmq.soak;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/** The messages that are under way. Each leaves when it has met its fate, or is overdue. */
final class Ledger {
    private final Map<Label, Entry> awaited = new ConcurrentHashMap<>();
    private final AtomicLong nextId = new AtomicLong();
    private final Tally tally;
    private final long patienceMillis;

    /** What is expected of one message. */
    static final class Entry {
        final Label label;
        /** By the wall clock, it must not come before this. */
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

        private Entry(Label label) {
            this.label = label;
        }
    }

    Ledger(Tally tally, long patienceMillis) {
        this.tally = tally;
        this.patienceMillis = patienceMillis;
    }

    /** This precedes the send, since a consumer may be quicker than the acknowledgement. */
    Entry open(Kind kind) {
        Entry entry = new Entry(new Label(kind, nextId.getAndIncrement()));
        awaited.put(entry.label, entry);
        return entry;
    }

    /** Null if it is no longer awaited. */
    Entry find(Label label) {
        return awaited.get(label);
    }

    /** The message has met its fate. */
    void close(Label label) {
        tally.count(awaited.remove(label) == null ? "duplicates" : label.kind().toString());
    }

    /** Its send has failed, so it may come or not. */
    void cancel(Label label) {
        awaited.remove(label);
    }

    /** Reports those that are overdue as lost, and returns how many are still awaited. */
    int sweep() {
        long wallMillis = System.currentTimeMillis();
        long now = Site.steadyMillis();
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
        return awaited.size();
    }
}
