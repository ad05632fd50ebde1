package ringmq.load;

import java.util.List;

/**
 * Puts a cluster under load from Apache's Java clients, and keeps a {@link Ledger} of the messages.
 * Its {@link Commands} are:
 *
 * <pre>
 * report                               prints the ledger's totals, as a line of JSON
 * stop                                 ends the sends of chaos or soak; consumers go on
 *
 * chaos NAMESRV HISTORY [BROKER]...    starts {@link Chaos}, with its history in that file
 *
 * soak NAMESRV HISTORY GRPC_ENDPOINTS RETAINED_MILLIS LEVEL_MILLIS RUN_MILLIS
 *                                      starts {@link Soak}, with the archived topic's history
 * failover-begins                      from now on, failed requests are only counted
 * failover-ends GRACE_MILLIS           after that time, they are problems again
 * sweep LOG_START                      reports overdue messages as lost
 *
 * connect NAMESRV                      starts {@link Throughput}'s clients on a new topic
 * send PER_SECOND SECONDS              prints the seconds taken, once all is consumed
 * disconnect
 * </pre>
 */
public final class Driver {
    private final Ledger ledger = new Ledger();
    private final Workers senders = new Workers();
    private Soak soak;
    private Throughput throughput;

    public static void main(String[] args) throws Exception {
        Commands.serve(new Driver()::run);
    }

    private void run(String command, List<String> words) throws Exception {
        switch (command) {
            case "report" -> System.out.println(ledger.report());
            case "stop" -> stop();
            case "chaos" -> {
                ledger.keepHistory(words.get(1), Kind.CHAOS);
                new Chaos(clients(words)).start(senders, words.subList(2, words.size()));
            }
            case "soak" -> {
                ledger.keepHistory(words.get(1), Kind.ARCHIVED);
                soak = new Soak(clients(words), senders,
                    number(words, 3), number(words, 4), number(words, 5));
                soak.start(words.get(2));
            }
            case "failover-begins" -> ledger.tally.failovers.begin();
            case "failover-ends" -> ledger.tally.failovers.end(number(words, 0));
            case "sweep" -> soak.sweep(number(words, 0));
            case "connect" -> throughput = new Throughput(clients(words));
            case "send" -> System.out.println(throughput.send(number(words, 0), number(words, 1)));
            case "disconnect" -> throughput.disconnect();
            default -> throw new IllegalArgumentException("no command is named " + command);
        }
    }

    private void stop() throws InterruptedException {
        if (soak != null) {
            soak.others.stop();
        }
        senders.stop();
    }

    private Clients clients(List<String> words) {
        return new Clients(words.get(0), ledger);
    }

    private static long number(List<String> words, int index) {
        return Long.parseLong(words.get(index));
    }
}
