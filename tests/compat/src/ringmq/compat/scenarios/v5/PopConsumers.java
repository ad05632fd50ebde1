package ringmq.compat.scenarios.v5;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** The push consumer in POP mode. */
final class PopConsumers {
    private static final int PUT_GROUP = 200;
    private static final int SENDS_IN_FLIGHT = 64;
    private static final int SENDS_PER_MODE = 3000;

    private PopConsumers() {
    }

    @Scenario("pop-shared-queue")
    static void shareOneQueue(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        List<Member> members = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            members.add(member(fixture, topic, "group", MessageRequestMode.POP).start(topic));
            awaitMode(members.get(i), topic, MessageRequestMode.POP);
        }
        List<Message> sent = Messages.samples(topic.name(), 6);
        for (Message message : sent) {
            topic.send(message, 0);
        }
        Check.eventually(() -> Messages.checkIntactInAnyOrder(sent, messages(members)));
        Check.eventually(() -> {
            topic.producer().sendOneway(Messages.text(topic.name(), "more"));
            Check.that(members.stream().noneMatch(it -> it.messages().isEmpty()), "one is idle");
        });
    }

    @Scenario("pop-filters")
    static void filterByTagAndBySql(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        Member byTag = member(fixture, topic, "tags", MessageRequestMode.POP).start(topic, "red");
        Member bySql = member(fixture, topic, "sql", MessageRequestMode.POP)
            .start(topic, MessageSelector.bySql("size >= 4"));
        awaitMode(byTag, topic, MessageRequestMode.POP);
        awaitMode(bySql, topic, MessageRequestMode.POP);
        for (int size = 0; size < 6; size++) {
            Message message = Messages.text(topic.name(), "size " + size);
            message.setTags(size % 3 == 2 ? "red" : "blue");
            message.putUserProperty("size", String.valueOf(size));
            topic.send(message, size % 2);
        }
        byTag.awaitExactly(List.of("size 2", "size 5"));
        bySql.awaitExactly(List.of("size 4", "size 5"));
    }

    /** The client hides a message that has failed for 10 s. */
    @Scenario(value = "pop-retry", waits = true)
    static void failedMessageComesAgain(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        Member member = member(fixture, topic, "group", MessageRequestMode.POP);
        member.start(topic, (messages, context) ->
            Messages.bodies(messages).contains("fails") && messages.get(0).getReconsumeTimes() == 0
                ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                : ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
        awaitMode(member, topic, MessageRequestMode.POP);
        long sentAt = System.currentTimeMillis();
        SendResult sent = topic.send(Messages.text(topic.name(), "fails"), 0);
        topic.send(Messages.text(topic.name(), "passes"), 0);
        member.awaitExactly(List.of("fails", "passes", "fails"));

        MessageExt again = member.messages().get(2);
        Check.that(System.currentTimeMillis() - sentAt >= 10_000, "the retry is early");
        Check.equal("the retry", List.of(sent.getMsgId(), topic.name(), 1),
            List.of(again.getMsgId(), again.getTopic(), again.getReconsumeTimes()));
    }

    @Scenario("pop-switch-under-load")
    static void switchModesAndLoseNothing(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(4);
        Set<String> received = ConcurrentHashMap.newKeySet();
        List<Member> members = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            Member member = member(fixture, topic, "group", MessageRequestMode.PULL);
            // What a member holds as it leaves POP comes again after this time.
            member.consumer().setPopInvisibleTime(5000);
            members.add(member.start(topic, (messages, context) -> {
                received.addAll(Messages.bodies(messages));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            }));
        }
        Set<String> sent = ConcurrentHashMap.newKeySet();
        AtomicBoolean isOver = new AtomicBoolean();
        Thread sender = new Thread(() -> flood(topic, sent, isOver));
        sender.start();
        try {
            for (String name : List.of("PULL", "POP", "PULL", "POP")) {
                MessageRequestMode mode = MessageRequestMode.valueOf(name);
                setMode(fixture, topic, "group", mode);
                for (Member member : members) {
                    awaitMode(member, topic, mode);
                }
                int goal = received.size() + SENDS_PER_MODE;
                Check.eventually(() -> Check.that(received.size() >= goal, "stuck in " + name));
            }
        } finally {
            isOver.set(true);
            sender.join();
        }
        Check.eventually(() -> {
            Set<String> missing = new HashSet<>(sent);
            missing.removeAll(received);
            Check.equal("missing of " + sent.size(), 0, missing.size());
        });
    }

    private static void flood(Topic topic, Set<String> sent, AtomicBoolean isOver) {
        Semaphore room = new Semaphore(SENDS_IN_FLIGHT);
        IntStream.iterate(0, it -> !isOver.get(), it -> it + 1).forEach(number -> {
            room.acquireUninterruptibly();
            SendCallback callback = new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    sent.add(String.valueOf(number));
                    room.release();
                }

                @Override
                public void onException(Throwable error) {
                    room.release();
                }
            };
            try {
                topic.producer().send(Messages.text(topic.name(), "" + number), callback);
            } catch (Exception e) {
                callback.onException(e);
            }
        });
        room.acquireUninterruptibly(SENDS_IN_FLIGHT);
    }

    private static List<MessageExt> messages(List<Member> members) {
        return members.stream().flatMap(it -> it.messages().stream()).toList();
    }

    /** A member that asks the broker for its queues, not started. */
    private static Member member(Fixture fixture, Topic topic, String role, MessageRequestMode mode)
            throws Exception {
        createGroup(fixture, topic, fixture.name(role));
        setMode(fixture, topic, role, mode);
        Member member = fixture.member(fixture.name(role));
        member.consumer().setClientRebalance(false);
        return member;
    }

    /** The class of a group's settings has moved between releases, so this writes them itself. */
    private static void createGroup(Fixture fixture, Topic topic, String group) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(PUT_GROUP, null);
        request.setBody(("{\"groupName\":\"" + group + "\"}").getBytes(StandardCharsets.UTF_8));
        RemotingCommand reply = fixture.admin().api().getRemotingClient().invokeSync(
            fixture.admin().masterOf(topic.name()), request, Fixture.REQUEST_TIMEOUT_MILLIS);
        Check.equal("code for a new group", 0, reply.getCode());
    }

    private static void setMode(Fixture fixture, Topic topic, String role, MessageRequestMode mode)
            throws Exception {
        fixture.admin().api().setMessageRequestMode(fixture.admin().masterOf(topic.name()),
            topic.name(), fixture.name(role), mode, 0, Fixture.REQUEST_TIMEOUT_MILLIS);
    }

    private static void awaitMode(Member member, Topic topic, MessageRequestMode mode)
            throws Exception {
        Check.eventually(() -> {
            member.rebalance();
            boolean pops = member.internals().getRebalanceImpl().getPopProcessQueueTable().keySet()
                .stream().anyMatch(queue -> queue.getTopic().equals(topic.name()));
            Check.equal("whether it POPs, and whether it pulls",
                List.of(mode == MessageRequestMode.POP, mode == MessageRequestMode.PULL),
                List.of(pops, !member.queueIds(topic).isEmpty()));
        });
    }
}
