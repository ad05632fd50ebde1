package ringmq.archive;

import java.util.concurrent.CountDownLatch;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Java's part in {@code scripts/check-archive}: a new group reads a topic from its first offset,
 * and prints a line for each message. The arguments are the name server, the topic and the count.
 */
public final class Replay {
    private Replay() {
    }

    public static void main(String[] args) throws Exception {
        CountDownLatch awaited = new CountDownLatch(Integer.parseInt(args[2]));
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("replay");
        consumer.setNamesrvAddr(args[0]);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(args[1], "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                System.out.println(describe(message));
                awaited.countDown();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        awaited.await();
        System.exit(0);
    }

    private static String describe(MessageExt message) {
        CRC32 sum = new CRC32();
        sum.update(message.getBody());
        return String.format("%s %d %d %d", message.getMsgId(), message.getQueueId(),
            message.getQueueOffset(), sum.getValue());
    }
}
