package ringmq.load;

import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Senders with no schedule, which send again as soon as they have an acknowledgement. */
final class Unpaced {
    private static final int LIMITED_SENDERS = 2;
    private static final int RUSHING_SENDERS = 8;
    /** The script causes a failover well within this time of announcing it. */
    private static final int RUSH_MILLIS = 1500;

    private final Soak soak;
    private final DefaultMQProducer producer;

    Unpaced(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        soak.follow(Kind.LIMITED.topic);
        for (int count = 0; count < LIMITED_SENDERS; count++) {
            // Only the topic's limit slows these senders.
            soak.senders.repeat(() -> send(Kind.LIMITED));
        }
        for (int count = 0; count < RUSHING_SENDERS; count++) {
            soak.senders.repeat(this::rush);
        }
    }

    /** A master's last acknowledgements are the ones at risk, so a failover should meet many. */
    private void rush() throws InterruptedException {
        if (soak.tally.failovers.beganWithin(RUSH_MILLIS)) {
            send(Kind.SENT_INTO_A_FAILOVER);
        } else {
            Thread.sleep(Soak.RETRY_MILLIS);
        }
    }

    private void send(Kind kind) throws InterruptedException {
        if (!soak.send(producer, kind, System.nanoTime())) {
            Thread.sleep(Soak.RETRY_MILLIS);
        }
    }
}
