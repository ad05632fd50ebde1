package ringmq.compat.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Each way of sending stores the message whole, where the reply says. */
final class Sending {
    private Sending() {
    }

    @Scenario("send-sync")
    static void synchronous(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        List<Message> sent = Messages.samples(topic.name(), 50);
        List<SendResult> results = new ArrayList<>();
        long before = System.currentTimeMillis();
        for (Message message : sent) {
            results.add(topic.send(message, 1));
        }
        long after = System.currentTimeMillis();

        List<MessageExt> stored = fixture.admin().read(topic.queue(1), sent.size());
        Messages.checkIntact(sent, stored);
        for (int i = 0; i < stored.size(); i++) {
            MessageExt message = stored.get(i);
            Check.equal("offset id", results.get(i).getOffsetMsgId(), offsetId(message));
            Check.equal("body checksum", UtilAll.crc32(message.getBody()), message.getBodyCRC());
            long born = message.getBornTimestamp();
            Check.that(before <= born && born <= after, "born outside the sends, at " + born);
        }
        Check.equal("end of the other queue", 0L,
            fixture.admin().offsets().maxOffset(topic.queue(0)));
    }

    @Scenario("send-async")
    static void asynchronous(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        List<Message> sent = Messages.samples(topic.name(), 200);
        List<CompletableFuture<SendResult>> replies = new ArrayList<>();
        for (Message message : sent) {
            Reply reply = new Reply(new CompletableFuture<>());
            topic.producer().send(message, reply);
            replies.add(reply.result());
        }

        // The client sends from a pool of threads, so only the replies tell the order.
        Map<Long, Message> byOffset = new TreeMap<>();
        for (int i = 0; i < sent.size(); i++) {
            SendResult result = replies.get(i).get(Check.PATIENCE.toSeconds(), TimeUnit.SECONDS);
            Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
            byOffset.put(result.getQueueOffset(), sent.get(i));
        }
        Check.sameItems("offsets in the replies",
            LongStream.range(0, sent.size()).boxed().toList(), byOffset.keySet());
        Messages.checkIntact(List.copyOf(byOffset.values()),
            fixture.admin().read(topic.queue(0), sent.size()));
    }

    @Scenario("send-oneway")
    static void oneWay(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        List<Message> sent = Messages.samples(topic.name(), 100);
        for (Message message : sent) {
            topic.producer().sendOneway(message);
        }
        Messages.checkIntactInAnyOrder(sent, fixture.admin().read(topic.queue(0), sent.size()));
    }

    @Scenario("send-batch")
    static void batched(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        List<Message> sent = Messages.samples(topic.name(), 60);
        List<String> offsetIds = new ArrayList<>();
        int first = 0;
        for (int size : List.of(10, 1, 49)) {
            SendResult result = topic.producer().send(sent.subList(first, first + size));
            Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
            Check.equal("first offset of the batch", (long) first, result.getQueueOffset());
            offsetIds.addAll(List.of(result.getOffsetMsgId().split(",")));
            first += size;
        }

        List<MessageExt> stored = fixture.admin().read(topic.queue(0), sent.size());
        Messages.checkIntact(sent, stored);
        Check.equal("offset ids", offsetIds, stored.stream().map(Sending::offsetId).toList());
    }

    private static String offsetId(MessageExt message) {
        return ((MessageClientExt) message).getOffsetMsgId();
    }

    /** Turns the callback of an asynchronous send into a future. */
    private record Reply(CompletableFuture<SendResult> result) implements SendCallback {
        @Override
        public void onSuccess(SendResult sendResult) {
            result.complete(sendResult);
        }

        @Override
        public void onException(Throwable failure) {
            result.completeExceptionally(failure);
        }
    }
}
