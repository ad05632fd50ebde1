package ringmq.load;

import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Half messages that are committed or rolled back, at once or on the broker's second check. */
final class Transactions implements TransactionListener {
    private static final String TOPIC = Kind.COMMITTED.topic;
    private static final int PER_SECOND = 50;
    private static final int CHECKS = 2;
    private static final List<Kind> KINDS = List.of(
        Kind.COMMITTED, Kind.COMMITTED_ON_CHECK, Kind.ROLLED_BACK, Kind.ROLLED_BACK_ON_CHECK);

    private final Soak soak;
    private final TransactionMQProducer producer = new TransactionMQProducer("transactors");

    Transactions(Soak soak) {
        this.soak = soak;
    }

    void start() throws Exception {
        producer.setTransactionListener(this);
        soak.start(producer, "transactors");
        soak.follow(TOPIC, false, this::receive);
        soak.pace(PER_SECOND, () -> this::send);
    }

    private static boolean commits(Label label) {
        return label.kind() == Kind.COMMITTED || label.kind() == Kind.COMMITTED_ON_CHECK;
    }

    private void send(long scheduledNanos) throws Exception {
        Kind kind = KINDS.get(ThreadLocalRandom.current().nextInt(KINDS.size()));
        Ledger.Entry entry = soak.ledger.open(kind, scheduledNanos);
        soak.clients.send(entry,
            () -> producer.sendMessageInTransaction(entry.label.message(TOPIC), entry.label));
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        Label label = (Label) argument;
        boolean isAtOnce = label.kind() == Kind.COMMITTED || label.kind() == Kind.ROLLED_BACK;
        return isAtOnce ? decide(label) : LocalTransactionState.UNKNOW;
    }

    /** The client calls this from one thread. */
    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        try {
            Label label = Label.of(message);
            Ledger.Entry entry = soak.ledger.find(label);
            boolean isOpen = entry != null && ++entry.rounds < CHECKS;
            return isOpen ? LocalTransactionState.UNKNOW : decide(label);
        } catch (RuntimeException e) {
            soak.tally.problem("a check is damaged", e + " in " + message.getMsgId());
            return LocalTransactionState.ROLLBACK_MESSAGE;
        }
    }

    /** A rollback needs no entry from here on: the label alone tells that it must never come. */
    private LocalTransactionState decide(Label label) {
        Ledger.Entry entry = soak.ledger.find(label);
        if (entry != null && commits(label)) {
            entry.isCommitted = true;
        } else if (entry != null) {
            soak.ledger.close(label);
        }
        return commits(label)
            ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = soak.ledger.find(label);
        if (!commits(label) || entry != null && !entry.isCommitted) {
            soak.tally.problem("a message came without a commit", label);
        }
        return soak.accept(TOPIC, label);
    }
}
