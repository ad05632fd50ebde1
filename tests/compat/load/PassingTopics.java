package ringmq.load;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;

/**
 * Makes a topic, a producer and a group, uses them, and deletes them, over and over. No name, id
 * or filter comes twice, so whatever a server keeps of them adds up. Each round has a client
 * instance of its own, because a lasting one would ask for the routes of all past topics for ever.
 */
final class PassingTopics {
    private static final int QUEUES = 4;
    /** The messages go to one queue, which is then long enough to get an index file. */
    private static final int MESSAGES = 300;
    /** The client leaves an idle thread behind for each orderly consumer that has stopped. */
    private static final int ORDERLY_ONE_IN = 4;
    /** After a client has stopped, so that no late heartbeat brings its group back. */
    private static final int PAUSE_MILLIS = 2000;

    private final Soak soak;
    private final MQClientAPIImpl admin;
    private int rounds;

    PassingTopics(Soak soak) {
        this.soak = soak;
        admin = soak.admin;
    }

    void start() {
        soak.others.repeat(this::round);
    }

    /** Each step outlasts a failover, so that a round leaves no message or topic behind. */
    private void round() throws Exception {
        String name = "passing-" + rounds++;
        TopicConfig config = new TopicConfig(name, QUEUES, QUEUES);
        soak.insist("a topic's creation",
            () -> admin.createTopic(soak.master(), "TBW102", config, Soak.TIMEOUT_MILLIS));
        DefaultMQProducer producer = soak.start(new DefaultMQProducer(name + "-producers"), name);
        soak.insist("a batch", () -> sendBatch(name, producer));
        soak.insist("a passing topic's timer", () -> sendTimer(name, producer));
        CountDownLatch left = new CountDownLatch(MESSAGES);
        soak.insist("a passing group", () -> drain(name, rounds % ORDERLY_ONE_IN == 0, left));
        producer.shutdown();
        Thread.sleep(PAUSE_MILLIS);
        soak.insist("a topic's deletion", () -> delete(name));
        soak.tally.count("topics and groups come and gone");
    }

    private void sendBatch(String name, DefaultMQProducer producer) throws Exception {
        List<Ledger.Entry> entries = Stream
            .generate(() -> soak.ledger.open(Kind.PASSING, System.nanoTime()))
            .limit(MESSAGES).toList();
        List<Message> batch = entries.stream().map(entry -> entry.label.message(name)).toList();
        batch.forEach(message -> message.putUserProperty("home", name));
        try {
            requireAcknowledged(producer.send(batch));
        } catch (Exception e) {
            entries.forEach(soak.ledger::forget);
            throw e;
        }
    }

    /** The timer falls due when its topic is gone, and must then be dropped. */
    private void sendTimer(String name, DefaultMQProducer producer) throws Exception {
        Message timer = new Label(Kind.PASSING, -1).message(name);
        timer.setDelayTimeMs(3 * PAUSE_MILLIS);
        requireAcknowledged(producer.send(timer));
    }

    private static void requireAcknowledged(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
    }

    /** An orderly group takes locks. Another fails on its last message, which is a dead letter. */
    private void drain(String name, boolean isOrderly, CountDownLatch left) throws Exception {
        DefaultMQPushConsumer consumer = soak.consumer(name, name, isOrderly, (label, message) -> {
            if (soak.ledger.find(label) != null) {
                soak.ledger.close(label);
                left.countDown();
            }
            return isOrderly || message.getQueueOffset() != MESSAGES - 1;
        });
        consumer.setMaxReconsumeTimes(0);
        consumer.subscribe(name, MessageSelector.bySql("home = '" + name + "'"));
        try {
            consumer.start();
            if (!left.await(soak.retainedMillis, TimeUnit.MILLISECONDS)) {
                soak.tally.problem("a passing group lacks messages", name + ": " + left.getCount());
            }
        } finally {
            consumer.shutdown();
        }
    }

    private void delete(String name) throws Exception {
        String master = soak.master();
        for (String topic : List.of(name, MixAll.getRetryTopic(name), MixAll.getDLQTopic(name))) {
            admin.deleteTopicInBroker(master, topic, Soak.TIMEOUT_MILLIS);
            admin.deleteTopicInNameServer(soak.clients.namesrv(), topic, Soak.TIMEOUT_MILLIS);
        }
        admin.deleteSubscriptionGroup(master, name, true, Soak.TIMEOUT_MILLIS);
    }
}
