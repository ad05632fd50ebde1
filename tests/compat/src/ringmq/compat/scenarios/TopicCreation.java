package ringmq.compat.scenarios;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Admin;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Topics come into being by a first send, or by request. */
final class TopicCreation {
    private TopicCreation() {
    }

    @Scenario("topic-auto-created")
    static void automatic(Fixture fixture) throws Exception {
        String topic = fixture.name("topic");
        Admin admin = fixture.admin();
        Check.equal("queues before the first send", List.of(), admin.queues(topic));

        DefaultMQProducer producer = fixture.producer();
        producer.setDefaultTopicQueueNums(3);
        producer.start();
        Message message = Messages.sample(topic, 0, 100);
        SendResult result = producer.send(message);
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());

        admin.awaitQueues(topic, 3);
        Messages.checkIntact(List.of(message), admin.read(result.getMessageQueue(), 1));
    }

    /** Both queue counts exceed the template topic's 8, which automatic creation cannot. */
    @Scenario("topic-created-and-grown")
    static void byRequest(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(9);
        Admin admin = fixture.admin();
        List<String> sent = topic.sendToEachQueue("early", 1);

        admin.putTopic(topic.name(), 12);
        List<MessageQueue> queues = admin.awaitQueues(topic.name(), 12);
        List<String> expected = new ArrayList<>(sent);
        for (MessageQueue added : queues.subList(9, 12)) {
            String body = "late-q" + added.getQueueId();
            topic.acknowledged(topic.producer().send(Messages.text(topic.name(), body), added));
            expected.add(body);
        }

        List<String> stored = new ArrayList<>();
        for (MessageQueue queue : queues) {
            stored.addAll(Messages.bodies(admin.read(queue, 1)));
        }
        Check.equal("the message in each queue", expected, stored);
    }
}
