package ringmq.compat.scenarios;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.common.message.Message;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Push consumers, alone and broadcasting. */
final class PushConsumers {
    /** Far less than the 15 s after which an unanswered pull is run again anyway. */
    private static final Duration WAKE_LIMIT = Duration.ofSeconds(4);

    private PushConsumers() {
    }

    @Scenario("push")
    static void backlogThenLive(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(4);
        String group = fixture.name("group");
        Member member = fixture.member(group);
        List<Message> sent = Messages.samples(topic.name(), 400);
        for (int i = 0; i < sent.size(); i++) {
            if (i == sent.size() / 2) {
                member.start(topic);
            }
            topic.send(sent.get(i), i % 4);
        }
        topic.awaitCommitted(group);
        Messages.checkIntactInAnyOrder(sent, member.messages());
    }

    @Scenario("push-long-poll")
    static void heldPullIsWoken(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        Member member = fixture.member(fixture.name("group")).start(topic);
        List<String> sent = new ArrayList<>(topic.sendToEachQueue("first", 1));
        member.awaitExactly(sent);
        for (int round = 0; round < 20; round++) {
            sent.addAll(topic.sendToEachQueue("round" + round, 1));
            Check.within(WAKE_LIMIT, () -> Check.equal("received", sent, member.bodies()));
        }
    }

    @Scenario("broadcast")
    static void broadcast(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(4);
        List<String> sent = new ArrayList<>(topic.sendToEachQueue("before", 5));
        List<Member> members = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            Member member = fixture.member(fixture.name("group"));
            // MessageModel is in a different package in each client version, so it goes unnamed.
            var model = member.consumer().getMessageModel();
            member.consumer().setMessageModel(
                Enum.valueOf(model.getDeclaringClass(), "BROADCASTING"));
            members.add(member.start(topic));
        }
        sent.addAll(topic.sendToEachQueue("after", 5));
        for (Member member : members) {
            member.awaitExactly(sent);
        }
    }
}
