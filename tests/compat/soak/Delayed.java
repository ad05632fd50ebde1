package ringmq.soak;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;

/** Delay levels and timers. Some timers wait for longer than the log keeps their segments. */
final class Delayed {
    private static final String TOPIC = Kind.DELAYED_BY_LEVEL.topic;
    private static final int PER_SECOND_OF_EACH = 30;
    private static final int LEVELS = 6;
    private static final int SHORT_MILLIS = 5000;
    private static final int LONG_ONE_IN = 4;

    private final Site site;
    private final DefaultMQProducer producer;

    Delayed(Site site, DefaultMQProducer producer) {
        this.site = site;
        this.producer = producer;
    }

    void start() throws Exception {
        site.follow(TOPIC, false, this::receive);
        site.pace(PER_SECOND_OF_EACH, () -> this::sendWithLevel);
        site.pace(PER_SECOND_OF_EACH, () -> this::sendWithTimer);
    }

    private void sendWithLevel(long dueNanos) throws Exception {
        Ledger.Entry entry = site.ledger.open(Kind.DELAYED_BY_LEVEL);
        int level = 1 + ThreadLocalRandom.current().nextInt(LEVELS);
        entry.dueMillis += level * site.levelMillis;
        Message message = entry.label.message(TOPIC);
        message.setDelayTimeLevel(level);
        site.send(entry.label, dueNanos, () -> producer.send(message));
    }

    private void sendWithTimer(long dueNanos) throws Exception {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        Ledger.Entry entry = site.ledger.open(Kind.DELAYED_BY_TIMER);
        long longDelay = site.retainedMillis + random.nextLong(site.retainedMillis);
        boolean isLong =
            random.nextInt(LONG_ONE_IN) == 0 && Site.steadyMillis() + longDelay < site.endMillis;
        long delay = isLong ? longDelay : 1 + random.nextInt(SHORT_MILLIS);
        entry.dueMillis += delay;
        Message message = entry.label.message(TOPIC);
        if (random.nextBoolean()) {
            message.setDelayTimeMs(delay);
        } else {
            message.setDeliverTimeMs(entry.dueMillis);
        }
        String id = site.send(entry.label, dueNanos, () -> producer.send(message)).getOffsetMsgId();
        entry.logOffset = MessageDecoder.decodeMessageId(id).getOffset();
    }

    private boolean receive(Label label, MessageExt message) {
        Ledger.Entry entry = site.ledger.find(label);
        if (entry != null) {
            long early = entry.dueMillis - System.currentTimeMillis();
            if (early > 0) {
                site.tally.problem("a delayed message is early", label + " by " + early + " ms");
            }
            if (entry.logOffset < site.logStart) {
                site.tally.count("timers that outlived their segments");
            }
        }
        return site.accept(TOPIC, label);
    }
}
