package ringmq.compat.scenarios;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Each group has its own place in a topic, which the broker keeps for it. */
final class GroupOffsets {
    private GroupOffsets() {
    }

    @Scenario("groups-independent")
    static void independent(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        String ahead = fixture.name("ahead");
        String behind = fixture.name("behind");
        List<String> sent = new ArrayList<>(topic.sendToEachQueue("first", 10));
        consumeAndLeave(fixture, behind, topic, sent);

        sent.addAll(topic.sendToEachQueue("second", 15));
        consumeAndLeave(fixture, ahead, topic, sent);
        for (MessageQueue queue : topic.queues()) {
            Check.equal("offset of the group ahead", 25L, fixture.admin().committed(ahead, queue));
            Check.equal("offset of the one behind", 10L, fixture.admin().committed(behind, queue));
        }
    }

    @Scenario("group-resumes")
    static void resumes(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(3);
        String group = fixture.name("group");
        consumeAndLeave(fixture, group, topic, topic.sendToEachQueue("first", 10));
        consumeAndLeave(fixture, group, topic, topic.sendToEachQueue("while-away", 7));
    }

    private static void consumeAndLeave(
            Fixture fixture, String group, Topic topic, List<String> expected) throws Exception {
        Member member = fixture.member(group).start(topic);
        topic.awaitCommitted(group);
        member.consumer().shutdown();
        Check.sameItems("received", expected, member.bodies());
    }
}
