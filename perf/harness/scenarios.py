"""The loads that are compared, as flags of `ringmq bench`."""

# Unless a scenario says otherwise: unbatched sends to 16 queues, from 4 connections with 256 in
# flight each.
SCENARIOS: dict[str, str] = {
    "peak-128": "--size 128 --groups 0",
    "peak-1k": "--size 1KiB --groups 0",
    "fixed-10k": "--size 1KiB --groups 1 --rate 10000",
    "one-at-a-time": "--size 1KiB --groups 0 --connections 1 --in-flight 1",
    "peak-128-consumed": "--size 128 --groups 1",
    "peak-1k-consumed": "--size 1KiB --groups 1",
    "peak-128-10k-queues": "--size 128 --groups 0 --queues 10000",
    # These three share a broker, into which FILL has written the backlog.
    "replay": "--connections 0 --replay backlog",
    "before-replay": "--size 1KiB --groups 0 --rate 10000",
    "beside-replay": "--size 1KiB --groups 0 --rate 10000 --replay backlog --replay-rate 100MiB",
}

FILL = f"--size 1KiB --groups 0 --topic backlog --messages {4 << 20}"
ON_BACKLOG = ["replay", "before-replay", "beside-replay"]
ON_FRESH_STORE = [name for name in SCENARIOS if name not in ON_BACKLOG]
ON_APACHE = ["peak-128", "peak-1k", "fixed-10k", "one-at-a-time", "peak-1k-consumed", "replay"]
QUICK = ["peak-128", "peak-1k-consumed", "fixed-10k"]
