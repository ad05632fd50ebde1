package ringmq.failover;

import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;

/** As Probe, with the gRPC client. The arguments are the endpoints and a topic. */
public final class GrpcProbe {
    private static final int PAUSE_MILLIS = 20;

    private GrpcProbe() {
    }

    public static void main(String[] args) throws Exception {
        String topic = args[1];
        ClientServiceProvider provider = ClientServiceProvider.loadService();
        ClientConfiguration configuration =
            ClientConfiguration.newBuilder().setEndpoints(args[0]).build();
        provider.newPushConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup(topic + "-plain")
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                tell("consumer", "ok", StandardCharsets.UTF_8.decode(message.getBody()));
                return ConsumeResult.SUCCESS;
            }).build();
        Producer producer = provider.newProducerBuilder().setClientConfiguration(configuration)
            .setTopics(topic).build();
        while (true) {
            String body = "send" + System.nanoTime();
            try {
                producer.send(provider.newMessageBuilder().setTopic(topic)
                    .setBody(body.getBytes(StandardCharsets.UTF_8)).build());
                tell("send", "ok", body);
            } catch (ClientException | RuntimeException e) {
                tell("send", "failed", e);
            }
            Thread.sleep(PAUSE_MILLIS);
        }
    }

    private static void tell(String who, String outcome, Object detail) {
        String line = System.currentTimeMillis() + " " + who + " " + outcome + " " + detail;
        System.out.println(line.replace('\n', ' '));
    }
}
