package ringmq.compat.scenarios.grpc;

import static ringmq.compat.scenarios.grpc.Application.receive;
import static ringmq.compat.scenarios.grpc.Application.texts;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Scenario;

/** What only the current client can do. */
final class Recent {
    private Recent() {
    }

    @Scenario(value = "grpc-java-recall", waits = true)
    static void recall(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "delay")) {
            SimpleConsumer consumer = app.simple();
            Producer producer = app.producer();
            long due = System.currentTimeMillis() + 8000;
            SendReceipt sent = producer.send(app.message("no").setDeliveryTimestamp(due).build());
            Check.equal("id", sent.getMessageId(),
                producer.recallMessage(app.topic, sent.getRecallHandle()).getMessageId());
            producer.send(app.message("yes").setDeliveryTimestamp(due + 1000).build());
            Check.equal("bodies", List.of("yes"), texts(receive(consumer, 1)));
        }
    }

    @Scenario("grpc-java-priority")
    static void priority(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "priority")) {
            Producer producer = app.producer();
            for (int priority : List.of(1, 3, 0, 2)) {
                producer.send(app.message("job").setPriority(priority).build());
            }
            SimpleConsumer consumer = app.simple();
            List<Integer> order = new ArrayList<>();
            Check.eventually(() -> {
                consumer.receive(1, Application.HIDDEN)
                    .forEach(message -> order.add(message.getPriority().orElseThrow()));
                Check.equal("priorities", List.of(3, 2, 1, 0), order);
            });
        }
    }
}
