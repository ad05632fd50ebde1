package ringmq.soak;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/**
 * The clients of scripts/soak, and their checker. {@link Site} has the properties that it needs.
 * Each line of standard input is answered with a report. The line is "stop", which ends the
 * sends, or the offset at which the log now starts.
 */
public final class Load {
    private Load() {
    }

    public static void main(String[] args) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler(Load::halt);
        // A retry topic that has just got its route would otherwise be taken up only after 20 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "2000");
        System.setProperty("rocketmq.client.rebalance.minInterval", "100");
        Site site = new Site();
        DefaultMQProducer producer = site.start(new DefaultMQProducer("producers"), "producers");
        new Plain(site, producer).start();
        new Keyed(site, producer).start();
        new Delayed(site, producer).start();
        new Transactions(site).start();
        new Retries(site, producer).start();
        new PassingTopics(site, producer).start();

        BufferedReader input =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            if (line.equals("stop")) {
                site.others.stop();
                site.senders.stop();
            } else {
                site.logStart = Long.parseLong(line);
            }
            site.tally.report(site.ledger.sweep());
        }
        Runtime.getRuntime().halt(0);
    }

    static void halt(Thread thread, Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
