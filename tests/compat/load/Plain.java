package ringmq.load;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Plain messages, for a group in which one member stays and others come and go. */
final class Plain {
    private static final String TOPIC = Kind.PLAIN.topic;
    private static final int PER_SECOND = 120;
    private static final int MESSAGES_PER_VISIT = 120;
    private static final int PAUSE_MILLIS = 2000;

    private final Soak soak;
    private final DefaultMQProducer producer;
    private int visits;

    Plain(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        soak.follow(TOPIC);
        soak.pace(PER_SECOND, () -> nanos -> soak.send(producer, Kind.PLAIN, nanos));
        soak.others.repeat(() -> soak.tally.attempt("a member's visit", this::visit));
    }

    /** A member with a new id and new connections takes over half of the queues for a while. */
    private void visit() throws Exception {
        Thread.sleep(PAUSE_MILLIS);
        CountDownLatch share = new CountDownLatch(MESSAGES_PER_VISIT);
        DefaultMQPushConsumer visitor =
            soak.consumer(TOPIC, "visitor-" + visits++, false, (label, message) -> {
                share.countDown();
                return soak.accept(TOPIC, label);
            });
        visitor.subscribe(TOPIC, "*");
        try {
            visitor.start();
            if (!share.await(soak.retainedMillis, TimeUnit.MILLISECONDS)) {
                throw new IllegalStateException(visitor.getInstanceName() + " got no share");
            }
        } finally {
            visitor.shutdown();
        }
        soak.tally.count("members come and gone");
    }
}
