package ringmq.soak;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.PriorityBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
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

    private final Site site;
    private final DefaultMQProducer producer;
    private final Queue<LookUp> lookUps =
        new PriorityBlockingQueue<>(1, Comparator.comparingLong(LookUp::dueMillis));

    private record LookUp(long dueMillis, String key, List<Label> expected) {
    }

    Keyed(Site site, DefaultMQProducer producer) {
        this.site = site;
        this.producer = producer;
    }

    void start() throws Exception {
        site.follow(TOPIC, true, this::receive);
        site.pace(PER_SECOND, () -> {
            List<Label> run = new ArrayList<>();
            return dueNanos -> send(run, dueNanos);
        });
        site.others.repeat(() -> site.tally.attempt("a look-up", this::lookUp));
    }

    /** A send that fails ends its run, whose key is then not looked up. */
    private void send(List<Label> run, long dueNanos) throws Exception {
        Ledger.Entry entry = site.ledger.open(Kind.KEYED);
        entry.predecessor = run.isEmpty() ? null : run.get(run.size() - 1);
        run.add(entry.label);
        String key = "key-" + run.get(0).id();
        Message message = entry.label.message(TOPIC);
        message.setKeys(key);
        try {
            site.send(entry.label, dueNanos,
                () -> producer.send(message, new SelectMessageQueueByHash(), key));
        } catch (Exception e) {
            run.clear();
            throw e;
        }
        if (run.size() == MESSAGES_PER_KEY) {
            planLookUp(key, List.copyOf(run));
            run.clear();
        }
    }

    /** Half are made at once, and half at any age that retention surely allows. */
    private void planLookUp(String key, List<Label> run) {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        if (random.nextInt(LOOKED_UP_ONE_IN) == 0) {
            long age = random.nextBoolean() ? 0 : random.nextLong(site.retainedMillis / 2);
            lookUps.add(new LookUp(Site.steadyMillis() + age, key, run));
        }
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = site.ledger.find(label);
        Label predecessor = entry == null ? null : entry.predecessor;
        if (predecessor != null && site.ledger.find(predecessor) != null) {
            site.tally.problem("a key is out of order", label + " before " + predecessor);
        }
        return site.accept(TOPIC, label);
    }

    private void lookUp() throws Exception {
        LookUp first = lookUps.peek();
        if (first == null || first.dueMillis() > Site.steadyMillis()) {
            Thread.sleep(IDLE_MILLIS);
            return;
        }
        LookUp due = lookUps.remove();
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
        site.tally.count("keys looked up");
    }
}
