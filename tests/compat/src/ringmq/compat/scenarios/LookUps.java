package ringmq.compat.scenarios;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.compat.Admin;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.ResponseCodes;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Finding a stored message without knowing its queue. */
final class LookUps {
    private static final int LIMIT = 32;
    /** Apache's index knows a message's time only to a second, rounded down. */
    private static final int ROUNDING_MILLIS = 1000;

    private LookUps() {
    }

    @Scenario("look-up-offset-id")
    static void byOffsetId(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        String id = null;
        for (Message message : samples(topic)) {
            id = topic.send(message, 1).getOffsetMsgId();
            Messages.checkIntact(List.of(message), List.of(view(topic, id)));
        }

        // An id is the broker's address, and then 16 digits of log offset.
        String beyond = id.substring(0, id.length() - 16) + "0000100000000000";
        Check.fails("a look-up beyond the log", MQClientException.class, () -> view(topic, beyond));
    }

    @Scenario("look-up-unique-id")
    static void byUniqueId(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        Admin admin = fixture.admin();
        List<Message> sent = samples(topic);
        for (int i = 0; i < sent.size(); i++) {
            topic.send(sent.get(i), i % 2);
        }
        awaitIndexed(admin, topic, sent.size());

        for (Message message : sent) {
            String id = MessageClientIDSetter.getUniqID(message);
            Messages.checkIntact(List.of(message),
                List.of(admin.offsets().queryMessageByUniqKey(topic.name(), id)));
        }
        String unused = MessageClientIDSetter.createUniqID();
        Check.equal("code for an id that was never sent", ResponseCodes.NO_MESSAGE,
            Check.fails("a look-up", MQClientException.class,
                () -> admin.offsets().queryMessageByUniqKey(topic.name(), unused))
                .getResponseCode());
    }

    /** Every sample has a key of its own, and the key "shared", as do those in other topics. */
    @Scenario(value = "look-up-key", waits = true)
    static void byKeyAndTime(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        Admin admin = fixture.admin();
        String name = topic.name();
        List<Message> sent = samples(topic);
        topic.send(sent.get(0), 0);
        for (Message message : sent.subList(1, 3)) {
            Thread.sleep(ROUNDING_MILLIS + 100);
            topic.send(message, 0);
        }
        List<MessageExt> all = awaitIndexed(admin, topic, 3);
        Messages.checkIntact(sent, all);

        long middle = all.get(1).getStoreTimestamp();
        long from = middle - ROUNDING_MILLIS;
        long never = Long.MAX_VALUE;
        Messages.checkIntact(sent.subList(1, 2), admin.byKey(name, "key1", LIMIT, 0, never));
        Messages.checkIntact(sent.subList(0, 2), admin.byKey(name, "shared", LIMIT, 0, middle));
        Messages.checkIntact(sent.subList(1, 3), admin.byKey(name, "shared", LIMIT, from, never));
        Messages.checkIntact(sent.subList(1, 2), admin.byKey(name, "shared", LIMIT, from, middle));
        Messages.checkIntact(sent.subList(1, 3), admin.byKey(name, "shared", 2, 0, never));
        Check.equal("outside its time", List.of(), admin.byKey(name, "key2", LIMIT, 0, middle));
        Check.equal("for an unused key", List.of(), admin.byKey(name, "key", LIMIT, 0, never));
    }

    private static List<Message> samples(Topic topic) {
        return List.of(Messages.sample(topic.name(), 0, 1), Messages.sample(topic.name(), 1, 500),
            Messages.sample(topic.name(), 2, Messages.COMPRESSED_BYTES));
    }

    private static List<MessageExt> awaitIndexed(Admin admin, Topic topic, int count)
            throws Exception {
        Check.eventually(() -> Check.equal("messages with the key", count,
            admin.byKey(topic.name(), "shared", LIMIT, 0, Long.MAX_VALUE).size()));
        return admin.byKey(topic.name(), "shared", LIMIT, 0, Long.MAX_VALUE);
    }

    // Deprecated, but the only call for this that both clients have.
    @SuppressWarnings("deprecation")
    private static MessageExt view(Topic topic, String offsetId) throws Exception {
        return topic.producer().viewMessage(topic.name(), offsetId);
    }
}
