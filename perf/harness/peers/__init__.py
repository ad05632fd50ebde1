"""The brokers that perf/peers compares, each under its own client."""
