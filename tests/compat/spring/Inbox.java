package ringmq.compat.scenarios.spring;

import java.util.Collection;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import ringmq.compat.Check;

/**
 * The base of a listener that remembers its payloads. A subclass must implement
 * {@code RocketMQListener<T>} itself, because that is where the starter looks for the type.
 */
abstract class Inbox<T> implements RocketMQPushConsumerLifecycleListener {
    private final Queue<T> received = new ConcurrentLinkedQueue<>();

    /** Sets the consumer up as {@link ringmq.compat.Fixture} does, and for the same reasons. */
    static void prepare(DefaultMQPushConsumer consumer) {
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setHeartbeatBrokerInterval(1000);
        consumer.setPullTimeDelayMillsWhenException(200);
    }

    @Override
    public void prepareStart(DefaultMQPushConsumer consumer) {
        prepare(consumer);
    }

    void add(T payload) {
        received.add(payload);
    }

    /** Waits for these payloads, each once, and no others. Returns them in order of arrival. */
    List<T> awaitExactly(Collection<T> expected) throws Exception {
        Check.eventually(() -> Check.sameItems("received", expected, List.copyOf(received)));
        return List.copyOf(received);
    }
}
