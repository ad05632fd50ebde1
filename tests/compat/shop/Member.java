package ringmq.shop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** One consumer of the shop. It cannot handle a message whose key begins with "bad". */
final class Member {
    /** What sets a member apart. */
    enum Habit {
        /** Gives up on a bad message at once, which makes it a dead letter. */
        GIVES_UP,
        /** As GIVES_UP, and leaves a trace. */
        TRACES,
        /** Consumes in order, and so stays on a bad message. */
        INSISTS,
        /** Takes all the queues of its share but the first. */
        LEAVES_A_QUEUE
    }

    private final Map<String, Integer> consumed = new ConcurrentHashMap<>();
    private volatile boolean isMended;

    Member(String group, String name, String topic, String tags, Habit habit) throws Exception {
        var consumer = new DefaultMQPushConsumer(group, habit == Habit.TRACES, null);
        consumer.setInstanceName(name);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.setPersistConsumerOffsetInterval(500);
        consumer.setHeartbeatBrokerInterval(2000);
        consumer.setPollNameServerInterval(2000);
        consumer.subscribe(topic, tags);
        if (habit == Habit.INSISTS) {
            MessageListenerOrderly listener = (messages, context) -> consume(messages)
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            consumer.registerMessageListener(listener);
        } else {
            MessageListenerConcurrently listener = (messages, context) -> consume(messages)
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER;
            consumer.setMaxReconsumeTimes(0);
            consumer.registerMessageListener(listener);
        }
        if (habit == Habit.LEAVES_A_QUEUE) {
            consumer.setAllocateMessageQueueStrategy(new AllocateMessageQueueAveragely() {
                @Override
                public List<MessageQueue> allocate(
                        String it, String id, List<MessageQueue> all, List<String> ids) {
                    return super.allocate(it, id, all, ids).stream().skip(1).toList();
                }
            });
        }
        consumer.start();
    }

    private boolean consume(List<MessageExt> messages) {
        String key = String.valueOf(messages.get(0).getKeys());
        boolean succeeds = isMended || !key.startsWith("bad");
        if (succeeds) {
            consumed.merge(key, 1, Integer::sum);
        }
        return succeeds;
    }

    void mend() {
        isMended = true;
    }

    int consumed(String key) {
        return consumed.getOrDefault(key, 0);
    }
}
