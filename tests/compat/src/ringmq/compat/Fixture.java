package ringmq.compat;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/**
 * One scenario's names and clients. Every client has its own id and connections, as if it were a
 * separate application, and is shut down when the scenario ends.
 *
 * <p>Clients poll routes, send heartbeats and commit offsets far more often than by default. They
 * still rebalance unprompted only every 20 s, so that scenarios can tell whether the broker
 * prompted them.
 */
public final class Fixture implements AutoCloseable {
    public static final int REQUEST_TIMEOUT_MILLIS = 10_000;

    private static final int COMMIT_MILLIS = 200;
    private static final ScheduledExecutorService TIMER = Executors.newScheduledThreadPool(1);

    static {
        // By default a 5.x client puts off a rebalance until a second after its start or last one.
        System.setProperty("rocketmq.client.rebalance.minInterval", "100");
    }

    private final String namesrv;
    private final String prefix;
    private final Deque<Runnable> cleanups = new ArrayDeque<>();
    private int clientCount;
    private Admin admin;

    public Fixture(String namesrv, String scenario) {
        this.namesrv = namesrv;
        this.prefix = scenario + "-" + UUID.randomUUID().toString().substring(0, 8);
    }

    /** A topic or group name that no other scenario or run uses. */
    public String name(String role) {
        return prefix + "-" + role;
    }

    /** Creates the scenario's topic. */
    public Topic topic(int queueCount) throws Exception {
        String name = name("topic");
        admin().putTopic(name, queueCount);
        DefaultMQProducer producer = producer();
        producer.start();
        return new Topic(name, admin().awaitQueues(name, queueCount), producer, admin());
    }

    public Admin admin() throws MQClientException {
        if (admin == null) {
            admin = new Admin(this);
        }
        return admin;
    }

    /** A producer, not started. It never retries, so that no refusal goes unseen. */
    public DefaultMQProducer producer() {
        return producer(new DefaultMQProducer(name("producers")));
    }

    /** Sets up a producer of another kind like {@link #producer()}. */
    public <P extends DefaultMQProducer> P producer(P producer) {
        producer.setSendMsgTimeout(REQUEST_TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        adopt(producer, producer::shutdown);
        return producer;
    }

    /** A push consumer, not started, that reads from the beginning unless its group has offsets. */
    public Member member(String group) {
        return member(new DefaultMQPushConsumer(group));
    }

    /** Sets up a push consumer of another kind like {@link #member(String)}. */
    public Member member(DefaultMQPushConsumer consumer) {
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(4);
        consumer.setConsumeThreadMax(4);
        adopt(consumer, consumer::shutdown);
        Member member = new Member(consumer);
        // The client's own timer first fires 10 s after the start, whatever its interval.
        Future<?> commits = TIMER.scheduleWithFixedDelay(
            member::commitIfRunning, COMMIT_MILLIS, COMMIT_MILLIS, TimeUnit.MILLISECONDS);
        cleanups.push(() -> commits.cancel(false));
        return member;
    }

    /** Runs a class in another JVM, passing it the name server's address and then the arguments. */
    public ChildJvm spawn(Class<?> mainClass, String... args) throws IOException {
        String[] all = new String[args.length + 1];
        all[0] = namesrv;
        System.arraycopy(args, 0, all, 1, args.length);
        ChildJvm child = new ChildJvm(List.of(), mainClass, all);
        cleanups.push(child::close);
        return child;
    }

    /** Points a client of any kind at the cluster, and shuts it down with the scenario. */
    public void adopt(ClientConfig client, Runnable shutdown) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(name("client" + clientCount++));
        setIfPresent(client, "mqClientApiTimeout", REQUEST_TIMEOUT_MILLIS);
        client.setPollNameServerInterval(1000);
        // A client drops the heartbeat that follows a rebalance if another is under way, and its
        // pulls are then refused as too new until the next one.
        client.setHeartbeatBrokerInterval(1000);
        setIfPresent(client, "pullTimeDelayMillsWhenException", 200);
        cleanups.push(shutdown);
    }

    /** For the settings that the oldest client lacks. */
    private static void setIfPresent(ClientConfig client, String name, int value) {
        Properties setting = new Properties();
        setting.setProperty(name, String.valueOf(value));
        MixAll.properties2Object(setting, client);
    }

    @Override
    public void close() {
        cleanups.forEach(Runnable::run);
    }
}
