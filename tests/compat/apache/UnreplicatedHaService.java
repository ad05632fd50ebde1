package ringmq.apache;

import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Keeps Apache's broker on loopback. Its replication service listens on every address whatever
 * the configuration says, so this one, which a lone master never needs, is not started at all.
 */
public final class UnreplicatedHaService extends DefaultHAService {
    @Override
    public void start() {
    }
}
