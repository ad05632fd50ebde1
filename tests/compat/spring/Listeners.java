package ringmq.compat.scenarios.spring;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Beans annotated with {@link RocketMQMessageListener}. */
final class Listeners {
    private Listeners() {
    }

    /** Travels as JSON. The starter's Jackson is too old to read a record. */
    static final class Event {
        public String order;
        public int step;

        static Event of(String order, int step) {
            Event event = new Event();
            event.order = order;
            event.step = step;
            return event;
        }

        @Override
        public String toString() {
            return order + "/" + step;
        }

        @Override
        public boolean equals(Object other) {
            return other instanceof Event event && order.equals(event.order) && step == event.step;
        }

        @Override
        public int hashCode() {
            return toString().hashCode();
        }
    }

    /** Selects by tag. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP + "-tag",
        selectorExpression = "paid || packed")
    static class ByTag extends Inbox<Event> implements RocketMQListener<Event> {
        @Override
        public void onMessage(Event payload) {
            add(payload);
        }
    }

    /** Selects by header. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP + "-sql",
        selectorType = SelectorType.SQL92, selectorExpression = "step > 0")
    static class BySql extends Inbox<Event> implements RocketMQListener<Event> {
        @Override
        public void onMessage(Event payload) {
            add(payload);
        }
    }

    /** Takes everything, and keeps its own offsets. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP + "-all",
        messageModel = MessageModel.BROADCASTING)
    static class Broadcast extends Inbox<Event> implements RocketMQListener<Event> {
        @Override
        public void onMessage(Event payload) {
            add(payload);
        }
    }

    @Scenario(value = "spring-listeners", waits = true)
    static void eachGetsWhatItSelects(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        try (Application application =
                Application.start(fixture, topic, ByTag.class, BySql.class, Broadcast.class)) {
            List<Event> sent = new ArrayList<>();
            for (String tag : List.of("paid", "lost", "packed")) {
                Event event = Event.of("order-7", sent.size());
                application.template()
                    .convertAndSend(topic.name() + ":" + tag, event, Map.of("step", event.step));
                sent.add(event);
            }
            application.bean(ByTag.class).awaitExactly(List.of(sent.get(0), sent.get(2)));
            application.bean(BySql.class).awaitExactly(sent.subList(1, 3));
            application.bean(Broadcast.class).awaitExactly(sent);
        }
    }

    /** Locks its queues, and takes one message of each at a time. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP,
        consumeMode = ConsumeMode.ORDERLY)
    static class InOrder extends Inbox<Event> implements RocketMQListener<Event> {
        @Override
        public void onMessage(Event payload) {
            add(payload);
        }
    }

    @Scenario(value = "spring-ordered", waits = true)
    static void eachOrderKeepsItsSequence(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(4);
        try (Application application = Application.start(fixture, topic, InOrder.class)) {
            List<Event> sent = new ArrayList<>();
            for (int i = 0; i < 60; i++) {
                Event event = Event.of("order-" + i % 6, i / 6);
                topic.acknowledged(
                    application.template().syncSendOrderly(topic.name(), event, event.order));
                sent.add(event);
            }
            List<Event> received = application.bean(InOrder.class).awaitExactly(sent);
            Check.equal("events of each order", byOrder(sent), byOrder(received));
        }
    }

    private static Map<String, List<Event>> byOrder(List<Event> events) {
        return events.stream().collect(Collectors.groupingBy(event -> event.order));
    }
}
