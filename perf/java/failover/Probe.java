package ringmq.failover;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Apache's Java client with its default settings, for perf/failover. The arguments are the name
 * servers and a topic. It sends in three ways and consumes in two, and prints a line for each
 * event: the time in milliseconds, who it is, "ok" or "failed", and the message or the cause.
 */
public final class Probe {
    private static final int PAUSE_MILLIS = 20;

    private Probe() {
    }

    private interface Sender {
        void send(Message message) throws Exception;
    }

    public static void main(String[] args) throws Exception {
        String topic = args[1];
        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(args[0]);
        producer.start();
        repeat("send", topic, message -> tell("send", message, producer.send(message)));
        repeat("ordered-send", topic, message -> tell("ordered-send", message,
            producer.send(message, (queues, it, key) -> queues.get(0), "key")));
        repeat("async-send", topic, message -> producer.send(message, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                tell("async-send", message, result);
            }

            @Override
            public void onException(Throwable cause) {
                tell("async-send", "failed", cause);
            }
        }));
        DefaultMQPushConsumer plain = consumer(args[0], topic, "plain");
        plain.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            tell("consumer", messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        plain.start();
        DefaultMQPushConsumer orderly = consumer(args[0], topic, "orderly");
        orderly.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            tell("ordered-consumer", messages);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        orderly.start();
    }

    private static DefaultMQPushConsumer consumer(String namesrv, String topic, String kind)
            throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-" + kind);
        consumer.setNamesrvAddr(namesrv);
        consumer.subscribe(topic, "*");
        return consumer;
    }

    private static void repeat(String who, String topic, Sender sender) {
        Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(() -> {
            try {
                byte[] body = (who + System.nanoTime()).getBytes(StandardCharsets.UTF_8);
                sender.send(new Message(topic, body));
            } catch (Exception e) {
                tell(who, "failed", e);
            }
        }, 0, PAUSE_MILLIS, TimeUnit.MILLISECONDS);
    }

    private static void tell(String who, Message message, SendResult result) {
        boolean isOk = result.getSendStatus() == SendStatus.SEND_OK;
        tell(who, isOk ? "ok" : "failed", isOk ? text(message) : result.getSendStatus());
    }

    private static void tell(String who, List<MessageExt> messages) {
        messages.forEach(message -> tell(who, "ok", text(message)));
    }

    private static void tell(String who, String outcome, Object detail) {
        String line = System.currentTimeMillis() + " " + who + " " + outcome + " " + detail;
        System.out.println(line.replace('\n', ' '));
    }

    private static String text(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }
}
