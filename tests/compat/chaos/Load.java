package ringmq.chaos;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/**
 * Sends until standard input closes, consumes until it is killed, and prints a line for each
 * message. Its arguments are the name servers, the topic, the seconds between look-ups of routes,
 * and brokers. Each of those gets senders of its own, which go on while the others are held up.
 */
public final class Load {
    private static final int FREE_SENDERS = 6;
    private static final int PINNED_SENDERS = 4;
    private static final int PAUSE_AFTER_FAILURE_MILLIS = 20;
    private static final int SEND_TIMEOUT_MILLIS = 5000;

    private final DefaultMQProducer producer = new DefaultMQProducer("chaos-producers");
    private final List<Thread> senders = new ArrayList<>();
    private final String namesrv;
    private final String topic;
    private final int routeMillis;
    private volatile boolean sending = true;

    private Load(String namesrv, String topic, int routeMillis) {
        this.namesrv = namesrv;
        this.topic = topic;
        this.routeMillis = routeMillis;
    }

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler(Load::halt);
        // A queue that has left the route would otherwise be taken up again only after 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        Load load = new Load(args[0], args[1], Integer.parseInt(args[2]) * 1000);
        load.startProducer(List.of(args).subList(3, args.length));
        load.startConsumer();
        System.in.readAllBytes();
        load.sending = false;
        for (Thread sender : load.senders) {
            sender.join();
        }
        System.out.println("quiet");
    }

    private static void halt(Thread thread, Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private void configure(ClientConfig client, String name) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(name);
        client.setPollNameServerInterval(routeMillis);
        client.setHeartbeatBrokerInterval(1000);
    }

    private void startConsumer() throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("chaos-consumers");
        configure(consumer, "consumer");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullTimeDelayMillsWhenException(200);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt it : messages) {
                report("consumed", context.getMessageQueue(), it.getQueueOffset(), it.getBody());
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    private void startProducer(List<String> brokers) throws MQClientException {
        configure(producer, "producer");
        producer.setRetryAnotherBrokerWhenNotStoreOK(true);
        producer.setSendMsgTimeout(SEND_TIMEOUT_MILLIS);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        producer.start();
        for (int count = 0; count < FREE_SENDERS; count++) {
            startSender(null);
        }
        for (String broker : brokers) {
            for (int queue = 0; queue < PINNED_SENDERS; queue++) {
                startSender(new MessageQueue(topic, broker, queue));
            }
        }
    }

    /** With no queue, the producer picks one, and retries on another broker. */
    private void startSender(MessageQueue queue) {
        int sender = senders.size();
        Thread thread = new Thread(() -> {
            Random random = new Random(sender);
            try {
                for (int number = 0; sending; number++) {
                    // The large ones make frames that are padded.
                    int length = random.nextInt(400) == 0 ? 40_000 : random.nextInt(200);
                    send(queue, sender + " " + number + " " + "x".repeat(length));
                }
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        });
        thread.setUncaughtExceptionHandler(Load::halt);
        senders.add(thread);
        thread.start();
    }

    private void send(MessageQueue queue, String text) throws InterruptedException {
        byte[] body = text.getBytes(StandardCharsets.US_ASCII);
        Message message = new Message(topic, body);
        try {
            SendResult result =
                queue == null ? producer.send(message) : producer.send(message, queue);
            if (result.getSendStatus() == SendStatus.SEND_OK) {
                report("acknowledged", result.getMessageQueue(), result.getQueueOffset(), body);
                return;
            }
            System.out.println("failed " + result);
        } catch (MQClientException | MQBrokerException | RemotingException e) {
            System.out.println(("failed " + e + " " + e.getCause()).replace('\n', ' '));
        }
        Thread.sleep(PAUSE_AFTER_FAILURE_MILLIS);
    }

    private static void report(String event, MessageQueue queue, long offset, byte[] body) {
        String[] words = new String(body, StandardCharsets.US_ASCII).split(" ", 3);
        CRC32 crc = new CRC32();
        crc.update(body);
        System.out.println(event + " " + queue.getBrokerName() + " " + queue.getQueueId() + " "
            + offset + " " + words[0] + " " + words[1] + " " + crc.getValue());
    }
}
