package ringmq.load;

import java.util.function.Supplier;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;

/** The load of scripts/soak. It starts each kind of work, and has what those share. */
final class Soak {
    static final int TIMEOUT_MILLIS = 10_000;
    /** A popped message whose reply a failover has cut off comes again after this time. */
    static final int INVISIBLE_MILLIS = 10_000;
    static final int RETRY_MILLIS = 100;
    static final int CONSUMER_THREADS = 2;

    /** Leaves a sender time to wait for each acknowledgement, and still keep its schedule. */
    private static final int SENDS_PER_SECOND_AND_THREAD = 10;
    private static final int ARCHIVED_PER_SECOND = 40;

    final Clients clients;
    final Ledger ledger;
    final Tally tally;
    final MQClientAPIImpl admin;
    /** About how long the log keeps a message. One that is later than this counts as lost. */
    final long retainedMillis;
    /** Delay level n lasts n times this. */
    final long levelMillis;
    /** When the sends are expected to end, by {@link Ledger#steadyMillis}. */
    final long endMillis;
    final Workers senders;
    /** All threads but the senders. They stop first, since some wait for messages. */
    final Workers others = new Workers();
    /** Before this offset, the log has expired on all nodes. */
    volatile long logStart;
    private final DefaultMQProducer lasting;

    /** Makes one send, which the schedule has at that time. */
    interface Sender {
        void send(long scheduledNanos) throws Exception;
    }

    Soak(Clients clients, Workers senders, long retainedMillis, long levelMillis, long runMillis)
            throws MQClientException {
        // A retry topic that has just got its route would otherwise be taken up only after 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "2000");
        System.setProperty("rocketmq.client.rebalance.minInterval", "100");
        this.clients = clients;
        this.senders = senders;
        this.retainedMillis = retainedMillis;
        this.levelMillis = levelMillis;
        endMillis = Ledger.steadyMillis() + runMillis;
        ledger = clients.ledger();
        tally = ledger.tally;
        lasting = start(new DefaultMQProducer("producers"), "producers");
        admin = MQClientManager.getInstance().getOrCreateMQClientInstance(lasting)
            .getMQClientAPIImpl();
    }

    void start(String grpcEndpoints) throws Exception {
        new Grpc(this, grpcEndpoints).start();
        new Plain(this, lasting).start();
        new Keyed(this, lasting).start();
        new Delayed(this, lasting).start();
        new Transactions(this).start();
        new Retries(this, lasting).start();
        new Popped(this, lasting).start();
        new Unpaced(this, lasting).start();
        new PassingTopics(this).start();
        follow(Kind.ARCHIVED.topic);
        pace(ARCHIVED_PER_SECOND, () -> nanos -> send(lasting, Kind.ARCHIVED, nanos));
    }

    /** The master's address, as the name server has it now. */
    String master() throws Exception {
        String address = admin.getTopicRouteInfoFromNameServer(Kind.PLAIN.topic, TIMEOUT_MILLIS)
            .getBrokerDatas().get(0).getBrokerAddrs().get(MixAll.MASTER_ID);
        if (address == null) {
            throw new IllegalStateException("the route has no master");
        }
        return address;
    }

    /** Repeats a step that fails near a failover. Any other failure is a problem, and ends it. */
    void insist(String what, Workers.Step step) throws InterruptedException {
        for (boolean isExcused = true; isExcused; Thread.sleep(RETRY_MILLIS)) {
            long beganNanos = System.nanoTime();
            try {
                step.run();
                return;
            } catch (Exception e) {
                isExcused = tally.failure(what + " failed", e, beganNanos);
            }
        }
    }

    /** Sends a message with nothing but its body, and tells whether it is acknowledged. */
    boolean send(DefaultMQProducer producer, Kind kind, long scheduledNanos)
            throws InterruptedException {
        Ledger.Entry entry = ledger.open(kind, scheduledNanos);
        return clients.send(entry, () -> producer.send(entry.label.message(kind.topic))) != null;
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

    /** Follows a topic whose messages only have to arrive. */
    void follow(String topic) throws MQClientException {
        follow(topic, false, (label, message) -> accept(topic, label));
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
