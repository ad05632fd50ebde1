package ringmq.compat.scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Ordered consumption, and the queue locks that it rests on. */
final class OrderlyConsumers {
    private static final int ORDERS = 12;
    private static final int STEPS = 20;

    private OrderlyConsumers() {
    }

    @Scenario("orderly")
    static void stepsOfAnOrderArriveInOrder(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(4);
        String group = fixture.name("group");
        Member member = fixture.member(group);
        Map<String, List<String>> sent = new TreeMap<>();
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS / 2) {
                member.startOrderly(topic);
            }
            for (int order = 0; order < ORDERS; order++) {
                String orderId = "order" + order;
                String body = orderId + "-step" + step;
                Message message = Messages.text(topic.name(), body);
                message.setKeys(orderId);
                topic.acknowledged(
                    topic.producer().send(message, new SelectMessageQueueByHash(), orderId));
                sent.computeIfAbsent(orderId, id -> new ArrayList<>()).add(body);
            }
        }

        topic.awaitCommitted(group);
        List<MessageExt> received = member.messages();
        Check.equal("messages received", ORDERS * STEPS, received.size());
        Check.equal("queues used", Set.of(0, 1, 2, 3),
            received.stream().map(MessageExt::getQueueId).collect(Collectors.toSet()));
        sent.forEach((orderId, steps) -> Check.equal("steps of " + orderId, steps,
            Messages.bodies(received.stream().filter(m -> orderId.equals(m.getKeys())).toList())));
    }

    /** Both members want every queue, so that only the broker's locks keep them apart. */
    @Scenario("orderly-locks")
    static void lockedQueuesPassOnWhenReleased(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        String group = fixture.name("group");
        Member holder = wantingEveryQueue(fixture, group, topic);
        Check.eventually(() -> Check.equal("queues locked", Set.of(0, 1), holder.queueIds(topic)));
        Member rival = wantingEveryQueue(fixture, group, topic);
        rival.rebalance();
        Check.equal("queues of the rival", Set.of(), rival.queueIds(topic));

        List<String> whileHeld = topic.sendToEachQueue("held", 10);
        topic.awaitCommitted(group);
        Check.sameItems("received by the holder", whileHeld, holder.bodies());

        // A lock that is not released lasts for 60 s, longer than this waits.
        holder.consumer().shutdown();
        List<String> afterwards = topic.sendToEachQueue("released", 10);
        topic.awaitCommitted(group);
        Check.sameItems("received by the rival", afterwards, rival.bodies());
    }

    private static Member wantingEveryQueue(Fixture fixture, String group, Topic topic)
            throws Exception {
        Member member = fixture.member(group);
        member.consumer().setAllocateMessageQueueStrategy(new AllocateMessageQueueByConfig() {
            @Override
            public List<MessageQueue> allocate(
                    String groupName, String self, List<MessageQueue> all, List<String> members) {
                return all;
            }
        });
        return member.startOrderly(topic);
    }
}
