package ringmq.load;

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

    private final Soak soak;
    private final DefaultMQProducer producer;

    Retries(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        DefaultMQPushConsumer consumer = soak.consumer(TOPIC, "consumers", false, this::receive);
        consumer.setConsumeThreadMax(THREADS);
        consumer.setConsumeThreadMin(THREADS);
        consumer.setMaxReconsumeTimes(RETRIES);
        consumer.subscribe(TOPIC, "*");
        consumer.start();
        DefaultMQPushConsumer deadLetters =
            soak.consumer("dead-letters", "consumers", false, this::receiveDead);
        deadLetters.subscribe(MixAll.getDLQTopic(TOPIC), "*");
        deadLetters.start();
        soak.pace(PER_SECOND, () -> this::send);
    }

    private void send(long scheduledNanos) throws Exception {
        Kind kind = ThreadLocalRandom.current().nextBoolean() ? Kind.RETRIED : Kind.DEAD_LETTERED;
        soak.send(producer, kind, scheduledNanos);
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = soak.ledger.find(label);
        int retries = message.getReconsumeTimes();
        if (entry == null || retries < entry.rounds) {
            soak.tally.count("duplicates");
            // A failover may have kept the earlier failure from the broker, so it is repeated.
            return entry == null;
        }
        if (retries > RETRIES) {
            // A client that cannot send a message back retries it by itself, past the last retry.
            soak.tally.failure("a retry was one too many", label, entry.scheduledNanos);
            return false;
        }
        long now = System.currentTimeMillis();
        long early = entry.dueMillis - now;
        if (retries > entry.rounds) {
            soak.tally.problem("a retry has the wrong count", label + " with " + retries);
        } else if (early > 0) {
            soak.tally.problem("a retry is early", label + " by " + early + " ms");
        }
        if (label.kind() != Kind.DEAD_LETTERED && retries > 0) {
            return soak.accept(TOPIC, label);
        }
        entry.dueMillis = now + (FIRST_LEVEL + retries) * soak.levelMillis;
        entry.rounds = retries + 1;
        return false;
    }

    private boolean receiveDead(Label label, MessageExt message) {
        Ledger.Entry entry = soak.ledger.find(label);
        if (label.kind() != Kind.DEAD_LETTERED || entry != null && entry.rounds != RETRIES + 1) {
            soak.tally.problem("a dead letter has not had its retries", label);
        }
        return soak.accept(TOPIC, label);
    }
}
