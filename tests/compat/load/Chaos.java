package ringmq.load;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** The load of scripts/chaos: threads that send one message after another, and one consumer. */
final class Chaos {
    private static final String TOPIC = Kind.CHAOS.topic;
    private static final int FREE_SENDERS = 6;
    private static final int PINNED_SENDERS = 4;
    private static final int PAUSE_AFTER_FAILURE_MILLIS = 20;
    private static final int SEND_TIMEOUT_MILLIS = 5000;

    private final DefaultMQProducer producer = new DefaultMQProducer("chaos-producers");
    private final Clients clients;

    Chaos(Clients clients) {
        this.clients = clients;
    }

    /** Each of these brokers gets senders of its own, which go on while the others are held up. */
    void start(Workers senders, List<String> brokers) throws MQClientException {
        // A queue that has left the route would otherwise be taken up again only after 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        clients.followClosely(producer, "producer");
        producer.setRetryAnotherBrokerWhenNotStoreOK(true);
        producer.setSendMsgTimeout(SEND_TIMEOUT_MILLIS);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        producer.start();
        for (int count = 0; count < FREE_SENDERS; count++) {
            senders.repeat(() -> send(null));
        }
        for (String broker : brokers) {
            for (int id = 0; id < PINNED_SENDERS; id++) {
                MessageQueue queue = new MessageQueue(TOPIC, broker, id);
                senders.repeat(() -> send(queue));
            }
        }
        DefaultMQPushConsumer consumer =
            clients.consumer("chaos-consumers", false, clients::accept);
        clients.followClosely(consumer, "consumer");
        consumer.subscribe(TOPIC, "*");
        consumer.start();
    }

    /** With no queue, the producer picks one, and retries on another broker. */
    private void send(MessageQueue queue) throws InterruptedException {
        Ledger.Entry entry = clients.ledger().open(Kind.CHAOS, System.nanoTime());
        Message message = entry.label.message(TOPIC);
        SendResult result = clients.send(entry,
            () -> queue == null ? producer.send(message) : producer.send(message, queue));
        if (result == null) {
            Thread.sleep(PAUSE_AFTER_FAILURE_MILLIS);
        }
    }
}
