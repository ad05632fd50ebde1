package ringmq.load;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Connects Apache's clients to a cluster, and their sends and deliveries to the ledger. */
record Clients(String namesrv, Ledger ledger) {
    /** Takes a delivery whose body is right, and says whether it has been consumed. */
    interface Receiver {
        boolean receive(Label label, MessageExt message);
    }

    /** A call to a producer. */
    interface Send {
        SendResult call()
            throws MQClientException, MQBrokerException, RemotingException, InterruptedException;
    }

    /** Makes a client see changes within a second. Those with one instance share connections. */
    void followClosely(ClientConfig client, String instance) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(instance);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(1000);
        if (client instanceof DefaultMQPushConsumer consumer) {
            consumer.setPullTimeDelayMillsWhenException(200);
        }
    }

    /** Returns the acknowledgement, or null if the send has failed. */
    SendResult send(Ledger.Entry entry, Send send) throws InterruptedException {
        try {
            SendResult result = send.call();
            return ledger.answer(entry, result) ? result : null;
        } catch (MQClientException | MQBrokerException | RemotingException e) {
            ledger.fail(entry, e);
            return null;
        }
    }

    /** A consumer that begins at the oldest message, and has yet to subscribe and start. */
    DefaultMQPushConsumer consumer(String group, boolean isOrderly, Receiver receiver) {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(namesrv);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        // By default, a listener gets one message at a time.
        if (isOrderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                deliver(messages.get(0), receiver) ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                deliver(messages.get(0), receiver) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        return consumer;
    }

    /** The receiver for messages that only have to arrive. */
    boolean accept(Label label, MessageExt message) {
        ledger.close(label);
        return true;
    }

    /** The client would swallow an exception, and retry the message. */
    private boolean deliver(MessageExt message, Receiver receiver) {
        try {
            return receiver.receive(ledger.delivered(message), message);
        } catch (RuntimeException e) {
            ledger.tally.problem("a delivery is damaged", e + " in " + message.getMsgId());
            return true;
        }
    }
}
