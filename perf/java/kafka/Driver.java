package ringmq.perf;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.internals.AppInfoParser;
import org.apache.kafka.tools.ProducerPerformance;
import ringmq.load.Commands;
import ringmq.load.Latencies;

/**
 * Runs Kafka's own clients against the server that is its argument. Its commands are:
 *
 * <pre>
 * version
 * create TOPIC PARTITIONS [SETTING=VALUE]...
 * produce COPIES [ARGUMENT]...                  ProducerPerformance, several at once
 * one-at-a-time TOPIC COUNT BYTES [SETTING=VALUE]...
 * count TOPIC PARTITIONS
 * delete TOPIC
 * </pre>
 */
public final class Driver {
    private final String server;
    private final Admin admin;

    private Driver(String server) {
        this.server = server;
        this.admin = Admin.create(Map.of("bootstrap.servers", server));
    }

    public static void main(String[] args) throws Exception {
        Commands.serve(new Driver(args[0])::run);
    }

    private void run(String command, List<String> words) throws Exception {
        switch (command) {
            case "version" -> System.out.println(AppInfoParser.getVersion());
            case "create" -> create(words.get(0), number(words, 1), settings(words, 2));
            case "produce" -> produce(number(words, 0), words.subList(1, words.size()));
            case "one-at-a-time" ->
                oneAtATime(words.get(0), number(words, 1), number(words, 2), settings(words, 3));
            case "count" -> System.out.println(count(words.get(0), number(words, 1)));
            case "delete" -> admin.deleteTopics(words).all().get();
            default -> throw new IllegalArgumentException("no command is named " + command);
        }
    }

    private static int number(List<String> words, int index) {
        return Integer.parseInt(words.get(index));
    }

    private static Map<String, String> settings(List<String> words, int first) {
        Map<String, String> settings = new HashMap<>();
        for (String word : words.subList(first, words.size())) {
            String[] pair = word.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        return settings;
    }

    private void create(String topic, int partitions, Map<String, String> settings)
            throws Exception {
        NewTopic wanted = new NewTopic(topic, partitions, (short) 1).configs(settings);
        admin.createTopics(List.of(wanted)).all().get();
    }

    private static void produce(int copies, List<String> arguments) throws Exception {
        Callable<Void> tool = () -> {
            ProducerPerformance.main(arguments.toArray(String[]::new));
            return null;
        };
        ExecutorService threads = Executors.newFixedThreadPool(copies);
        for (Future<Void> outcome : threads.invokeAll(Collections.nCopies(copies, tool))) {
            outcome.get();
        }
        threads.shutdown();
    }

    /** ProducerPerformance cannot wait for each answer, and counts in whole milliseconds. */
    private void oneAtATime(String topic, int count, int bytes, Map<String, String> settings)
            throws Exception {
        Map<String, Object> all = new HashMap<>(settings);
        all.put("bootstrap.servers", server);
        byte[] body = new byte[bytes];
        new Random().nextBytes(body);
        Latencies latencies = new Latencies();
        var serializer = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(all, serializer, serializer)) {
            producer.partitionsFor(topic);
            long start = System.nanoTime();
            for (int sent = 0; sent < count; sent++) {
                long before = System.nanoTime();
                producer.send(new ProducerRecord<>(topic, body)).get();
                latencies.addSince(before);
            }
            double rate = count * 1e9 / (System.nanoTime() - start);
            System.out.println("{\"messages\": " + count + ", \"messages_per_second\": " + rate
                + ", \"ack_us\": " + latencies.takeJson() + "}");
        }
    }

    private long count(String topic, int partitions) throws Exception {
        Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
        for (int partition = 0; partition < partitions; partition++) {
            ends.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        return admin.listOffsets(ends).all().get().values().stream()
            .mapToLong(end -> end.offset()).sum();
    }
}
