package ringmq.load;

import java.util.function.Supplier;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** The load of scripts/soak. It starts each kind of work, and has what those share. */
final class Soak {
    static final int TIMEOUT_MILLIS = 10_000;

    /** Leaves a sender time to wait for each acknowledgement, and still keep its schedule. */
    private static final int SENDS_PER_SECOND_AND_THREAD = 10;
    private static final int CONSUMER_THREADS = 2;

    final Clients clients;
    final Ledger ledger;
    final Tally tally;
    final String master;
    /** About how long the log keeps a message. One that is later than this counts as lost. */
    final long retainedMillis;
    /** Delay level n lasts n times this. */
    final long levelMillis;
    /** When the sends are expected to end, by {@link Ledger#steadyMillis}. */
    final long endMillis;
    /** All threads but the senders. They stop first, since some wait for messages. */
    final Workers others = new Workers();
    /** Before this offset, the log has expired on both nodes. */
    volatile long logStart;
    private final Workers senders;

    /** Makes one send, which the schedule has at that time. */
    interface Sender {
        void send(long scheduledNanos) throws Exception;
    }

    Soak(Clients clients, Workers senders, String master,
            long retainedMillis, long levelMillis, long runMillis) {
        this.clients = clients;
        this.senders = senders;
        this.master = master;
        this.retainedMillis = retainedMillis;
        this.levelMillis = levelMillis;
        endMillis = Ledger.steadyMillis() + runMillis;
        ledger = clients.ledger();
        tally = ledger.tally;
    }

    void start() throws Exception {
        // A retry topic that has just got its route would otherwise be taken up only after 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "2000");
        System.setProperty("rocketmq.client.rebalance.minInterval", "100");
        DefaultMQProducer producer = start(new DefaultMQProducer("producers"), "producers");
        new Plain(this, producer).start();
        new Keyed(this, producer).start();
        new Delayed(this, producer).start();
        new Transactions(this).start();
        new Retries(this, producer).start();
        new PassingTopics(this, producer).start();
    }

    void sweep(long newLogStart) {
        logStart = newLogStart;
        ledger.sweep(retainedMillis);
    }

    /** The producer never retries, so that no refusal goes unseen. */
    <P extends DefaultMQProducer> P start(P producer, String instance) throws MQClientException {
        clients.followClosely(producer, instance);
        producer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.start();
        return producer;
    }

    /** A consumer that has yet to subscribe and start. */
    DefaultMQPushConsumer consumer(
            String group, String instance, boolean isOrderly, Clients.Receiver receiver) {
        DefaultMQPushConsumer consumer = clients.consumer(group, isOrderly, receiver);
        clients.followClosely(consumer, instance);
        consumer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        consumer.setConsumeThreadMin(CONSUMER_THREADS);
        consumer.setConsumeThreadMax(CONSUMER_THREADS);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        return consumer;
    }

    /** Starts a group of the topic's name, which reads it to the end of the run. */
    void follow(String topic, boolean isOrderly, Clients.Receiver receiver)
            throws MQClientException {
        DefaultMQPushConsumer consumer = consumer(topic, "consumers", isOrderly, receiver);
        consumer.subscribe(topic, "*");
        consumer.start();
    }

    /** Closes the entry of a message that must come from this topic, and needs no other check. */
    boolean accept(String topic, Label label) {
        if (!topic.equals(label.kind().topic)) {
            tally.problem("a message came from the wrong topic", label + " in " + topic);
        }
        ledger.close(label);
        return true;
    }

    /** Sends on a fixed schedule, from as many threads as that needs, each with its own sender. */
    void pace(int perSecond, Supplier<Sender> maker) {
        int threads = Math.max(1, perSecond / SENDS_PER_SECOND_AND_THREAD);
        for (int thread = 0; thread < threads; thread++) {
            Sender sender = maker.get();
            long[] next = {System.nanoTime() + thread * Workers.SECOND_NANOS / perSecond};
            senders.repeat(() -> {
                long scheduled = next[0];
                next[0] += threads * Workers.SECOND_NANOS / perSecond;
                Workers.sleepUntil(scheduled);
                tally.attempt("a send", () -> sender.send(scheduled));
            });
        }
    }
}
