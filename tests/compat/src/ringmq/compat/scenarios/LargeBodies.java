package ringmq.compat.scenarios;

import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.ResponseCodes;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Bodies that the client compresses, and bodies on either side of the 4 MiB limit. */
final class LargeBodies {
    private static final int LIMIT_BYTES = 4 << 20;

    private LargeBodies() {
    }

    @Scenario("body-compressed")
    static void compressed(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        Message message = Messages.sample(topic.name(), 0, 1);
        message.setBody("the same words again ".repeat(20_000).getBytes(StandardCharsets.UTF_8));
        topic.send(message, 0);

        List<MessageExt> stored = fixture.admin().read(topic.queue(0), 1);
        Messages.checkIntact(List.of(message), stored);
        int size = stored.get(0).getStoreSize();
        Check.that(size < message.getBody().length / 10, "not stored compressed: " + size + " B");
    }

    @Scenario("body-near-limit")
    static void nearLimit(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        topic.producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        List<Message> sent = List.of(
            Messages.sample(topic.name(), 0, 100),
            Messages.sample(topic.name(), 1, LIMIT_BYTES - 1),
            Messages.sample(topic.name(), 2, 100));
        for (Message message : sent) {
            topic.send(message, 0);
        }
        Messages.checkIntact(sent, fixture.admin().read(topic.queue(0), sent.size()));
    }

    @Scenario("body-over-limit")
    static void overLimit(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        topic.producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        topic.producer().setMaxMessageSize(2 * LIMIT_BYTES);
        MQBrokerException refusal = Check.fails("an oversized send", MQBrokerException.class,
            () -> topic.send(Messages.sample(topic.name(), 0, LIMIT_BYTES + 1), 0));
        Check.equal("response code", ResponseCodes.MESSAGE_ILLEGAL, refusal.getResponseCode());

        Message next = Messages.sample(topic.name(), 1, 100);
        topic.send(next, 0);
        Messages.checkIntact(List.of(next), fixture.admin().read(topic.queue(0), 1));
    }
}
