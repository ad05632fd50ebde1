package ringmq.compat.scenarios;

import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Topic;

/** A transactional producer that answers as it is told, and remembers the broker's checks. */
final class Transactor implements TransactionListener {
    private final Topic topic;
    private final TransactionMQProducer producer;
    private final Map<String, Queue<LocalTransactionState>> answers = new ConcurrentHashMap<>();
    private final List<MessageExt> checks = new CopyOnWriteArrayList<>();

    /** All of a scenario's transactors are in one group. */
    Transactor(Fixture fixture, Topic topic) throws MQClientException {
        this.topic = topic;
        producer = fixture.producer(new TransactionMQProducer(fixture.name("transactors")));
        producer.setTransactionListener(this);
        topic.introduce(producer);
    }

    /** A message for a transaction, whose body is compressed if its index is even. */
    Message message(int index) {
        int bytes = index % 2 == 0 ? Messages.COMPRESSED_BYTES : 100;
        Message message = Messages.sample(topic.name(), index, bytes);
        // Apache's broker loses the flag of a message that it checks.
        message.setFlag(0);
        return message;
    }

    /** Sets the answers to checks about the message. After these, the outcome is unknown. */
    Message answering(Message message, LocalTransactionState... inTurn) {
        answers.put(message.getKeys(), new ConcurrentLinkedQueue<>(List.of(inTurn)));
        return message;
    }

    Message send(Message message, LocalTransactionState outcome) throws MQClientException {
        Check.equal("status of a half message", SendStatus.SEND_OK,
            producer.sendMessageInTransaction(message, outcome).getSendStatus());
        return message;
    }

    /** Requires so many checks about the message so far, each with the whole of it. */
    void checkAsked(int times, Message message) {
        List<MessageExt> about =
            checks.stream().filter(check -> check.getKeys().equals(message.getKeys())).toList();
        Check.equal("checks about '" + message.getKeys() + "'", times, about.size());
        for (MessageExt check : about) {
            Messages.checkContent(message, check);
            Check.equal("topic in a check", topic.name(), check.getTopic());
            Check.equal("transaction id", message.getTransactionId(), check.getTransactionId());
        }
    }

    void shutdown() {
        producer.shutdown();
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(message);
        Queue<LocalTransactionState> left = answers.get(message.getKeys());
        return left == null || left.isEmpty() ? LocalTransactionState.UNKNOW : left.remove();
    }
}
