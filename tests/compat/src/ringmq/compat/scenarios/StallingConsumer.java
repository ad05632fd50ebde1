package ringmq.compat.scenarios;

import java.util.List;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import ringmq.compat.ChildJvm;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;

/**
 * A consumer for another JVM, there to be killed. It prints each message, and never finishes one
 * labelled {@link #STALL_LABEL}, so that it is sure to die with messages received but uncommitted.
 */
public final class StallingConsumer {
    static final String STALL_LABEL = "stall";
    static final String FINISHED = "finished ";
    static final String STALLED = "stalled on ";

    private StallingConsumer() {
    }

    /** The arguments are the name server's address, the group and the topic. */
    public static void main(String[] args) throws Exception {
        DefaultMQPushConsumer consumer = new Fixture(args[0], "victim").member(args[1]).consumer();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            Messages.bodies(messages).forEach(StallingConsumer::consume);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.subscribe(args[2], "*");
        consumer.start();
    }

    /** The bodies that it has reported as {@link #FINISHED} or as {@link #STALLED}. */
    static List<String> bodies(ChildJvm jvm, String outcome) {
        return jvm.lines().stream()
            .filter(line -> line.startsWith(outcome))
            .map(line -> line.substring(outcome.length()))
            .toList();
    }

    private static void consume(String body) {
        if (body.startsWith(STALL_LABEL)) {
            System.out.println(STALLED + body);
            while (true) {
                LockSupport.park();
            }
        }
        System.out.println(FINISHED + body);
    }
}
