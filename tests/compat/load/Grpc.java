package ringmq.load;

import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Apache's gRPC client: a producer, a push consumer and a simple consumer. */
final class Grpc {
    private static final String PUSHED = Kind.GRPC_PUSHED.topic;
    private static final String RECEIVED = Kind.GRPC_RECEIVED.topic;
    private static final int PER_SECOND_OF_EACH = 20;
    private static final int MESSAGES_PER_RECEIVE = 32;
    private static final Duration WAIT = Duration.ofSeconds(5);
    private static final Duration INVISIBLE = Duration.ofMillis(Soak.INVISIBLE_MILLIS);

    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    private final Soak soak;
    private final ClientConfiguration configuration;

    Grpc(Soak soak, String endpoints) {
        this.soak = soak;
        configuration = ClientConfiguration.newBuilder().setEndpoints(endpoints)
            .setRequestTimeout(Duration.ofMillis(Soak.TIMEOUT_MILLIS)).build();
    }

    void start() throws ClientException {
        provider.newPushConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup(PUSHED).setConsumptionThreadCount(Soak.CONSUMER_THREADS)
            .setSubscriptionExpressions(Map.of(PUSHED, FilterExpression.SUB_ALL))
            .setMessageListener(this::accept).build();
        SimpleConsumer simple = provider.newSimpleConsumerBuilder()
            .setClientConfiguration(configuration).setConsumerGroup(RECEIVED).setAwaitDuration(WAIT)
            .setSubscriptionExpressions(Map.of(RECEIVED, FilterExpression.SUB_ALL)).build();
        // Nothing stops these workers, since a consumer outlasts the sends.
        new Workers().repeat(() -> soak.insist("a gRPC receive", () -> receive(simple)));
        Producer producer = provider.newProducerBuilder().setClientConfiguration(configuration)
            .setTopics(PUSHED, RECEIVED).setMaxAttempts(1).build();
        soak.pace(PER_SECOND_OF_EACH, () -> nanos -> send(producer, Kind.GRPC_PUSHED, nanos));
        soak.pace(PER_SECOND_OF_EACH, () -> nanos -> send(producer, Kind.GRPC_RECEIVED, nanos));
    }

    private void send(Producer producer, Kind kind, long scheduledNanos) {
        Ledger.Entry entry = soak.ledger.open(kind, scheduledNanos);
        try {
            producer.send(provider.newMessageBuilder().setTopic(kind.topic)
                .setBody(entry.label.body()).build());
            soak.ledger.acknowledge(entry);
        } catch (ClientException | RuntimeException e) {
            soak.ledger.fail(entry, e);
        }
    }

    private void receive(SimpleConsumer consumer) throws ClientException {
        for (MessageView message : consumer.receive(MESSAGES_PER_RECEIVE, INVISIBLE)) {
            accept(message);
            consumer.ack(message);
        }
    }

    private ConsumeResult accept(MessageView message) {
        try {
            byte[] body = new byte[message.getBody().remaining()];
            message.getBody().get(body);
            soak.accept(message.getTopic(), Label.of(body));
        } catch (RuntimeException e) {
            soak.tally.problem("a delivery is damaged", e + " in " + message.getMessageId());
        }
        return ConsumeResult.SUCCESS;
    }
}
