package ringmq.compat;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Creates topics and inspects the cluster without joining any group under test. It reads through
 * the deprecated pull consumer, the only one that makes exactly one request per call.
 */
@SuppressWarnings("deprecation")
public final class Admin {
    private static final String TEMPLATE_TOPIC = "TBW102";
    private static final int PULL_SIZE = 32;

    private final org.apache.rocketmq.client.consumer.DefaultMQPullConsumer reader;
    private final MQClientInstance client;

    Admin(Fixture fixture) throws MQClientException {
        reader = new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(
            fixture.name("inspectors"));
        fixture.adopt(reader, reader::shutdown);
        reader.start();
        client = reader.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
    }

    /** Creates or changes a topic (request 17), on one broker even if the cluster has more. */
    public void putTopic(String name, int queueCount) throws Exception {
        TopicConfig config = new TopicConfig(name);
        config.setReadQueueNums(queueCount);
        config.setWriteQueueNums(queueCount);
        putTopic(config);
    }

    public void putTopic(TopicConfig config) throws Exception {
        api().createTopic(
            masterOf(TEMPLATE_TOPIC), TEMPLATE_TOPIC, config, Fixture.REQUEST_TIMEOUT_MILLIS);
    }

    /** For the requests that no public client makes. */
    public MQClientAPIImpl api() {
        return client.getMQClientAPIImpl();
    }

    /** The address of the first master that has the topic. */
    public String masterOf(String topic) throws Exception {
        return api().getTopicRouteInfoFromNameServer(topic, Fixture.REQUEST_TIMEOUT_MILLIS)
            .getBrokerDatas().get(0).selectBrokerAddr();
    }

    /** The queues in the topic's route, by id; none if the name server has no route. */
    public List<MessageQueue> queues(String topic) throws MQClientException {
        try {
            return offsets().fetchSubscribeMessageQueues(topic).stream().sorted().toList();
        } catch (MQClientException e) {
            if (e.getCause() instanceof MQClientException reply
                    && reply.getResponseCode() == ResponseCodes.TOPIC_NOT_EXIST) {
                return List.of();
            }
            throw e;
        }
    }

    public List<MessageQueue> awaitQueues(String topic, int count) throws Exception {
        Check.eventually(() -> Check.equal("queues in the route", count, queues(topic).size()));
        return queues(topic);
    }

    /** Answers questions about a queue's minimum, maximum and offsets by time. */
    public MQAdminImpl offsets() {
        return client.getMQAdminImpl();
    }

    /** The offset that the broker gives the group for the queue; negative if it gives none. */
    public long committed(String group, MessageQueue queue) {
        return new RemoteBrokerOffsetStore(client, group)
            .readOffset(queue, ReadOffsetType.READ_FROM_STORE);
    }

    /** One pull, which the broker does not hold. */
    public PullResult pull(MessageQueue queue, String tags, long offset, int limit)
            throws Exception {
        return reader.pull(queue, tags, offset, limit);
    }

    /** Waits for the queue to hold exactly so many messages, and returns them in order. */
    public List<MessageExt> read(MessageQueue queue, long count) throws Exception {
        Check.eventually(() -> Check.equal("end of " + queue, count, offsets().maxOffset(queue)));
        List<MessageExt> messages = new ArrayList<>();
        while (messages.size() < count) {
            PullResult result = pull(queue, "*", messages.size(), PULL_SIZE);
            Check.equal("status of a pull", PullStatus.FOUND, result.getPullStatus());
            Check.that(!result.getMsgFoundList().isEmpty(), "a pull's records did not decode");
            for (MessageExt message : result.getMsgFoundList()) {
                Check.equal("queue id", queue.getQueueId(), message.getQueueId());
                Check.equal("queue offset", (long) messages.size(), message.getQueueOffset());
                messages.add(message);
            }
            Check.equal("next offset", (long) messages.size(), result.getNextBeginOffset());
        }
        Check.equal("messages read", count, (long) messages.size());
        return messages;
    }

    /** Waits for a topic that the broker makes to have one queue with one message. */
    public MessageExt soleMessage(String topic) throws Exception {
        return read(awaitQueues(topic, 1).get(0), 1).get(0);
    }

    /** What a topic holds now, for those that scenarios share. */
    public List<MessageExt> scan(String topic) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        for (MessageQueue queue : queues(topic)) {
            PullResult result = pull(queue, "*", offsets().minOffset(queue), PULL_SIZE);
            while (result.getPullStatus() == PullStatus.FOUND) {
                messages.addAll(result.getMsgFoundList());
                result = pull(queue, "*", result.getNextBeginOffset(), PULL_SIZE);
            }
        }
        return messages;
    }

    /** The messages with this key that were stored in this time, in the order of the log. */
    public List<MessageExt> byKey(String topic, String key, int limit, long from, long to)
            throws Exception {
        try {
            return offsets().queryMessage(topic, key, limit, from, to).getMessageList().stream()
                .sorted(Comparator.comparingLong(MessageExt::getCommitLogOffset))
                .toList();
        } catch (MQClientException e) {
            if (e.getResponseCode() == ResponseCodes.NO_MESSAGE) {
                return List.of();
            }
            throw e;
        }
    }
}
