package ringmq.compat.access;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import ringmq.compat.Check;

/** Java's part in {@code scripts/lib/access.sh}. The argument is the name server. */
public final class Guarded {
    private static final String TOPIC = "shop-orders";

    private final String namesrv;
    private int clients;

    private Guarded(String namesrv) {
        this.namesrv = namesrv;
    }

    public static void main(String[] args) {
        try {
            Guarded guarded = new Guarded(args[0]);
            guarded.allowed();
            guarded.denied();
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private void allowed() throws Exception {
        DefaultMQProducer producer = producer(hook("shop", "shop-secret"));
        producer.send(message("single"));
        producer.send(List.of(message("batch"), message("retried")));
        TransactionMQProducer transactor =
            new TransactionMQProducer("t", hook("shop", "shop-secret"));
        transactor.setTransactionListener(new Committer());
        start(transactor).sendMessageInTransaction(message("committed"), null);

        Set<String> received = ConcurrentHashMap.newKeySet();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("shop-billing",
            hook("shop", "shop-secret"), new AllocateMessageQueueAveragely());
        consumer.setNamesrvAddr(namesrv);
        consumer.setPollNameServerInterval(500);
        consumer.subscribe(TOPIC, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            String body = new String(messages.get(0).getBody(), StandardCharsets.UTF_8);
            if (body.equals("retried") && messages.get(0).getReconsumeTimes() == 0) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            received.add(body);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.eventually(() -> Check.sameItems("bodies",
            List.of("single", "batch", "retried", "committed"), received));
    }

    private void denied() throws Exception {
        DefaultMQProducer guest = producer(hook("guest", "guest-secret"));
        refused("may not publish", () -> guest.send(message("denied")));
        DefaultMQProducer mistaken = producer(hook("shop", "mistaken"));
        refused("signature is wrong", () -> mistaken.fetchPublishMessageQueues(TOPIC));
        DefaultMQProducer unsigned = producer(null);
        refused("not signed", () -> unsigned.fetchPublishMessageQueues(TOPIC));
    }

    private static void refused(String remark, Check.Step step) {
        Exception failure = Check.fails(remark, Exception.class, step);
        String text = failure + ", " + failure.getCause();
        Check.that(text.contains(remark), "expected '" + remark + "' in " + text);
    }

    private DefaultMQProducer producer(RPCHook hook) throws MQClientException {
        return start(new DefaultMQProducer("p", hook));
    }

    /** Clients of one instance would share the first one's hook. */
    private DefaultMQProducer start(DefaultMQProducer producer) throws MQClientException {
        producer.setNamesrvAddr(namesrv);
        producer.setInstanceName("client-" + clients++);
        producer.setSendMsgTimeout((int) Check.PATIENCE.toMillis());
        producer.start();
        return producer;
    }

    private static RPCHook hook(String accessKey, String secret) {
        return new AclClientRPCHook(new SessionCredentials(accessKey, secret));
    }

    private static Message message(String body) {
        return new Message(TOPIC, "已付款", body.getBytes(StandardCharsets.UTF_8));
    }

    /** A check would roll back, so only the first decision can deliver. */
    private static final class Committer implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.COMMIT_MESSAGE;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.ROLLBACK_MESSAGE;
        }
    }
}
