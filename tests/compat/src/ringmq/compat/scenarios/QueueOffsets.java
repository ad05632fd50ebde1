package ringmq.compat.scenarios;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Admin;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Where a queue begins and ends, and where it stood at a given time. */
final class QueueOffsets {
    private QueueOffsets() {
    }

    @Scenario("offsets-min-max")
    static void minAndMax(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(3);
        Admin admin = fixture.admin();
        List<Long> lengths = List.of(7L, 0L, 3L);
        for (int id = 0; id < lengths.size(); id++) {
            for (int i = 0; i < lengths.get(id); i++) {
                topic.send(Messages.text(topic.name(), "filler"), id);
            }
        }
        for (MessageQueue queue : topic.queues()) {
            long length = lengths.get(queue.getQueueId());
            Check.eventually(() -> Check.equal("max", length, admin.offsets().maxOffset(queue)));
            Check.equal("min", 0L, admin.offsets().minOffset(queue));

            PullResult atEnd = admin.pull(queue, "*", length, 1);
            Check.equal("status at the end", PullStatus.NO_NEW_MSG, atEnd.getPullStatus());
            Check.equal("max in a pull's reply", length, atEnd.getMaxOffset());
            PullResult beyond = admin.pull(queue, "*", length + 5, 1);
            Check.equal("status past the end", PullStatus.OFFSET_ILLEGAL, beyond.getPullStatus());
            Check.equal("corrected offset", length, beyond.getNextBeginOffset());
        }
    }

    @Scenario("offsets-by-time")
    static void firstAtOrAfter(Fixture fixture) throws Exception {
        Timeline timeline = Timeline.create(fixture);
        MQAdminImpl offsets = fixture.admin().offsets();
        for (long time : timeline.probes()) {
            Check.equal("first offset at or after " + time + " in " + timeline.storeTimes(),
                timeline.countBefore(time), offsets.searchOffset(timeline.queue(), time));
        }
        Check.equal("earliest store time", timeline.storeTimes().get(0),
            offsets.earliestMsgStoreTime(timeline.queue()));
    }
}
