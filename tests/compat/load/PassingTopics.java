package ringmq.load;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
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

    PassingTopics(Soak soak, DefaultMQProducer lasting) {
        this.soak = soak;
        admin = MQClientManager.getInstance().getOrCreateMQClientInstance(lasting)
            .getMQClientAPIImpl();
    }

    void start() {
        soak.others.repeat(() -> soak.tally.attempt("a passing topic", this::round));
    }

    private void round() throws Exception {
        String name = "passing-" + rounds++;
        DefaultMQProducer producer = new DefaultMQProducer(name + "-producers");
        try {
            TopicConfig config = new TopicConfig(name, QUEUES, QUEUES);
            admin.createTopic(soak.master, "TBW102", config, Soak.TIMEOUT_MILLIS);
            fill(name, soak.start(producer, name));
            drain(name, rounds % ORDERLY_ONE_IN == 0);
        } finally {
            producer.shutdown();
            Thread.sleep(PAUSE_MILLIS);
            delete(name);
        }
        soak.tally.count("topics and groups come and gone");
    }

    private void fill(String name, DefaultMQProducer producer) throws Exception {
        List<Message> batch = Stream
            .generate(() -> soak.ledger.open(Kind.PASSING, System.nanoTime()).label)
            .limit(MESSAGES).map(label -> label.message(name)).toList();
        batch.forEach(message -> message.putUserProperty("home", name));
        // The timer falls due when its topic is gone, and must then be dropped.
        Message timer = new Label(Kind.PASSING, -1).message(name);
        timer.setDelayTimeMs(3 * PAUSE_MILLIS);
        for (SendResult result : List.of(producer.send(batch), producer.send(timer))) {
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                throw new IllegalStateException(result.toString());
            }
        }
    }

    /** An orderly group takes locks. Another fails on its last message, which is a dead letter. */
    private void drain(String name, boolean isOrderly) throws Exception {
        CountDownLatch left = new CountDownLatch(MESSAGES);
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
                throw new IllegalStateException(name + " lacks " + left.getCount() + " messages");
            }
        } finally {
            consumer.shutdown();
        }
    }

    private void delete(String name) throws Exception {
        for (String topic : List.of(name, MixAll.getRetryTopic(name), MixAll.getDLQTopic(name))) {
            admin.deleteTopicInBroker(soak.master, topic, Soak.TIMEOUT_MILLIS);
            admin.deleteTopicInNameServer(soak.clients.namesrv(), topic, Soak.TIMEOUT_MILLIS);
        }
        admin.deleteSubscriptionGroup(soak.master, name, true, Soak.TIMEOUT_MILLIS);
    }
}
