package ringmq.compat.scenarios.grpc;

import static ringmq.compat.scenarios.grpc.Application.receive;
import static ringmq.compat.scenarios.grpc.Application.text;
import static ringmq.compat.scenarios.grpc.Application.texts;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Scenario;

/** Simple and push consumers: filters, retries, order and dead letters. */
final class Consuming {
    private Consuming() {
    }

    @Scenario("grpc-java-simple")
    static void simple(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            SendReceipt receipt = app.producer().send(app.message("paid").setTag("order")
                .setKeys("a", "b").addProperty("city", "Zürich 杭州").build());
            SimpleConsumer consumer = app.simple();
            MessageView first = receive(consumer, 1).get(0);
            Check.equal("id", receipt.getMessageId().toString(), first.getMessageId().toString());
            Check.equal("body", "paid", text(first));
            Check.equal("tag", Optional.of("order"), first.getTag());
            Check.sameItems("keys", List.of("a", "b"), first.getKeys());
            Check.equal("properties", Map.of("city", "Zürich 杭州"), first.getProperties());
            Check.equal("attempt", 1, first.getDeliveryAttempt());

            consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));
            MessageView second = receive(consumer, 1).get(0);
            Check.equal("attempt", 2, second.getDeliveryAttempt());
            consumer.changeInvisibleDuration(second, Duration.ofSeconds(3));
            consumer.ack(second);
            Check.equal("after the ack", List.of(), consumer.receive(1, Application.HIDDEN));
        }
    }

    @Scenario("grpc-java-filters")
    static void filters(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            Producer producer = app.producer();
            // The first two tags have one hash.
            for (String tag : List.of("Aa", "BB", "c", "d")) {
                producer.send(app.message(tag).setTag(tag).addProperty("size", "" + tag.length())
                    .build());
            }
            SimpleConsumer byTag =
                app.simple(app.group, app.topic, new FilterExpression("BB || d"));
            Check.sameItems("by tag", List.of("BB", "d"), texts(receive(byTag, 2)));
            SimpleConsumer bySql = app.simple(fixture.name("sql"), app.topic,
                new FilterExpression("size < 2", FilterExpressionType.SQL92));
            Check.sameItems("by SQL92", List.of("c", "d"), texts(receive(bySql, 2)));
        }
    }

    @Scenario(value = "grpc-java-push", waits = true)
    static void push(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            Producer producer = app.producer();
            for (String body : List.of("fine", "flaky", "poison")) {
                producer.send(app.message(body).build());
            }
            List<String> seen = new CopyOnWriteArrayList<>();
            app.push(message -> {
                String delivery = text(message) + " " + message.getDeliveryAttempt();
                seen.add(delivery);
                return Set.of("fine 1", "flaky 2").contains(delivery)
                    ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
            });
            Check.equal("dead letters", List.of("poison"), texts(app.deadLetters(1)));
            Check.eventually(() -> Check.sameItems("deliveries",
                List.of("fine 1", "flaky 1", "flaky 2", "poison 1", "poison 2"), seen));
        }
    }

    @Scenario(value = "grpc-java-fifo", waits = true)
    static void fifo(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "fifo")) {
            Producer producer = app.producer();
            for (int i = 0; i < 30; i++) {
                producer.send(app.message("" + i).setMessageGroup("user-" + i % 3).build());
            }
            List<Integer> done = new CopyOnWriteArrayList<>();
            for (int member = 0; member < 2; member++) {
                app.push(message -> {
                    int number = Integer.parseInt(text(message));
                    if (number == 7 || number == 12 && message.getDeliveryAttempt() == 1) {
                        return ConsumeResult.FAILURE;
                    }
                    done.add(number);
                    return ConsumeResult.SUCCESS;
                });
            }
            Check.eventually(() -> Check.equal("messages done", 29, done.size()));
            for (int user : List.of(0, 1, 2)) {
                Check.equal("order",
                    IntStream.range(0, 30).filter(i -> i % 3 == user && i != 7).boxed().toList(),
                    done.stream().filter(i -> i % 3 == user).toList());
            }
            Check.equal("dead letters", List.of("7"), texts(app.deadLetters(1)));
        }
    }

    /** The listener takes longer than the time for which RingMQ hides a message at once. */
    @Scenario(value = "grpc-java-renewal", waits = true)
    static void renewal(Fixture fixture) throws Exception {
        try (Application app = new Application(fixture, "normal")) {
            app.producer().send(app.message("slow").build());
            List<String> events = new CopyOnWriteArrayList<>();
            app.push(message -> {
                events.add("begun");
                try {
                    Thread.sleep(33_000);
                } catch (InterruptedException e) {
                    return ConsumeResult.FAILURE;
                }
                events.add("done");
                return ConsumeResult.SUCCESS;
            });
            Check.within(Duration.ofSeconds(70),
                () -> Check.that(events.contains("done"), "the listener has not finished"));
            Check.equal("events", List.of("begun", "done"), events);
        }
    }
}
