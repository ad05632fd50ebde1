package ringmq.compat.v5.moving;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import ringmq.compat.Fixture;

/**
 * The clients that run while scripts/move moves their topics. Its arguments are two name servers,
 * and each topic's producers and consumers use different ones. It answers each line of standard
 * input with one that starts with {@code ok} or {@code FAIL}.
 */
public final class Application {
    private Application() {
    }

    public static void main(String[] args) throws Exception {
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        Fixture first = new Fixture(args[0], "first");
        Fixture second = new Fixture(args[1], "second");
        Orders orders = new Orders(first, second);
        KeyedTopic keyed = new KeyedTopic(second, first);
        BufferedReader lines =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            try {
                System.out.println("ok    " + obey(line.split(" "), orders, keyed));
            } catch (Exception | AssertionError e) {
                e.printStackTrace();
                System.out.println("FAIL  " + line + ": " + e.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private static String obey(String[] words, Orders orders, KeyedTopic keyed) throws Exception {
        switch (words[0]) {
            case "start":
                orders.start();
                keyed.start();
                return "the clients are running";
            case "await-use":
                orders.awaitUse(words[1]);
                keyed.awaitUse(words[1]);
                return "messages of every kind go through " + words[1];
            case "fall-behind":
                return keyed.fallBehind() + " keyed messages wait for their consumer";
            case "await-pause":
                keyed.awaitPause();
                return "the keyed producer has seen that its topic is read-only";
            case "linger":
                orders.linger(words[1]);
                return "delays, a retry and a transaction are pending on " + words[1];
            case "check-done":
                return "all " + orders.checkDone(words[1]) + " messages that " + words[1]
                    + " took were consumed by the time that it was called safe";
            case "finish":
                return orders.finish() + "; " + keyed.finish();
            default:
                throw new IllegalArgumentException("no such command");
        }
    }
}
