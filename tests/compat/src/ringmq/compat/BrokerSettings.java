package ringmq.compat;

import java.util.List;

/** What {@code scripts/compat} sets on either broker, so that no scenario waits for long. */
public final class BrokerSettings {
    /** After so many checks, 2 s apart, the broker gives up on a transaction. */
    public static final int TRANSACTION_CHECKS = 3;

    /** Retries start at level 3. Level 2 outlasts the suite, so that a slip by one shows. */
    private static final List<Integer> LEVEL_SECONDS = List.of(2, 3600, 1, 2, 3);

    private BrokerSettings() {
    }

    /** A level beyond the last counts as the last. */
    public static long delayMillis(int level) {
        return 1000L * LEVEL_SECONDS.get(Math.min(level, LEVEL_SECONDS.size()) - 1);
    }
}
