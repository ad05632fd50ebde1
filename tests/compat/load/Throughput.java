package ringmq.load;

import java.util.Map;
import java.util.concurrent.Semaphore;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** The load of perf/compare: an asynchronous producer and a consumer, with default settings. */
final class Throughput {
    private static final int QUEUES = 16;
    private static final int IN_FLIGHT = 256;
    private static final int ROUTE_ATTEMPTS = 600;
    private static final int DRAIN_MILLIS = 60_000;

    private final String name = "java-" + System.nanoTime();
    private final DefaultMQProducer producer = new DefaultMQProducer(name);
    private final DefaultMQPushConsumer consumer;
    private final Semaphore window = new Semaphore(IN_FLIGHT);
    private final Ledger ledger;

    Throughput(Clients clients) throws Exception {
        ledger = clients.ledger();
        producer.setNamesrvAddr(clients.namesrv());
        producer.start();
        createTopic();
        consumer = clients.consumer(name, false, clients::accept);
        consumer.subscribe(name, "*");
        consumer.start();
    }

    /** The only other way to create a topic is in the admin tools. */
    @SuppressWarnings("deprecation")
    private void createTopic() throws Exception {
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

    void disconnect() {
        consumer.shutdown();
        producer.shutdown();
    }

    /**
     * Sends at that rate and leaves no send out, or at the peak if the rate is 0. Waits until every
     * acknowledged message is consumed, and returns the seconds until the last answer.
     */
    double send(long perSecond, long seconds) throws Exception {
        long start = System.nanoTime();
        for (long number = 0; ; number++) {
            window.acquire();
            long scheduled = perSecond == 0
                ? System.nanoTime() : start + number * Workers.SECOND_NANOS / perSecond;
            if (scheduled - start >= seconds * Workers.SECOND_NANOS) {
                break;
            }
            Workers.sleepUntil(scheduled);
            sendOne(ledger.open(Kind.THROUGHPUT, scheduled), "key-" + number);
        }
        // The loop holds one permit. The client's own timeout ends each send.
        window.acquire(IN_FLIGHT - 1);
        window.release(IN_FLIGHT);
        double elapsed = (double) (System.nanoTime() - start) / Workers.SECOND_NANOS;
        awaitConsumed();
        return elapsed;
    }

    private void sendOne(Ledger.Entry entry, String key) throws Exception {
        producer.send(new Message(name, "tag", key, entry.label.body()), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                ledger.answer(entry, result);
                window.release();
            }

            @Override
            public void onException(Throwable cause) {
                ledger.fail(entry, cause);
                window.release();
            }
        });
    }

    private void awaitConsumed() throws InterruptedException {
        long deadline = Ledger.steadyMillis() + DRAIN_MILLIS;
        while (ledger.awaited() > 0) {
            if (Ledger.steadyMillis() > deadline) {
                throw new IllegalStateException(ledger.awaited() + " acknowledged messages were "
                    + "not consumed within " + DRAIN_MILLIS / 1000 + " s");
            }
            Thread.sleep(10);
        }
    }
}
