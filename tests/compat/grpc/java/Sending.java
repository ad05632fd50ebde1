package ringmq.compat.scenarios.grpc;

import static ringmq.compat.scenarios.grpc.Application.receive;
import static ringmq.compat.scenarios.grpc.Application.text;
import static ringmq.compat.scenarios.grpc.Application.texts;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Scenario;

/** Delays, transactions, and the types of topics. */
final class Sending {
    private Sending() {
    }

    @Scenario(value = "grpc-java-delay", waits = true)
    static void delay(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "delay")) {
            SimpleConsumer consumer = app.simple();
            Producer producer = app.producer();
            // Apache's timers go by whole seconds.
            long due = System.currentTimeMillis() / 1000 * 1000 + 4000;
            producer.send(app.message("later").setDeliveryTimestamp(due).build());
            MessageView message = receive(consumer, 1).get(0);
            Check.that(System.currentTimeMillis() >= due - 1000, "the message came early");
            Check.equal("delivery time", Optional.of(due), message.getDeliveryTimestamp());
            Check.fails("a plain message", Exception.class,
                () -> producer.send(app.message("now").build()));
        }
    }

    @Scenario(value = "grpc-java-transactions", waits = true)
    static void transactions(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "transaction")) {
            SimpleConsumer consumer = app.simple();
            Producer producer = app.producer(message -> text(message).endsWith("commit")
                ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK);
            for (String body : List.of("rollback", "late rollback", "late commit", "commit")) {
                Transaction transaction = producer.beginTransaction();
                producer.send(app.message(body).build(), transaction);
                if (body.equals("commit")) {
                    transaction.commit();
                } else if (body.equals("rollback")) {
                    transaction.rollback();
                }
            }
            Check.sameItems("bodies", List.of("commit", "late commit"),
                texts(receive(consumer, 2)));
        }
    }

    /** Nothing is created beforehand, and the consumer starts first. */
    @Scenario("grpc-java-newcomer")
    static void newcomer(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture)) {
            SimpleConsumer consumer = app.simple();
            Producer producer = app.producer();
            producer.send(app.message("fifo").setMessageGroup("a").build());
            producer.send(app.message("delay")
                .setDeliveryTimestamp(System.currentTimeMillis() + 500).build());
            Transaction transaction = producer.beginTransaction();
            producer.send(app.message("transaction").build(), transaction);
            transaction.commit();
            Check.sameItems("bodies", List.of("fifo", "delay", "transaction"),
                texts(receive(consumer, 3)));
        }
    }
}
