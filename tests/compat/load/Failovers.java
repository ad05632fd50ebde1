package ringmq.load;

/** The latest failover that the script has announced. Requests may fail only near a failover. */
final class Failovers {
    private volatile long beganMillis = Long.MIN_VALUE;
    private volatile long endsMillis = Long.MIN_VALUE;

    void begin() {
        endsMillis = Long.MAX_VALUE;
        beganMillis = Ledger.steadyMillis();
    }

    /** The cluster is whole again, and the clients have this long to find that out. */
    void end(long graceMillis) {
        endsMillis = Ledger.steadyMillis() + graceMillis;
    }

    boolean beganWithin(long millis) {
        return Ledger.steadyMillis() - millis < beganMillis;
    }

    /** Whether work that began at this time, and has lasted until now, has met a failover. */
    boolean overlap(long sinceNanos) {
        return sinceNanos / 1_000_000 < endsMillis;
    }
}
