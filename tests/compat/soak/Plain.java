package ringmq.soak;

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

    private final Site site;
    private final DefaultMQProducer producer;
    private int visits;

    Plain(Site site, DefaultMQProducer producer) {
        this.site = site;
        this.producer = producer;
    }

    void start() throws Exception {
        site.follow(TOPIC, false, (label, message) -> site.accept(TOPIC, label));
        site.pace(PER_SECOND, () -> this::send);
        site.others.repeat(() -> site.tally.attempt("a member's visit", this::visit));
    }

    private void send(long dueNanos) throws Exception {
        Label label = site.ledger.open(Kind.PLAIN).label;
        site.send(label, dueNanos, () -> producer.send(label.message(TOPIC)));
    }

    /** A member with a new id and new connections takes over half of the queues for a while. */
    private void visit() throws Exception {
        Thread.sleep(PAUSE_MILLIS);
        CountDownLatch share = new CountDownLatch(MESSAGES_PER_VISIT);
        DefaultMQPushConsumer visitor =
            site.consumer(TOPIC, "visitor-" + visits++, false, (label, message) -> {
                share.countDown();
                return site.accept(TOPIC, label);
            });
        visitor.subscribe(TOPIC, "*");
        try {
            visitor.start();
            if (!share.await(site.retainedMillis, TimeUnit.MILLISECONDS)) {
                throw new IllegalStateException(visitor.getInstanceName() + " got no share");
            }
        } finally {
            visitor.shutdown();
        }
        site.tally.count("members come and gone");
    }
}
