package ringmq.compat.v5.moving;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;

/** A topic without keys, whose messages are delayed, retried or part of a transaction. */
final class Orders implements TransactionListener {
    private static final String TOPIC = "orders";
    private static final int SEND_MILLIS = 50;
    private static final int RETRIES = 2;
    private static final int LONG_LEVEL = 2;
    private static final int LONG_MILLIS = 7000;

    /** What happens to a message on its way. */
    private enum Kind { PLAIN, LEVEL, TIMER, RETRY, HALF }

    private final TransactionMQProducer producer;
    private final DefaultMQPushConsumer consumer;
    private final ScheduledExecutorService sender = Executors.newSingleThreadScheduledExecutor();
    private final AtomicInteger numbers = new AtomicInteger();
    /** The broker that acknowledged each body. */
    private final Map<String, String> sent = new ConcurrentHashMap<>();
    private final Set<String> consumed = ConcurrentHashMap.newKeySet();
    private final Queue<String> faults = new ConcurrentLinkedQueue<>();

    Orders(Fixture producing, Fixture consuming) {
        producer = producing.producer(new TransactionMQProducer("shop"));
        producer.setTransactionListener(this);
        consumer = consuming.member("billing").consumer();
        // The default, under which a group that finds a queue late could skip messages.
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
    }

    void start() throws Exception {
        consumer.subscribe(TOPIC, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) this::consume);
        consumer.start();
        Check.eventually(() -> Check.that(hasQueues(), "the consumer has no queues"));
        producer.start();
        sender.scheduleWithFixedDelay(this::sendNext, 0, SEND_MILLIS, TimeUnit.MILLISECONDS);
    }

    // Deprecated, but the push consumer has no other way to show its assignment.
    @SuppressWarnings("deprecation")
    private boolean hasQueues() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable()
            .keySet().stream().filter(queue -> queue.getTopic().equals(TOPIC)).count() == 4;
    }

    private Message message(Kind kind) {
        return Messages.text(TOPIC, kind + "-" + numbers.getAndIncrement());
    }

    private void sendNext() {
        Kind kind = Kind.values()[numbers.get() % Kind.values().length];
        Message message = message(kind);
        if (kind == Kind.LEVEL) {
            message.setDelayTimeLevel(1);
        } else if (kind == Kind.TIMER) {
            message.setDelayTimeMs(2000);
        }
        try {
            record(message, kind == Kind.HALF
                ? producer.sendMessageInTransaction(message, null) : producer.send(message));
        } catch (Exception | AssertionError e) {
            faults.add("a send failed: " + e);
        }
    }

    private String record(Message message, SendResult result) {
        Check.equal("status", SendStatus.SEND_OK, result.getSendStatus());
        sent.put(body(message), result.getMessageQueue().getBrokerName());
        return result.getMessageQueue().getBrokerName();
    }

    private static String body(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    private ConsumeConcurrentlyStatus consume(
            List<MessageExt> messages, ConsumeConcurrentlyContext context) {
        MessageExt message = messages.get(0);
        String body = body(message);
        // The client makes up for a refused send-back by sending to whichever broker it likes.
        if (!message.getBrokerName().equals(sent.getOrDefault(body, message.getBrokerName()))) {
            faults.add(body + " was not taken back by its own broker");
        }
        if (body.startsWith(Kind.RETRY.name()) && message.getReconsumeTimes() < RETRIES) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        }
        consumed.add(body);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.UNKNOW;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        boolean lingers = message.getKeys() != null
            && System.currentTimeMillis() < Long.parseLong(message.getKeys());
        return lingers ? LocalTransactionState.UNKNOW : LocalTransactionState.COMMIT_MESSAGE;
    }

    private List<String> takenBy(String broker) {
        return sent.keySet().stream().filter(body -> sent.get(body).equals(broker)).toList();
    }

    void awaitUse(String broker) throws Exception {
        for (Kind kind : Kind.values()) {
            Check.eventually(() -> Check.that(
                takenBy(broker).stream().anyMatch(
                    body -> body.startsWith(kind.name()) && consumed.contains(body)),
                "no message of the kind " + kind + " has come through " + broker + ": " + faults));
        }
    }

    /** Leaves messages there that outlast the others by more than a drain's quiet period. */
    void linger(String broker) throws Exception {
        Message level = message(Kind.LEVEL);
        level.setDelayTimeLevel(LONG_LEVEL);
        Message timer = message(Kind.TIMER);
        timer.setDelayTimeMs(LONG_MILLIS);
        for (Message message : List.of(level, timer, message(Kind.RETRY))) {
            record(message, producer.send(message, new MessageQueue(TOPIC, broker, 0)));
        }
        Check.eventually(() -> {
            Message half = message(Kind.HALF);
            half.setKeys(Long.toString(System.currentTimeMillis() + LONG_MILLIS / 2));
            Check.equal("broker", broker,
                record(half, producer.sendMessageInTransaction(half, null)));
        });
    }

    /** Does not wait. */
    int checkDone(String broker) {
        List<String> taken = takenBy(broker);
        Check.sameItems("consumed", taken, taken.stream().filter(consumed::contains).toList());
        return taken.size();
    }

    String finish() throws Exception {
        sender.shutdown();
        Check.that(sender.awaitTermination(30, TimeUnit.SECONDS), "the last send has not ended");
        Check.sameItems("faults", List.of(), faults);
        Check.eventually(() -> Check.sameItems("consumed", sent.keySet(), consumed));
        return "no send failed, and all " + sent.size() + " were consumed";
    }
}
