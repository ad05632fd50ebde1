package ringmq.compat;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;

/** Makes messages, and compares what comes back with what was sent. */
public final class Messages {
    /** The client compresses a body of this size. */
    public static final int COMPRESSED_BYTES = 10_000;

    private static final List<String> USER_PROPERTIES = List.of("index", "city", "quoted");

    private Messages() {
    }

    public static Message text(String topic, String body) {
        return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
    }

    /** A message with a tag, keys, a flag, awkward user properties and a body of random bytes. */
    public static Message sample(String topic, int index, int bodyBytes) {
        byte[] body = new byte[bodyBytes];
        new Random(index).nextBytes(body);
        Message message = new Message(topic, "tag" + index % 3, body);
        message.setKeys(List.of("key" + index, "shared"));
        message.setFlag(index + 1);
        message.putUserProperty("index", Integer.toString(index));
        message.putUserProperty("city", "Zürich 杭州 🚀");
        message.putUserProperty("quoted", "{\"path\": \"a\\b\"}\tend");
        return message;
    }

    /** Samples of many sizes, all too small for the client to compress. */
    public static List<Message> samples(String topic, int count) {
        return IntStream.range(0, count)
            .mapToObj(i -> sample(topic, i, 1 + i * 97 % 3000))
            .toList();
    }

    public static List<String> bodies(Collection<MessageExt> messages) {
        return messages.stream().map(m -> new String(m.getBody(), StandardCharsets.UTF_8)).toList();
    }

    /** Requires the samples that were sent, whole and in the same order. */
    public static void checkIntact(List<Message> sent, List<MessageExt> received) {
        Check.equal("messages received", sent.size(), received.size());
        for (int i = 0; i < sent.size(); i++) {
            checkIntact(sent.get(i), received.get(i));
        }
    }

    /** Requires the samples that were sent, whole, in any order. */
    public static void checkIntactInAnyOrder(List<Message> sent, List<MessageExt> received) {
        Check.sameItems("keys", sent.stream().map(Message::getKeys).toList(),
            received.stream().map(Message::getKeys).toList());
        for (MessageExt copy : received) {
            sent.stream()
                .filter(original -> original.getKeys().equals(copy.getKeys()))
                .forEach(original -> checkIntact(original, copy));
        }
    }

    /** Requires all that the application put into a sample, whichever topic the copy is in. */
    public static void checkContent(Message sent, MessageExt received) {
        String of = of(sent);
        Check.equal("keys" + of, sent.getKeys(), received.getKeys());
        Check.equal("tag" + of, sent.getTags(), received.getTags());
        Check.equal("flag" + of, sent.getFlag(), received.getFlag());
        Check.equal("id" + of, MessageClientIDSetter.getUniqID(sent),
            MessageClientIDSetter.getUniqID(received));
        for (String name : USER_PROPERTIES) {
            Check.equal(name + of, sent.getUserProperty(name), received.getUserProperty(name));
        }
        int mismatch = Arrays.mismatch(sent.getBody(), received.getBody());
        Check.that(mismatch < 0, "the body" + of + " differs at byte " + mismatch);
    }

    /** Requires that the message entered its queue no sooner than this time. */
    public static void checkNotBefore(long earliest, MessageExt received) {
        long early = earliest - received.getStoreTimestamp();
        Check.that(early <= 0, "the delivery" + of(received) + " was " + early + " ms early");
    }

    private static void checkIntact(Message sent, MessageExt received) {
        checkContent(sent, received);
        Check.equal("topic" + of(sent), sent.getTopic(), received.getTopic());
        Check.equal("redeliveries" + of(sent), 0, received.getReconsumeTimes());
    }

    private static String of(Message message) {
        return " of the message with keys '" + message.getKeys() + "'";
    }
}
