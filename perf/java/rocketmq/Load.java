package ringmq.perf;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Measures a broker under Apache's producer and push consumer, with their default settings.
 *
 * <p>A command is a name server, the broker's pid, sends a second (0 for the peak), and the seconds
 * to warm up and to measure. It uses a new topic and group, and prints a line of JSON.
 */
public final class Load {
    private static final int BODY_BYTES = 1024;
    private static final int QUEUES = 16;
    private static final int IN_FLIGHT = 256;
    private static final int ROUTE_ATTEMPTS = 600;
    private static final long SECOND = TimeUnit.SECONDS.toNanos(1);

    private final String name = "java-" + System.nanoTime();
    private final DefaultMQProducer producer = new DefaultMQProducer(name);
    private final DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(name);
    private final Semaphore window = new Semaphore(IN_FLIGHT);
    private final List<Ledger> rounds = new CopyOnWriteArrayList<>();
    private final byte[] filler = new byte[BODY_BYTES];
    private final ProcessHandle broker;
    private final int rate;

    private Load(long brokerPid, int rate) {
        this.broker = ProcessHandle.of(brokerPid).orElseThrow(
            () -> new IllegalArgumentException("no broker has the pid " + brokerPid));
        this.rate = rate;
        new Random().nextBytes(filler);
    }

    public static void main(String[] args) throws Exception {
        Commands.serve(words -> {
            Load load = new Load(Long.parseLong(words[1]), Integer.parseInt(words[2]));
            load.startProducer(words[0]);
            load.startConsumer(words[0]);
            load.round(Integer.parseInt(words[3]));
            System.out.println(load.round(Integer.parseInt(words[4])));
            load.consumer.shutdown();
            load.producer.shutdown();
        });
    }

    /** The only other way to create a topic is in the admin tools. */
    @SuppressWarnings("deprecation")
    private void startProducer(String namesrv) throws Exception {
        producer.setNamesrvAddr(namesrv);
        producer.start();
        producer.createTopic(producer.getCreateTopicKey(), name, QUEUES, Map.of());
        for (int attempt = 1; ; attempt++) {
            try {
                producer.fetchPublishMessageQueues(name);
                return;
            } catch (MQClientException noRouteYet) {
                if (attempt == ROUTE_ATTEMPTS) {
                    throw noRouteYet;
                }
                Thread.sleep(100);
            }
        }
    }

    private void startConsumer(String namesrv) throws MQClientException {
        consumer.setNamesrvAddr(namesrv);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(name, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                ByteBuffer stamp = ByteBuffer.wrap(message.getBody());
                rounds.get(stamp.getInt()).consume(stamp.getInt(), stamp.getLong());
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    /** CPU time counts until all is consumed, so that a consumer that lags hides no work. */
    private String round(int seconds) throws Exception {
        Ledger ledger = new Ledger();
        rounds.add(ledger);
        long brokerBefore = cpuMicros(broker);
        long clientBefore = cpuMicros(ProcessHandle.current());
        double elapsed = sendFor(seconds);
        double messages = ledger.awaitConsumed();
        double brokerCpu = (cpuMicros(broker) - brokerBefore) / messages;
        double clientCpu = (cpuMicros(ProcessHandle.current()) - clientBefore) / messages;
        return "{\"messages_per_second\": " + messages / elapsed
            + ", \"broker\": {\"cpu_us_per_message\": " + brokerCpu
            + "}, \"client_cpu_us_per_message\": " + clientCpu + ", " + ledger.toJsonFields() + "}";
    }

    /** Returns the seconds until the last answer. At a fixed rate, no send is left out. */
    private double sendFor(int seconds) throws Exception {
        long start = System.nanoTime();
        for (int number = 0; ; number++) {
            window.acquire();
            long due = rate == 0 ? System.nanoTime() : start + number * SECOND / rate;
            if (due - start >= seconds * SECOND) {
                break;
            }
            while (due - System.nanoTime() > 0) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            send(rounds.size() - 1, number, due);
        }
        // The loop holds one permit. The client's own timeout ends each send.
        window.acquire(IN_FLIGHT - 1);
        window.release(IN_FLIGHT);
        return (double) (System.nanoTime() - start) / SECOND;
    }

    private void send(int round, int number, long due) throws Exception {
        Ledger ledger = rounds.get(round);
        ByteBuffer body = ByteBuffer.wrap(filler.clone()).putInt(round).putInt(number).putLong(due);
        producer.send(new Message(name, "tag", "key-" + number, body.array()), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    ledger.acknowledge(number, due);
                } else {
                    ledger.fail(result);
                }
                window.release();
            }

            @Override
            public void onException(Throwable cause) {
                ledger.fail(cause);
                window.release();
            }
        });
    }

    private static long cpuMicros(ProcessHandle process) {
        return process.info().totalCpuDuration().orElseThrow().toNanos() / 1000;
    }
}
