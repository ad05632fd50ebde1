package ringmq.compat.scenarios.grpc;

import static ringmq.compat.scenarios.grpc.Application.receive;
import static ringmq.compat.scenarios.grpc.Application.ringmq;
import static ringmq.compat.scenarios.grpc.Application.text;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.remoting.protocol.body.ConsumerConnection;
import org.apache.rocketmq.remoting.protocol.heartbeat.ConsumeType;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;

/** gRPC clients beside Remoting's clients and tools. */
final class Crossing {
    private Crossing() {
    }

    @Scenario("grpc-java-from-remoting")
    static void fromRemoting(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            DefaultMQProducer producer = fixture.producer();
            producer.start();
            String body = "order 17 is paid; ".repeat(600);
            for (CompressionType codec : CompressionType.values()) {
                producer.setCompressType(codec);
                Message message = Messages.text(app.topic, body);
                message.setTags("order");
                message.setKeys(List.of("a", "b"));
                message.putUserProperty("city", "Zürich");
                producer.send(message);
            }
            for (MessageView message : receive(app.simple(), CompressionType.values().length)) {
                Check.that(body.equals(text(message)), "a body differs");
                Check.equal("tag", Optional.of("order"), message.getTag());
                Check.sameItems("keys", List.of("a", "b"), message.getKeys());
                Check.equal("properties", Map.of("city", "Zürich"), message.getProperties());
            }
        }
    }

    @Scenario("grpc-java-to-remoting")
    static void toRemoting(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            String body = "x".repeat(4 << 20);
            SendReceipt receipt = app.producer().send(app.message(body).setTag("order")
                .setKeys("a", "b").addProperty("city", "Zürich").build());
            Check.eventually(() -> Check.equal("found", 1, fixture.admin().scan(app.topic).size()));
            MessageExt message = fixture.admin().scan(app.topic).get(0);
            Check.that(Messages.bodies(List.of(message)).contains(body), "the body differs");
            Check.equal("id", receipt.getMessageId().toString(), message.getMsgId());
            Check.equal("the rest", List.of("order", "a b", "Zürich"),
                List.of(message.getTags(), message.getKeys(), message.getUserProperty("city")));
            Check.that(body.equals(text(receive(app.simple(), 1).get(0))), "gRPC's body differs");
        }
    }

    /** These are the requests of mqadmin's consumerConnection, consumerStatus and queryMsgById. */
    @Scenario("grpc-java-tools")
    static void tools(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            List<String> seen = new CopyOnWriteArrayList<>();
            app.producer().send(app.message("again").build());
            app.push(message -> {
                seen.add(text(message));
                return ConsumeResult.SUCCESS;
            });
            Check.eventually(() -> Check.equal("deliveries", 1, seen.size()));
            MQClientAPIImpl api = fixture.admin().api();
            String broker = fixture.admin().masterOf(app.topic);
            int limit = Fixture.REQUEST_TIMEOUT_MILLIS;
            ConsumerConnection members = api.getConsumerConnectionList(broker, app.group, limit);
            Check.equal("type", ConsumeType.CONSUME_PASSIVELY, members.getConsumeType());
            Check.equal("topics", Set.of(app.topic), members.getSubscriptionTable().keySet());
            Check.equal("producers", 1,
                api.getProducerConnectionList(broker, app.topic, limit).getConnectionSet().size());

            String id = members.getConnectionSet().iterator().next().getClientId();
            String stacks = api.getConsumerRunningInfo(broker, app.group, id, true, limit)
                .getJstack();
            Check.that(stacks.contains("Crossing.tools"), "the stacks lack this thread");
            String message = ((MessageClientExt) fixture.admin().scan(app.topic).get(0))
                .getOffsetMsgId();
            Check.equal("result", CMResult.CR_SUCCESS,
                api.consumeMessageDirectly(broker, app.group, id, app.topic, message, limit)
                    .getConsumeResult());
            Check.equal("deliveries", List.of("again", "again"), seen);
            String described = ringmq("group", "describe", app.group);
            Check.that(described.contains(id) && described.contains("gRPC"), described);
        }
    }
}
