package ringmq.load;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.PriorityBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Runs of messages with one key, which are consumed in order and looked up by that key. */
final class Keyed {
    private static final String TOPIC = Kind.KEYED.topic;
    private static final int PER_SECOND = 80;
    private static final int MESSAGES_PER_KEY = 10;
    /** A look-up waits for the index, so one thread makes only about ten a second. */
    private static final int LOOKED_UP_ONE_IN = 4;
    private static final int IDLE_MILLIS = 20;

    private final Soak soak;
    private final DefaultMQProducer producer;
    private final Queue<LookUp> lookUps =
        new PriorityBlockingQueue<>(1, Comparator.comparingLong(LookUp::dueMillis));

    private record LookUp(long dueMillis, String key, List<Label> expected) {
    }

    Keyed(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        soak.follow(TOPIC, true, this::receive);
        soak.pace(PER_SECOND, () -> {
            List<Label> run = new ArrayList<>();
            return scheduledNanos -> send(run, scheduledNanos);
        });
        soak.others.repeat(this::lookUpNext);
    }

    /** A send that fails ends its run, whose key is then not looked up. */
    private void send(List<Label> run, long scheduledNanos) throws Exception {
        Ledger.Entry entry = soak.ledger.open(Kind.KEYED, scheduledNanos);
        entry.predecessor = run.isEmpty() ? null : run.get(run.size() - 1);
        run.add(entry.label);
        String key = "key-" + run.get(0).id();
        Message message = entry.label.message(TOPIC);
        message.setKeys(key);
        MessageQueueSelector byHash = new SelectMessageQueueByHash();
        if (soak.clients.send(entry, () -> producer.send(message, byHash, key)) == null) {
            run.clear();
        } else if (run.size() == MESSAGES_PER_KEY) {
            planLookUp(key, List.copyOf(run));
            run.clear();
        }
    }

    /** Half are made at once, and half at any age that retention surely allows. */
    private void planLookUp(String key, List<Label> run) {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        if (random.nextInt(LOOKED_UP_ONE_IN) == 0) {
            long age = random.nextBoolean() ? 0 : random.nextLong(soak.retainedMillis / 2);
            lookUps.add(new LookUp(Ledger.steadyMillis() + age, key, run));
        }
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = soak.ledger.find(label);
        Label predecessor = entry == null ? null : entry.predecessor;
        if (predecessor != null && soak.ledger.find(predecessor) != null) {
            soak.tally.problem("a key is out of order", label + " before " + predecessor);
        }
        return soak.accept(TOPIC, label);
    }

    private void lookUpNext() throws InterruptedException {
        LookUp first = lookUps.peek();
        if (first == null || first.dueMillis() > Ledger.steadyMillis()) {
            Thread.sleep(IDLE_MILLIS);
            return;
        }
        LookUp due = lookUps.remove();
        soak.insist("a look-up", () -> lookUp(due));
    }

    private void lookUp(LookUp due) throws Exception {
        List<Label> found = MQClientManager.getInstance().getOrCreateMQClientInstance(producer)
            .getMQAdminImpl()
            .queryMessage(TOPIC, due.key(), 2 * MESSAGES_PER_KEY, 0, Long.MAX_VALUE)
            .getMessageList().stream()
            .sorted(Comparator.comparingLong(MessageExt::getCommitLogOffset))
            .map(Label::of)
            .toList();
        if (!found.equals(due.expected())) {
            throw new IllegalStateException(due + " found " + found);
        }
        soak.tally.count("keys looked up");
    }
}
