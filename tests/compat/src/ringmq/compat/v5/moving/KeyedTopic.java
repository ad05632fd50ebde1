package ringmq.compat.v5.moving;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;

/** A topic whose messages must stay in order within each key. They are numbered as sent. */
final class KeyedTopic {
    private static final String TOPIC = "ledger";
    private static final int KEYS = 7;
    private static final int SEND_MILLIS = 50;
    private static final int BACKLOG = 2 * KEYS;
    /** Long enough for newer queues to overtake, were they opened too soon. */
    private static final int STALL_MILLIS = 4000;

    private final DefaultMQProducer producer;
    private final DefaultMQPushConsumer consumer;
    private final ScheduledExecutorService sender = Executors.newSingleThreadScheduledExecutor();
    private final AtomicInteger sent = new AtomicInteger();
    private final Set<MessageQueue> used = ConcurrentHashMap.newKeySet();
    private final Map<Integer, List<Integer>> consumed = new ConcurrentHashMap<>();
    private final Set<String> consumedFrom = ConcurrentHashMap.newKeySet();
    private volatile Exception refusal;
    private volatile Set<MessageQueue> stalled = Set.of();
    private volatile long stalledUntil;

    KeyedTopic(Fixture producing, Fixture consuming) {
        producer = producing.producer();
        consumer = consuming.member("audit").consumer();
        consumer.setSuspendCurrentQueueTimeMillis(100);
    }

    void start() throws Exception {
        consumer.subscribe(TOPIC, "*");
        consumer.registerMessageListener((MessageListenerOrderly) this::consume);
        consumer.start();
        producer.start();
        sender.scheduleWithFixedDelay(this::sendNext, 0, SEND_MILLIS, TimeUnit.MILLISECONDS);
    }

    /** A message whose send fails is sent again before any other. */
    private void sendNext() {
        int number = sent.get();
        try {
            used.add(producer.send(Messages.text(TOPIC, Integer.toString(number)),
                new SelectMessageQueueByHash(), number % KEYS).getMessageQueue());
            sent.incrementAndGet();
            refusal = null;
        } catch (Exception e) {
            refusal = e;
        }
    }

    private ConsumeOrderlyStatus consume(List<MessageExt> messages, ConsumeOrderlyContext context) {
        MessageQueue queue = context.getMessageQueue();
        if (stalled.contains(queue) && System.currentTimeMillis() < stalledUntil) {
            return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        }
        int number = Integer.parseInt(Messages.bodies(messages).get(0));
        consumed.computeIfAbsent(number % KEYS, key -> new CopyOnWriteArrayList<>()).add(number);
        consumedFrom.add(queue.getBrokerName());
        return ConsumeOrderlyStatus.SUCCESS;
    }

    private int backlog() {
        return sent.get() - consumed.values().stream().mapToInt(List::size).sum();
    }

    void awaitUse(String broker) throws Exception {
        Check.eventually(() -> Check.that(consumedFrom.contains(broker),
            "no keyed message has come through " + broker + ": " + refusal));
    }

    /** Stalls the consumer in the queues that have been used so far. */
    int fallBehind() throws Exception {
        stalledUntil = Long.MAX_VALUE;
        stalled = Set.copyOf(used);
        Check.eventually(() -> Check.that(backlog() >= BACKLOG, "no backlog: " + refusal));
        return backlog();
    }

    void awaitPause() throws Exception {
        Check.eventually(() -> Check.that(refusal instanceof MQClientException, "it still sends"));
        stalledUntil = System.currentTimeMillis() + STALL_MILLIS;
    }

    String finish() throws Exception {
        sender.shutdown();
        Check.that(sender.awaitTermination(30, TimeUnit.SECONDS), "the last send has not ended");
        Check.eventually(() -> Check.that(backlog() <= 0, backlog() + " have not come"));
        for (int key = 0; key < KEYS; key++) {
            List<Integer> expected =
                IntStream.iterate(key, n -> n < sent.get(), n -> n + KEYS).boxed().toList();
            Check.equal("the order of key " + key, expected, consumed.get(key));
        }
        return "all " + sent + " keyed messages came once and in order, through " + used.size()
            + " queues";
    }
}
