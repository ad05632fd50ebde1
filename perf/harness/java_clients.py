"""Both brokers under Apache's Java producer and push consumer, which perf/java/rocketmq drives."""

import json
import sys

from . import jvm, tables
from .servers import Rig, Run, Server, noting_stolen_share
from .tables import CPU, OURS, RATE, Column, Results

# Sends a second. The fixed rate is one that Apache's broker and clients sustain on two CPUs.
SCENARIOS = {"java-peak": 0, "java-fixed-2k": 2000}
LEAD_IN_SECONDS = 2
COLUMNS: list[Column] = [
    ("Messages/s", RATE, 1, ",.0f"),
    ("Broker's CPU µs/message", CPU, 1, ".1f"),
    ("Clients'", "client_cpu_us_per_message", 1, ".1f"),
    ("Ack p50 µs", "ack_us.p50", 1, ",.0f"),
    ("p99", "ack_us.p99", 1, ",.0f"),
    ("To consumer p50", "end_to_end_us.p50", 1, ",.0f"),
    ("p99", "end_to_end_us.p99", 1, ",.0f"),
    ("Errors", "errors", 1, ",.0f"),
    ("CPU stolen", "stolen_share", 1, ".0%"),
]


def load(clients: jvm.Jvm, server: Server, rate: int, lead_in: int, seconds: int) -> Run:
    run: Run = {"label": server.label}
    with noting_stolen_share(run):
        run |= json.loads(clients.ask(server.namesrv, server.pid, rate, lead_in, seconds)[-1])
    return run


def warm_up(clients: jvm.Jvm, server: Server, seconds: int) -> None:
    print(f"warming up the Java clients on {server.label}", file=sys.stderr)
    for rate in SCENARIOS.values():
        load(clients, server, rate, 1, 1 if rate else max(seconds - 3, 1))


def compare(rig: Rig, apache: Server, classpath: str, turns: int, warmup: int) -> str:
    """`apache` is warm already. The clients get `warmup` seconds on each broker."""
    results = Results()

    def measure(clients: jvm.Jvm, server: Server, turn: int) -> None:
        for scenario, rate in SCENARIOS.items():
            run = load(clients, server, rate, min(LEAD_IN_SECONDS, rig.seconds), rig.seconds)
            results.add(scenario, run)
            name = f"{scenario}.{server.label.replace(' ', '-')}.{turn}"
            (rig.output / f"{name}.json").write_text(json.dumps(run))
            print(f"{name}: {run[RATE]:,.0f}/s, p99 {run['ack_us']['p99']} µs", file=sys.stderr)

    with (
        rig.scratch() as home,
        jvm.running(classpath, f"-Duser.home={home}", "ringmq.perf.Load") as clients,
    ):
        with rig.ringmq(rig.generator, OURS) as ours:
            warm_up(clients, ours, warmup)
        warm_up(clients, apache, warmup)
        for turn in range(turns):
            measure(clients, apache, turn)
            with rig.paused(apache), rig.ringmq(rig.generator, OURS) as ours:
                measure(clients, ours, turn)
    title = "Under Apache's Java producer and push consumer, with bodies of 1 KiB:"
    return f"{title}\n\n{tables.medians(results, COLUMNS)}"
