package ringmq.soak;

import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** What all kinds of work share: the cluster's settings, the books, and the making of clients. */
final class Site {
    static final int TIMEOUT_MILLIS = 10_000;

    /** Leaves a sender time to wait for each acknowledgement, and still keep its schedule. */
    private static final int SENDS_PER_SECOND_AND_THREAD = 10;
    private static final long SECOND_NANOS = 1_000_000_000;
    private static final int CONSUMER_THREADS = 2;

    final String namesrv = System.getProperty("soak.namesrv");
    final String master = System.getProperty("soak.master");
    /** About how long the log keeps a message. One that is later than this counts as lost. */
    final long retainedMillis = Long.getLong("soak.retainedMillis");
    /** Delay level n lasts n times this. */
    final long levelMillis = Long.getLong("soak.levelMillis");
    /** When the sends are expected to end, by {@link #steadyMillis}. */
    final long endMillis = steadyMillis() + Long.getLong("soak.runMillis");
    final Crew senders = new Crew();
    /** These stop first, since some wait for messages. */
    final Crew others = new Crew();
    final Tally tally = new Tally();
    final Ledger ledger = new Ledger(tally, retainedMillis);
    /** Before this offset, the log has expired on both nodes. */
    volatile long logStart;

    /** Takes a delivery whose body is right, and says whether it has been consumed. */
    interface Receiver {
        boolean receive(Label label, MessageExt message);
    }

    /** Makes one send, which was due at that time. */
    interface Sender {
        void send(long dueNanos) throws Exception;
    }

    /** A call to a producer. */
    interface Send {
        SendResult call() throws Exception;
    }

    /** Unlike the wall clock, by which timers go, this never jumps. */
    static long steadyMillis() {
        return System.nanoTime() / 1_000_000;
    }

    /** Clients with one instance name share their connections. */
    private void configure(ClientConfig client, String instance) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(instance);
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
    }

    /** It never retries, so that no refusal goes unseen. */
    <P extends DefaultMQProducer> P start(P producer, String instance) throws MQClientException {
        configure(producer, instance);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.start();
        return producer;
    }

    /** A consumer that has yet to subscribe and start. */
    DefaultMQPushConsumer consumer(
            String group, String instance, boolean isOrderly, Receiver receiver) {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        configure(consumer, instance);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullTimeDelayMillsWhenException(200);
        consumer.setConsumeThreadMin(CONSUMER_THREADS);
        consumer.setConsumeThreadMax(CONSUMER_THREADS);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        // By default, a listener gets one message at a time.
        if (isOrderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                deliver(messages.get(0), receiver) ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                deliver(messages.get(0), receiver) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        return consumer;
    }

    /** The client would swallow an exception, and take it for a wish to retry. */
    private boolean deliver(MessageExt message, Receiver receiver) {
        try {
            return receiver.receive(Label.of(message), message);
        } catch (RuntimeException e) {
            tally.problem("a delivery is damaged", e + " in " + message.getMsgId());
            return true;
        }
    }

    /** Starts a consumer that reads a lasting topic to the end of the run. */
    void follow(String topic, boolean isOrderly, Receiver receiver) throws MQClientException {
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

    /** Throws unless the send is acknowledged. */
    SendResult send(Label label, long dueNanos, Send send) throws Exception {
        try {
            SendResult result = send.call();
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                throw new IllegalStateException(result.toString());
            }
            tally.acknowledged(dueNanos);
            return result;
        } catch (Exception e) {
            ledger.cancel(label);
            throw e;
        }
    }

    /** Sends on a fixed schedule, from as many threads as that needs, each with its own sender. */
    void pace(int perSecond, Supplier<Sender> maker) {
        int threads = Math.max(1, perSecond / SENDS_PER_SECOND_AND_THREAD);
        for (int thread = 0; thread < threads; thread++) {
            Sender sender = maker.get();
            long[] next = {System.nanoTime() + thread * SECOND_NANOS / perSecond};
            senders.repeat(() -> {
                long due = next[0];
                next[0] += threads * SECOND_NANOS / perSecond;
                while (System.nanoTime() - due < 0) {
                    LockSupport.parkNanos(due - System.nanoTime());
                }
                tally.attempt("a send", () -> sender.send(due));
            });
        }
    }
}
