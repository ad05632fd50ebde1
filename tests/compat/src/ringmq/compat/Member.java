package ringmq.compat;

import java.util.Collection;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.consumer.DefaultMQPushConsumerImpl;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.ServiceState;
import org.apache.rocketmq.common.message.MessageExt;

/** A push consumer that remembers every message, and accepts it unless a listener is given. */
public final class Member {
    private static final MessageListenerConcurrently ACCEPT =
        (messages, context) -> ConsumeConcurrentlyStatus.CONSUME_SUCCESS;

    private final DefaultMQPushConsumer consumer;
    private final Queue<MessageExt> received = new ConcurrentLinkedQueue<>();

    Member(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    public DefaultMQPushConsumer consumer() {
        return consumer;
    }

    public Member start(Topic topic) throws MQClientException {
        return start(topic, "*");
    }

    public Member start(Topic topic, String tags) throws MQClientException {
        consumer.subscribe(topic.name(), tags);
        return startConcurrently(ACCEPT);
    }

    public Member start(Topic topic, MessageSelector selector) throws MQClientException {
        consumer.subscribe(topic.name(), selector);
        return startConcurrently(ACCEPT);
    }

    /** Leaves the verdict on each message to the listener. */
    public Member start(Topic topic, MessageListenerConcurrently listener)
            throws MQClientException {
        consumer.subscribe(topic.name(), "*");
        return startConcurrently(listener);
    }

    public Member startOrderly(Topic topic) throws MQClientException {
        return startOrderly(topic, (messages, context) -> ConsumeOrderlyStatus.SUCCESS);
    }

    public Member startOrderly(Topic topic, MessageListenerOrderly listener)
            throws MQClientException {
        consumer.subscribe(topic.name(), "*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            received.addAll(messages);
            return listener.consumeMessage(messages, context);
        });
        consumer.start();
        return this;
    }

    /** What it has received so far, in order of arrival. */
    public List<MessageExt> messages() {
        return List.copyOf(received);
    }

    public List<String> bodies() {
        return Messages.bodies(messages());
    }

    /** Waits until it has received these bodies, each once, and no others. */
    public void awaitExactly(Collection<String> expected) throws Exception {
        Check.eventually(() -> Check.sameItems("received", expected, bodies()));
    }

    /** The ids of the topic's queues that it is reading now. */
    public Set<Integer> queueIds(Topic topic) {
        return queueIds(topic.name());
    }

    /** Takes up the group's retry queue, which a new group finds unprompted only after 20 s. */
    public void awaitRetryQueue() throws Exception {
        String retries = MixAll.getRetryTopic(consumer.getConsumerGroup());
        Check.eventually(() -> {
            rebalance();
            Check.equal("retry queues", Set.of(0), queueIds(retries));
        });
    }

    private Set<Integer> queueIds(String topic) {
        return internals().getRebalanceImpl().getProcessQueueTable().entrySet().stream()
            .filter(entry -> entry.getKey().getTopic().equals(topic))
            .filter(entry -> !entry.getValue().isDropped())
            .map(entry -> entry.getKey().getQueueId())
            .collect(Collectors.toSet());
    }

    /** Tries to take up its share of the queues, and returns when it has tried. */
    public void rebalance() {
        internals().doRebalance();
    }

    void commitIfRunning() {
        if (internals().getServiceState() == ServiceState.RUNNING) {
            internals().persistConsumerOffset();
        }
    }

    private Member startConcurrently(MessageListenerConcurrently listener)
            throws MQClientException {
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            received.addAll(messages);
            return listener.consumeMessage(messages, context);
        });
        consumer.start();
        return this;
    }

    // Deprecated, but the push consumer has no other way to show its assignment or to commit.
    @SuppressWarnings("deprecation")
    public DefaultMQPushConsumerImpl internals() {
        return consumer.getDefaultMQPushConsumerImpl();
    }
}
