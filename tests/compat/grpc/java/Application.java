package ringmq.compat.scenarios.grpc;

import java.io.Closeable;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import ringmq.compat.Check;
import ringmq.compat.Fixture;

/** One scenario's topic, group and gRPC clients. The clients use TLS, which is their default. */
final class Application implements AutoCloseable {
    static final Duration HIDDEN = Duration.ofMinutes(1);

    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final ClientConfiguration CONFIGURATION = ClientConfiguration.newBuilder()
        .setEndpoints(System.getProperty("grpc.endpoint"))
        .setRequestTimeout(Duration.ofMillis(Fixture.REQUEST_TIMEOUT_MILLIS))
        .build();

    final String topic;
    final String group;
    private final List<Closeable> clients = new ArrayList<>();

    /** Creates nothing. */
    Application(Fixture fixture) {
        topic = fixture.name("topic");
        group = fixture.name("group");
    }

    /** Creates a topic of this type, and a group that tries a message twice, a second apart. */
    Application(Fixture fixture, String type) throws Exception {
        this(fixture);
        ringmq("topic", "create", topic, "--type", type);
        ringmq("group", "create", group, "--fifo=" + type.equals("fifo"),
            "--attempts", "2", "--backoff", "1s");
    }

    /** Runs a command against the suite's cluster, and returns what it prints. */
    static String ringmq(String... words) throws Exception {
        List<String> command = new ArrayList<>(List.of(System.getProperty("ringmq.cli")));
        command.addAll(List.of(words));
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        Check.that(process.waitFor() == 0, command + " printed " + output);
        return output;
    }

    static byte[] bytes(MessageView message) {
        byte[] body = new byte[message.getBody().remaining()];
        message.getBody().get(body);
        return body;
    }

    static String text(MessageView message) {
        return new String(bytes(message), StandardCharsets.UTF_8);
    }

    static List<String> texts(Collection<MessageView> messages) {
        return messages.stream().map(Application::text).toList();
    }

    /** Receives until it has so many messages, and acknowledges none. */
    static List<MessageView> receive(SimpleConsumer consumer, int count) throws Exception {
        List<MessageView> messages = new ArrayList<>();
        Check.eventually(() -> {
            messages.addAll(consumer.receive(32, HIDDEN));
            Check.equal("messages received", count, messages.size());
        });
        return messages;
    }

    MessageBuilder message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic)
            .setBody(body.getBytes(StandardCharsets.UTF_8));
    }

    Producer producer() throws ClientException {
        return producer(message -> TransactionResolution.UNKNOWN);
    }

    Producer producer(TransactionChecker checker) throws ClientException {
        return adopt(PROVIDER.newProducerBuilder().setClientConfiguration(CONFIGURATION)
            .setTopics(topic).setTransactionChecker(checker).build());
    }

    SimpleConsumer simple() throws ClientException {
        return simple(group, topic, FilterExpression.SUB_ALL);
    }

    SimpleConsumer simple(String as, String from, FilterExpression filter) throws ClientException {
        return adopt(PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(as).setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of(from, filter)).build());
    }

    PushConsumer push(MessageListener listener) throws ClientException {
        return adopt(PROVIDER.newPushConsumerBuilder().setClientConfiguration(CONFIGURATION)
            .setConsumerGroup(group).setConsumptionThreadCount(4).setMessageListener(listener)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).build());
    }

    /** The group's dead letters, as another group reads them. */
    List<MessageView> deadLetters(int count) throws Exception {
        String letters = "%DLQ%" + group;
        Check.eventually(() -> ringmq("topic", "describe", letters));
        ringmq("group", "create", group + "-undertakers");
        return receive(simple(group + "-undertakers", letters, FilterExpression.SUB_ALL), count);
    }

    private <C extends Closeable> C adopt(C client) {
        clients.add(client);
        return client;
    }

    /** A push consumer waits for its open receive to end, which the scenario need not. */
    @Override
    public void close() {
        for (Closeable client : clients) {
            new Thread(() -> {
                try {
                    client.close();
                } catch (IOException e) {
                    e.printStackTrace();
                }
            }).start();
        }
    }
}
