package ringmq.load;

import java.util.Locale;

/** What a message is for, and so what must become of it. */
enum Kind {
    PLAIN("plain"),
    KEYED("keyed"),
    DELAYED_BY_LEVEL("delayed"),
    DELAYED_BY_TIMER("delayed"),
    COMMITTED("transactions"),
    COMMITTED_ON_CHECK("transactions"),
    ROLLED_BACK("transactions"),
    ROLLED_BACK_ON_CHECK("transactions"),
    RETRIED("retried"),
    DEAD_LETTERED("retried"),
    /** Its topic is made for it, and deleted afterwards. */
    PASSING(null),
    CHAOS("chaos"),
    THROUGHPUT(null),
    POPPED("popped"),
    GRPC_PUSHED("grpc-pushed"),
    GRPC_RECEIVED("grpc-received"),
    ARCHIVED("archived"),
    LIMITED("limited"),
    /** A delivery does not show that the next master has it. The last replay of its topic does. */
    SENT_INTO_A_FAILOVER("archived");

    /** The lasting topic that takes these messages, if there is one. */
    final String topic;
    private final String words = name().toLowerCase(Locale.ROOT).replace('_', ' ');

    Kind(String topic) {
        this.topic = topic;
    }

    @Override
    public String toString() {
        return words;
    }
}
