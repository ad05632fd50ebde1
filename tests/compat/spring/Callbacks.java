package ringmq.compat.scenarios.spring;

import static ringmq.compat.scenarios.spring.Application.message;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.messaging.Message;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Where the broker calls the template's producer back: transactions and replies. */
final class Callbacks {
    private Callbacks() {
    }

    /** Decides as a message's payload says: at once, or when the broker asks. */
    @RocketMQTransactionListener
    static class Transactor implements RocketMQLocalTransactionListener {
        private final Set<String> asked = ConcurrentHashMap.newKeySet();

        // The starter's interface has the raw types.
        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object arg) {
            return decision(text(message));
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            asked.add(text(message));
            return decision(text(message).replace(" when asked", ""));
        }

        private static String text(Message<?> message) {
            return new String((byte[]) message.getPayload(), StandardCharsets.UTF_8);
        }

        private static RocketMQLocalTransactionState decision(String text) {
            return switch (text) {
                case "commit" -> RocketMQLocalTransactionState.COMMIT;
                case "roll back" -> RocketMQLocalTransactionState.ROLLBACK;
                default -> RocketMQLocalTransactionState.UNKNOWN;
            };
        }
    }

    /** Takes what was committed. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP)
    static class Ledger extends Inbox<String> implements RocketMQListener<String> {
        @Override
        public void onMessage(String payload) {
            add(payload);
        }
    }

    @Scenario(value = "spring-transaction", waits = true)
    static void onlyCommitsArrive(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(1);
        try (Application application =
                Application.start(fixture, topic, Transactor.class, Ledger.class)) {
            for (String text
                    : List.of("roll back", "commit", "roll back when asked", "commit when asked")) {
                Check.equal("send status", SendStatus.SEND_OK, application.template()
                    .sendMessageInTransaction(topic.name(), message(text), null).getSendStatus());
            }
            application.bean(Ledger.class).awaitExactly(List.of("commit", "commit when asked"));
            Set<String> asked = application.bean(Transactor.class).asked;
            Check.eventually(() -> Check.that(asked.contains("roll back when asked"),
                "the broker asked only about " + asked));
            Check.equal("offset of the next message", 2L,
                application.template().syncSend(topic.name(), "next").getQueueOffset());
        }
    }

    /** Answers each request. */
    @RocketMQMessageListener(topic = Application.TOPIC, consumerGroup = Application.GROUP)
    static class Greeter implements RocketMQReplyListener<String, String>,
            RocketMQPushConsumerLifecycleListener {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            Inbox.prepare(consumer);
        }

        @Override
        public String onMessage(String name) {
            return "hello, " + name;
        }
    }

    /** The starter's blocking {@code sendAndReceive} fails inside the client, on any broker. */
    static class Reply implements RocketMQLocalRequestCallback<String> {
        private final CompletableFuture<String> outcome = new CompletableFuture<>();

        @Override
        public void onSuccess(String reply) {
            outcome.complete(reply);
        }

        @Override
        public void onException(Throwable failure) {
            outcome.completeExceptionally(failure);
        }
    }

    @Scenario(value = "spring-request-reply", waits = true)
    static void eachRequestGetsItsReply(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(2);
        try (Application application = Application.start(fixture, topic, Greeter.class)) {
            for (String name : List.of("Ada", "Grace", "Edsger")) {
                Reply reply = new Reply();
                application.template()
                    .sendAndReceive(topic.name(), name, reply, Check.PATIENCE.toMillis());
                Check.equal("reply", "hello, " + name, reply.outcome.get());
            }
        }
    }
}
