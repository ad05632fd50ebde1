"""The parts of perf/failover."""
