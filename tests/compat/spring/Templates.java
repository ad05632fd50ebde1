package ringmq.compat.scenarios.spring;

import static ringmq.compat.scenarios.spring.Application.message;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.messaging.support.MessageBuilder;
import ringmq.compat.BrokerSettings;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** The ways in which a {@link RocketMQTemplate} sends. */
final class Templates {
    private static final int TIMEOUT_MILLIS = 10_000;

    private Templates() {
    }

    @Scenario(value = "spring-template", waits = true)
    static void sends(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        try (Application application = Application.start(fixture, topic)) {
            RocketMQTemplate template = application.template();
            SendResult first = template.syncSend(topic.name() + ":paid",
                MessageBuilder.withPayload("sync")
                    .setHeader(RocketMQHeaders.KEYS, "order-7")
                    .setHeader("city", "Zürich")
                    .build());
            topic.acknowledged(first);
            topic.acknowledged(sendAsynchronously(template, topic, "async"));
            template.convertAndSend(topic.name(), List.of(1, 2));
            template.syncSend(topic.name(), List.of(message("batch-0"), message("batch-1")));
            template.sendOneWay(topic.name(), "one-way");

            List<MessageExt> stored = fixture.admin().read(topic.queue(0), 6);
            Check.equal("bodies",
                List.of("sync", "async", "[1,2]", "batch-0", "batch-1", "one-way"),
                Messages.bodies(stored));
            Check.equal("id", first.getMsgId(), stored.get(0).getMsgId());
            Check.equal("tag", "paid", stored.get(0).getTags());
            Check.equal("keys", "order-7", stored.get(0).getKeys());
            Check.equal("header", "Zürich", stored.get(0).getUserProperty("city"));
        }
    }

    /** Takes the delayed messages. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP)
    static class Reminders extends Inbox<String> implements RocketMQListener<String> {
        @Override
        public void onMessage(String payload) {
            add(payload);
        }
    }

    @Scenario(value = "spring-delayed", waits = true)
    static void delays(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        try (Application application = Application.start(fixture, topic, Reminders.class)) {
            RocketMQTemplate template = application.template();
            template.syncSend(topic.name(), message("level 2"), TIMEOUT_MILLIS, 2);
            template.syncSendDelayTimeSeconds(topic.name(), "an hour", 3600);
            long start = System.currentTimeMillis();
            template.syncSend(topic.name(), message("level 1"), TIMEOUT_MILLIS, 1);
            // Apache's timers fire up to a second early.
            long delay = BrokerSettings.delayMillis(1);
            template.syncSendDelayTimeMills(topic.name(), "a delay", delay + 1000);
            template.syncSendDeliverTimeMills(topic.name(), "a time", start + delay + 1000);

            application.bean(Reminders.class).awaitExactly(List.of("level 1", "a delay", "a time"));
            for (MessageExt message : fixture.admin().read(topic.queue(0), 3)) {
                long waited = message.getStoreTimestamp() - start;
                Check.that(waited >= delay, "delivered after only " + waited + " ms: " + message);
            }
        }
    }

    private static SendResult sendAsynchronously(
            RocketMQTemplate template, Topic topic, String payload) throws Exception {
        CompletableFuture<SendResult> outcome = new CompletableFuture<>();
        template.asyncSend(topic.name(), payload, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                outcome.completeExceptionally(failure);
            }
        });
        return outcome.get();
    }
}
