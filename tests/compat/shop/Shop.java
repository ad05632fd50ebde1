package ringmq.shop;

import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import ringmq.load.Commands;

/**
 * Apache's clients as a shop runs them, with the troubles that its console must explain.
 *
 * <pre>
 * send TOPIC TAG KEY BODY        sends with a trace, and prints the message's id
 * undecided TOPIC KEY BODY       begins a transaction, and never decides it
 * stream TOPIC RATE              sends so many orders a second from now on
 * join GROUP NAME TOPIC TAGS HABIT
 * mend NAME                      the member consumes every message from now on
 * consumed NAME KEY              prints how often the member has consumed that key
 * </pre>
 */
public final class Shop implements TransactionListener {
    private static final List<String> TAGS = List.of("placed", "placed", "paid", "shipped");
    private static final List<String> REGIONS = List.of("eu", "us", "apac");

    private final DefaultMQProducer traced = new DefaultMQProducer("checkout", true, null);
    private final TransactionMQProducer plain = new TransactionMQProducer("storefront");
    private final Map<String, Member> members = new HashMap<>();
    private final Random random = new Random(1);
    private int orders = 100_000;

    private Shop() throws Exception {
        traced.setInstanceName("checkout-1");
        traced.start();
        plain.setInstanceName("storefront-1");
        plain.setTransactionListener(this);
        plain.setHeartbeatBrokerInterval(1000);
        plain.start();
    }

    public static void main(String[] arguments) throws Exception {
        Commands.serve(new Shop()::run);
    }

    private void run(String command, List<String> words) throws Exception {
        String first = words.get(0);
        switch (command) {
            case "send" -> {
                Message message = message(first, words.get(1), words.get(2), words.get(3));
                System.out.println(traced.send(message).getMsgId());
            }
            case "undecided" -> plain.sendMessageInTransaction(
                    message(first, "", words.get(1), words.get(2)), null);
            case "stream" -> {
                long micros = 1_000_000 / Integer.parseInt(words.get(1));
                Executors.newSingleThreadScheduledExecutor()
                        .scheduleAtFixedRate(() -> order(first), 0, micros, TimeUnit.MICROSECONDS);
            }
            case "join" -> {
                String name = words.get(1);
                var habit = Member.Habit.valueOf(words.get(4));
                members.put(name, new Member(first, name, words.get(2), words.get(3), habit));
            }
            case "mend" -> members.get(first).mend();
            case "consumed" -> System.out.println(members.get(first).consumed(words.get(1)));
            default -> throw new IllegalArgumentException("no such command: " + command);
        }
    }

    private static Message message(String topic, String tag, String key, String body) {
        return new Message(topic, tag, key, body.getBytes(StandardCharsets.UTF_8));
    }

    private void order(String topic) {
        int total = 5 + random.nextInt(400);
        String region = REGIONS.get(random.nextInt(REGIONS.size()));
        String body = "{\"order\":%d,\"region\":\"%s\",\"total\":%d}"
                .formatted(++orders, region, total);
        String tag = TAGS.get(random.nextInt(TAGS.size()));
        Message message = message(topic, tag, "order-" + orders, body);
        message.putUserProperty("region", region);
        message.putUserProperty("total", Integer.toString(total));
        try {
            plain.send(message);
        } catch (Exception e) {
            // The script kills brokers, and the stream goes on.
            System.err.println("an order was not sent: " + e);
        }
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.UNKNOW;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return LocalTransactionState.UNKNOW;
    }
}
