package ringmq.compat.scenarios;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.compat.BrokerSettings;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Messages that wait for one of the broker's fixed delays. */
final class DelayLevels {
    private DelayLevels() {
    }

    @Scenario(value = "delay-levels", waits = true)
    static void eachWaitsForItsLevel(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        send(topic, 2);
        List<Message> sent = new ArrayList<>();
        for (int level : List.of(99, 1, 3)) {
            sent.add(send(topic, level));
        }

        List<MessageExt> delivered = fixture.admin().read(topic.queue(1), sent.size());
        Messages.checkIntactInAnyOrder(sent, delivered);
        for (MessageExt copy : delivered) {
            int level = Integer.parseInt(copy.getUserProperty("index"));
            Messages.checkNotBefore(
                copy.getBornTimestamp() + BrokerSettings.delayMillis(level), copy);
        }
    }

    private static Message send(Topic topic, int level) throws Exception {
        Message message = Messages.sample(topic.name(), level, Messages.COMPRESSED_BYTES);
        message.setDelayTimeLevel(level);
        SendResult result = topic.producer().send(message, topic.queue(1));
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        Check.equal("queue in the reply", topic.queue(1), result.getMessageQueue());
        return message;
    }
}
