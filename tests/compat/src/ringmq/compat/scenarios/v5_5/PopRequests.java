package ringmq.compat.scenarios.v5_5;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.PeekMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** The requests of POP that the push consumer does not make. */
final class PopRequests {
    private static final Consumer<PopMessageRequestHeader> AS_IS = header -> { };

    private PopRequests() {
    }

    /** Apache's broker is some seconds late, so what is to come last is hidden for longest. */
    @Scenario(value = "pop-acks", waits = true)
    static void onlyWhatIsNotAcknowledgedReturns(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        topic.sendToEachQueue("m", 3);
        Popper popper = new Popper(fixture, topic.name());
        List<MessageExt> held = popper.await(6, header -> header.setInvisibleTime(6000));
        popper.ack(held.get(0));
        popper.ackAll(List.of(held.get(1), held.get(4)));
        popper.hide(held.get(2), 7000);
        popper.ack(held.get(2));
        popper.hide(held.get(3), 10_000);

        List<MessageExt> again = popper.await(2, header -> header.setPollTime(1000));
        Check.sameItems("what returns",
            Messages.bodies(List.of(held.get(3), held.get(5))), Messages.bodies(again));
        Check.equal("counts", List.of(1, 1), counts(again));
        popper.ackAll(again);
        Check.equal("what is left", List.of(), popper.pop(32, AS_IS));
    }

    @Scenario("pop-ordered")
    static void queueHasOneHolder(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        List<String> sent = topic.sendToEachQueue("m", 3);
        fixture.admin().read(topic.queue(0), 3);
        Popper popper = new Popper(fixture, topic.name());
        Check.equal("first", sent.subList(0, 2), Messages.bodies(popper.await(2, ordered("a"))));
        Check.equal("for another", List.of(), popper.pop(2, ordered("b")));
        List<MessageExt> held = popper.await(2, ordered("a"));
        Check.equal("repeated", sent.subList(0, 2), Messages.bodies(held));
        Check.equal("counts when repeated", List.of(0, 0), counts(held));

        popper.ack(held.get(0));
        popper.hide(held.get(1), 100);
        List<MessageExt> next = popper.await(2, ordered("c"));
        Check.equal("next", sent.subList(1, 3), Messages.bodies(next));
        Check.equal("counts of the next", List.of(1, 0), counts(next));
        popper.ackAll(next);
        topic.awaitCommitted(popper.group);
    }

    @Scenario("pop-peek-and-notification")
    static void lookAndTakeNothing(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        Popper popper = new Popper(fixture, topic.name());
        Check.equal("a message in a new topic", false, popper.hasMessage(0).get());
        CompletableFuture<Boolean> notified = popper.hasMessage(Check.PATIENCE.toMillis());
        List<String> sent = topic.sendToEachQueue("m", 2);
        Check.equal("notification", true, notified.get());
        fixture.admin().read(topic.queue(0), 2);

        PeekMessageRequestHeader header = new PeekMessageRequestHeader();
        header.setConsumerGroup(popper.group);
        header.setTopic(topic.name());
        header.setQueueId(0);
        header.setMaxMsgNums(32);
        RemotingCommand reply = popper.api.getRemotingClient().invokeSync(popper.address,
            RemotingCommand.createRequestCommand(RequestCode.PEEK_MESSAGE, header),
            Fixture.REQUEST_TIMEOUT_MILLIS);
        Check.equal("peeked", sent,
            Messages.bodies(MessageDecoder.decodes(ByteBuffer.wrap(reply.getBody()))));
        Check.equal("popped", sent, Messages.bodies(popper.await(2, AS_IS)));
    }

    @Scenario("pop-priority")
    static void highestLevelComesFirst(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(3);
        TopicConfig config = new TopicConfig(fixture.name("levels"), 3, 3);
        config.setAttributes(Map.of("+message.type", "PRIORITY"));
        fixture.admin().putTopic(config);
        fixture.admin().awaitQueues(config.getTopicName(), 3);
        for (int level : List.of(0, 7, 1, 0, 2)) {
            Message message = Messages.text(config.getTopicName(), String.valueOf(level));
            message.setPriority(level);
            Check.equal("queue", Math.min(level, 2),
                topic.producer().send(message).getMessageQueue().getQueueId());
        }
        fixture.admin().read(fixture.admin().queues(config.getTopicName()).get(2), 2);
        Check.equal("order", List.of("7", "2", "1", "0", "0"),
            Messages.bodies(new Popper(fixture, config.getTopicName()).await(5, AS_IS)));
    }

    private static Consumer<PopMessageRequestHeader> ordered(String attempt) {
        return header -> {
            header.setOrder(true);
            header.setAttemptId(attempt);
        };
    }

    private static List<Integer> counts(List<MessageExt> messages) {
        return messages.stream().map(MessageExt::getReconsumeTimes).toList();
    }
}
