"""gRPC clients: beside Apache's proxy in local mode."""

import subprocess
import time

from . import tables
from .servers import Broker, Rig
from .tables import CPU, OURS, RATE, Results, at_least, markdown

LISTENER = "--grpc-listen 127.0.0.1:0"
GRPC = "--protocol grpc"
SCENARIOS = {
    "grpc-send-128": f"{GRPC} --size 128 --groups 0",
    "grpc-send-1k": f"{GRPC} --size 1KiB --groups 0",
    # Nothing is sent meanwhile, so all of the broker's CPU time is that of receives and acks.
    "grpc-backlog": f"{GRPC} --connections 0 --replay received",
    "grpc-5k": f"{GRPC} --size 1KiB --groups 1 --rate 5000",
}
BACKLOG = "--size 128 --groups 0 --topic received --messages 4000000"


def measure(rig: Rig, server: Broker, results: Results, turn: int) -> None:
    for name, flags in SCENARIOS.items():
        run = rig.measure(server, name, turn, flags)
        if run["replay"]:
            run[RATE] = run["replay"]["messages"] / run["seconds"]
        results.add(name, run)


def compare(rig: Rig, turns: int, warmup: int) -> str:
    """It must run in a network namespace, because the proxy listens on every interface."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = Results()
    with rig.scratch() as directory, rig.apache_in(directory, "async", "proxy") as apache:
        # The proxy reports its start even if its broker has not registered yet.
        rig.await_route(apache)
        rig.load(apache, BACKLOG)
        deadline = time.monotonic() + warmup
        while time.monotonic() < deadline:
            for flags in SCENARIOS.values():
                rig.load(apache, f"{flags} --warmup 0s --duration 5s")
        for turn in range(turns):
            measure(rig, apache, results, turn)
            with rig.paused(apache), rig.ringmq(rig.generator, OURS, LISTENER) as server:
                rig.load(server, BACKLOG)
                measure(rig, server, results, turn)
    return f"{goals(results, apache.label)}\n{tables.medians(results)}"


def goals(results: Results, apache: str) -> str:
    rows = []
    for scenario, words in [
        ("grpc-send-128", "Unbatched sends of 128 B"),
        ("grpc-send-1k", "Unbatched sends of 1 KiB"),
        ("grpc-backlog", "Received and acknowledged one by one"),
    ]:
        rate = results.ratio(scenario, RATE, OURS, apache)
        cpu = results.ratio(scenario, CPU, apache, OURS)
        rows += [at_least(f"{words}: times Apache's rate", rate, 5)]
        rows += [at_least("… times less CPU a message", cpu, 8)]
    for path, words in [("ack_us.p99", "ack"), ("end_to_end_us.p99", "consumer")]:
        lower = results.ratio("grpc-5k", path, apache, OURS)
        rows += [at_least(f"5,000/s: times lower p99 to the {words}", lower, 3)]
    return markdown(["gRPC on RingMQ with `--flush sync`", "Measured", "Goal", ""], rows)
