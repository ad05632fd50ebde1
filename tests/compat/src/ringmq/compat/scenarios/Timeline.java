package ringmq.compat.scenarios;

import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Topic;

/** A queue and the times at which the broker stored its messages, by offset. */
public record Timeline(MessageQueue queue, List<Long> storeTimes) {
    private static final int BURSTS = 4;
    private static final int BURST_SIZE = 5;
    private static final int GAP_MILLIS = 20;

    /** Sends batches, whose messages tend to share a store time, with gaps between them. */
    public static Timeline create(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        for (int burst = 0; burst < BURSTS; burst++) {
            topic.producer().send(Messages.samples(topic.name(), BURST_SIZE));
            Thread.sleep(GAP_MILLIS);
        }
        List<Long> times = fixture.admin().read(topic.queue(0), BURSTS * BURST_SIZE).stream()
            .map(MessageExt::getStoreTimestamp)
            .toList();
        Check.equal("store times by offset", times.stream().sorted().toList(), times);
        Check.that(Set.copyOf(times).size() >= BURSTS, "store times do not advance: " + times);
        return new Timeline(topic.queue(0), times);
    }

    /** Every store time, and the millisecond on either side of it. */
    public List<Long> probes() {
        return storeTimes.stream().flatMap(t -> Stream.of(t - 1, t, t + 1)).distinct().toList();
    }

    public long countBefore(long time) {
        return storeTimes.stream().filter(stored -> stored < time).count();
    }
}
