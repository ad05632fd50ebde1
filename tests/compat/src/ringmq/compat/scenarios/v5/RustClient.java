package ringmq.compat.scenarios.v5;

import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** The Rust client beside Java's. It runs as tests/compat/rust/peer.rs. */
final class RustClient {
    /** Among their hashes are negative ones, and the lowest. The last two are not ASCII. */
    private static final List<String> KEYS =
        List.of("a", "b", "c", "d", "e", "payment", "polygenelubricants", "订单", "😀");
    private static final int QUEUES = 5;

    private RustClient() {
    }

    @Scenario("rust-beside-java")
    static void shareGroupAndKeys(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(QUEUES);
        String group = fixture.name("group");
        Member java = fixture.member(group).start(topic);
        Check.eventually(() -> Check.equal("queues alone", QUEUES, java.queueIds(topic).size()));
        Process rust = new ProcessBuilder(
            System.getenv("RUST_PEER"), topic.producer().getNamesrvAddr(), topic.name(), group)
            .redirectErrorStream(true).start();
        List<String> printed = new CopyOnWriteArrayList<>();
        new Thread(() -> rust.inputReader(StandardCharsets.UTF_8).lines().forEach(printed::add))
            .start();
        try (Writer input = rust.outputWriter(StandardCharsets.UTF_8)) {
            shareGroup(topic, group, java, printed);
            for (String key : KEYS) {
                input.write(key + "\n");
            }
        }
        Check.equal("exit status of Rust, which printed " + printed, 0, rust.waitFor());

        for (String key : KEYS) {
            int id = new SelectMessageQueueByHash().select(topic.queues(), null, key).getQueueId();
            Check.eventually(() -> Check.that(printed.contains("sent " + key + " to " + id),
                "Java picks queue " + id + " for " + key + ", and Rust printed " + printed));
            Check.eventually(() -> Check.that(java.bodies().contains(key.repeat(100))
                || id > 2 && printed.contains("received " + key.repeat(100)), key + " is lost"));
        }
        Check.eventually(() -> Check.equal("queues at last", QUEUES, java.queueIds(topic).size()));
    }

    /** Java's id starts with an address, and so comes first. */
    private static void shareGroup(Topic topic, String group, Member java, List<String> printed)
            throws Exception {
        Set<Integer> share = Set.of(0, 1, 2);
        Check.eventually(() -> Check.equal("queues of Java", share, java.queueIds(topic)));
        List<String> forJava = new ArrayList<>();
        List<String> forRust = new ArrayList<>();
        for (String body : topic.sendToEachQueue("shared", 10)) {
            if (share.contains(Topic.queueIdOf(body))) {
                forJava.add(body);
            } else {
                forRust.add("received " + body);
            }
        }
        topic.awaitCommitted(group);
        Check.sameItems("received by Java", forJava, java.bodies());
        Check.eventually(() -> Check.sameItems("printed by Rust", forRust, printed));
    }
}
