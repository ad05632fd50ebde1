package ringmq.load;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Messages that two members of a group share by POP, over Remoting. */
final class Popped {
    private static final String TOPIC = Kind.POPPED.topic;
    private static final int PER_SECOND = 40;
    private static final int MEMBERS = 2;

    private final Soak soak;
    private final DefaultMQProducer producer;

    Popped(Soak soak, DefaultMQProducer producer) {
        this.soak = soak;
        this.producer = producer;
    }

    void start() throws Exception {
        soak.admin.setMessageRequestMode(
            soak.master(), TOPIC, TOPIC, MessageRequestMode.POP, 0, Soak.TIMEOUT_MILLIS);
        for (int member = 0; member < MEMBERS; member++) {
            DefaultMQPushConsumer consumer =
                soak.consumer(TOPIC, "popper-" + member, false, this::receive);
            consumer.setClientRebalance(false);
            consumer.setPopInvisibleTime(Soak.INVISIBLE_MILLIS);
            consumer.subscribe(TOPIC, "*");
            consumer.start();
        }
        soak.pace(PER_SECOND, () -> nanos -> soak.send(producer, Kind.POPPED, nanos));
    }

    private boolean receive(Label label, MessageExt message) {
        if (message.getProperty(MessageConst.PROPERTY_POP_CK) == null) {
            soak.tally.problem("a message was pulled and not popped", label);
        }
        return soak.accept(TOPIC, label);
    }
}
