package ringmq.compat.scenarios;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;
import ringmq.compat.Admin;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Subscriptions by tag. */
final class TagFilters {
    private TagFilters() {
    }

    /** "Aa" and "BB" have the same hash code. */
    @Scenario("tags-push")
    static void eachGroupGetsItsTags(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        send(topic, "red", "green", null, "Aa", "BB", "蓝", "green", "redder", "red");
        Map<String, List<String>> expected = Map.of(
            "red", List.of("0", "8"),
            " green||蓝 || red", List.of("0", "1", "5", "6", "8"),
            "Aa || red", List.of("0", "3", "8"),
            "*", List.of("0", "1", "2", "3", "4", "5", "6", "7", "8"));

        int groups = 0;
        for (Map.Entry<String, List<String>> entry : expected.entrySet()) {
            String group = fixture.name("group" + groups++);
            Member member = fixture.member(group).start(topic, entry.getKey());
            member.awaitExactly(entry.getValue());
        }
    }

    /**
     * The client filters again, which would hide a broker that does not. But asked for one message,
     * such a broker would return one that the client drops.
     */
    @Scenario("tags-on-broker")
    static void brokerSkipsOtherTags(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        send(topic, "red", null, "red", "green", "red");
        Admin admin = fixture.admin();
        admin.read(topic.queue(0), 5);

        PullResult match = admin.pull(topic.queue(0), "green", 0, 1);
        Check.equal("status with a match", PullStatus.FOUND, match.getPullStatus());
        Check.equal("the match", List.of("3"), Messages.bodies(match.getMsgFoundList()));

        PullResult none = admin.pull(topic.queue(0), "blue", 0, 32);
        Check.equal("status with no match", PullStatus.NO_MATCHED_MSG, none.getPullStatus());
        Check.equal("next offset with no match", 5L, none.getNextBeginOffset());
    }

    /** Sends one message for each tag, whose body is its offset. A null tag means none. */
    private static void send(Topic topic, String... tags) throws Exception {
        for (int i = 0; i < tags.length; i++) {
            Message message = Messages.text(topic.name(), Integer.toString(i));
            if (tags[i] != null) {
                message.setTags(tags[i]);
            }
            topic.send(message, 0);
        }
    }
}
