package ringmq.load;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;

/** Delay levels and timers. Some timers wait for longer than the log keeps their segments. */
final class Delayed {
    private static final String TOPIC = Kind.DELAYED_BY_LEVEL.topic;
    /** The message carries its time, since the ledger forgets one that is in doubt or has come. */
    private static final String DUE_PROPERTY = "dueMillis";
    private static final int PER_SECOND_OF_EACH = 30;
    private static final int LEVELS = 6;
    private static final int SHORT_MILLIS = 5000;
    private static final int LONG_ONE_IN = 4;

    private final Soak soak;
    private final DefaultMQProducer producer;

    Delayed(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        soak.follow(TOPIC, false, this::receive);
        soak.pace(PER_SECOND_OF_EACH, () -> this::sendWithLevel);
        soak.pace(PER_SECOND_OF_EACH, () -> this::sendWithTimer);
    }

    private void sendWithLevel(long scheduledNanos) throws Exception {
        Ledger.Entry entry = soak.ledger.open(Kind.DELAYED_BY_LEVEL, scheduledNanos);
        int level = 1 + ThreadLocalRandom.current().nextInt(LEVELS);
        entry.dueMillis += level * soak.levelMillis;
        Message message = message(entry);
        message.setDelayTimeLevel(level);
        soak.clients.send(entry, () -> producer.send(message));
    }

    private void sendWithTimer(long scheduledNanos) throws Exception {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        Ledger.Entry entry = soak.ledger.open(Kind.DELAYED_BY_TIMER, scheduledNanos);
        long longDelay = soak.retainedMillis + random.nextLong(soak.retainedMillis);
        boolean isLong = random.nextInt(LONG_ONE_IN) == 0
            && Ledger.steadyMillis() + longDelay < soak.endMillis;
        long delay = isLong ? longDelay : 1 + random.nextInt(SHORT_MILLIS);
        entry.dueMillis += delay;
        Message message = message(entry);
        if (random.nextBoolean()) {
            message.setDelayTimeMs(delay);
        } else {
            message.setDeliverTimeMs(entry.dueMillis);
        }
        SendResult result = soak.clients.send(entry, () -> producer.send(message));
        if (result != null) {
            entry.logOffset = MessageDecoder.decodeMessageId(result.getOffsetMsgId()).getOffset();
        }
    }

    private static Message message(Ledger.Entry entry) {
        Message message = entry.label.message(TOPIC);
        message.putUserProperty(DUE_PROPERTY, Long.toString(entry.dueMillis));
        return message;
    }

    private boolean receive(Label label, MessageExt message) {
        long early = Long.parseLong(message.getProperty(DUE_PROPERTY)) - System.currentTimeMillis();
        if (early > 0) {
            soak.tally.problem("a delayed message is early", label + " by " + early + " ms");
        }
        Ledger.Entry entry = soak.ledger.find(label);
        if (entry != null && entry.logOffset < soak.logStart) {
            soak.tally.count("timers that outlived their segments");
        }
        return soak.accept(TOPIC, label);
    }
}
