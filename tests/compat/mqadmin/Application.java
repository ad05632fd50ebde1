package ringmq.mqadmin;

import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import ringmq.compat.Check;

/** A running consumer for the commands to look at. */
@SuppressWarnings("deprecation")
final class Application {
    private final DefaultMQPushConsumer consumer;
    private final List<String> bodies = new CopyOnWriteArrayList<>();

    Application(String group, String topic) throws Exception {
        this(group, topic, true);
    }

    /** One that does not rebalance by itself asks the broker, which only a 5.x client can. */
    Application(String group, String topic, boolean rebalances) throws Exception {
        consumer = new DefaultMQPushConsumer(group);
        Properties setting = new Properties();
        setting.setProperty("clientRebalance", String.valueOf(rebalances));
        MixAll.properties2Object(setting, consumer);
        consumer.setInstanceName(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullTimeDelayMillsWhenException(200);
        consumer.setHeartbeatBrokerInterval(1000);
        consumer.subscribe(topic, "red || blue");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(it -> bodies.add(new String(it.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    String clientId() {
        return consumer.buildMQClientId();
    }

    /** Meanwhile it rebalances and commits, which by itself it would do only every few seconds. */
    void await(String body, int times) throws Exception {
        Check.eventually(() -> {
            consumer.getDefaultMQPushConsumerImpl().doRebalance();
            commit();
            Check.equal("copies of " + body, times, Collections.frequency(bodies, body));
        });
    }

    void commit() {
        consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
    }

    void stop() {
        consumer.shutdown();
    }
}
