package ringmq.soak;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that their consumer fails on: once, or until they are dead letters. */
final class Retries {
    private static final String TOPIC = Kind.RETRIED.topic;
    private static final int PER_SECOND = 20;
    private static final int RETRIES = 2;
    private static final int FIRST_LEVEL = 3;
    /** Each failure takes a thread until the broker has acknowledged it. */
    private static final int THREADS = 8;

    private final Site site;
    private final DefaultMQProducer producer;

    Retries(Site site, DefaultMQProducer producer) {
        this.site = site;
        this.producer = producer;
    }

    void start() throws Exception {
        DefaultMQPushConsumer consumer = site.consumer(TOPIC, "consumers", false, this::receive);
        consumer.setConsumeThreadMax(THREADS);
        consumer.setConsumeThreadMin(THREADS);
        consumer.setMaxReconsumeTimes(RETRIES);
        consumer.subscribe(TOPIC, "*");
        consumer.start();
        DefaultMQPushConsumer undertaker =
            site.consumer("dead-letters", "consumers", false, this::receiveDead);
        undertaker.subscribe(MixAll.getDLQTopic(TOPIC), "*");
        undertaker.start();
        site.pace(PER_SECOND, () -> this::send);
    }

    private void send(long dueNanos) throws Exception {
        Kind kind = ThreadLocalRandom.current().nextBoolean() ? Kind.RETRIED : Kind.DEAD_LETTERED;
        Label label = site.ledger.open(kind).label;
        site.send(label, dueNanos, () -> producer.send(label.message(TOPIC)));
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = site.ledger.find(label);
        int retries = message.getReconsumeTimes();
        if (entry == null || retries < entry.rounds) {
            site.tally.count("duplicates");
            return true;
        }
        long now = System.currentTimeMillis();
        long early = entry.dueMillis - now;
        if (retries > entry.rounds || retries > RETRIES) {
            site.tally.problem("a retry has the wrong count", label + " with " + retries);
        } else if (early > 0) {
            site.tally.problem("a retry is early", label + " by " + early + " ms");
        }
        if (label.kind() != Kind.DEAD_LETTERED && retries > 0) {
            return site.accept(TOPIC, label);
        }
        entry.dueMillis = now + (FIRST_LEVEL + retries) * site.levelMillis;
        entry.rounds = retries + 1;
        return false;
    }

    private boolean receiveDead(Label label, MessageExt message) {
        Ledger.Entry entry = site.ledger.find(label);
        if (label.kind() != Kind.DEAD_LETTERED || entry != null && entry.rounds != RETRIES + 1) {
            site.tally.problem("a dead letter has not had its retries", label);
        }
        return site.accept(TOPIC, label);
    }
}
