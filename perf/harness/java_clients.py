"""Both brokers under Apache's Java producer and push consumer, from the load driver."""

import json
import sys

from lib.java import FAILED_SEND, Driver

from . import tables
from .servers import CLIENTS_JVM, Broker, Rig, Run, cpu_seconds, noting_stolen_share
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


def send(clients: Driver, server: Broker, rate: int, seconds: int) -> Run:
    """CPU time counts until all is consumed, so that a consumer that lags hides no work."""
    run: Run = {"label": server.label}
    before, cpu_before = clients.report(), {it: cpu_seconds(it) for it in [server.pid, clients.pid]}
    with noting_stolen_share(run):
        elapsed = float(clients.ask("send", rate, seconds)[-1])
    broker_cpu, clients_cpu = (cpu_seconds(pid) - then for pid, then in cpu_before.items())
    after = clients.report()
    messages = (after.counts - before.counts)["acknowledged"]
    problems = after.problems - before.problems
    for what in problems:
        print(after.describe_problems()[what], file=sys.stderr)
    if not messages or problems.keys() - {FAILED_SEND}:
        sys.exit(f"{server.label} acknowledged {messages:,} sends, with {dict(problems)}")
    return run | {
        RATE: messages / elapsed,
        "broker": {"cpu_us_per_message": broker_cpu * 1e6 / messages},
        "client_cpu_us_per_message": clients_cpu * 1e6 / messages,
        "errors": problems[FAILED_SEND],
        "ack_us": after.ack_us,
        "end_to_end_us": after.end_to_end_us,
    }


def load(clients: Driver, server: Broker, rate: int, lead_in: int, seconds: int) -> Run:
    clients.ask("connect", server.namesrv)
    send(clients, server, rate, lead_in)
    run = send(clients, server, rate, seconds)
    clients.ask("disconnect")
    return run


def warm_up(clients: Driver, server: Broker, seconds: int) -> None:
    print(f"warming up the Java clients on {server.label}", file=sys.stderr)
    for rate in SCENARIOS.values():
        load(clients, server, rate, 1, 1 if rate else max(seconds - 3, 1))


def compare(rig: Rig, apache: Broker, classpath: str, turns: int, warmup: int) -> str:
    """`apache` is warm already. The clients get `warmup` seconds on each broker."""
    results = Results()

    def measure(clients: Driver, server: Broker, turn: int) -> None:
        for scenario, rate in SCENARIOS.items():
            run = load(clients, server, rate, min(LEAD_IN_SECONDS, rig.seconds), rig.seconds)
            results.add(scenario, run)
            name = f"{scenario}.{server.label.replace(' ', '-')}.{turn}"
            (rig.output / f"{name}.json").write_text(json.dumps(run))
            print(f"{name}: {run[RATE]:,.0f}/s, p99 {run['ack_us']['p99']} µs", file=sys.stderr)

    with rig.scratch() as home, Driver(home, classpath, CLIENTS_JVM) as clients:
        with rig.ringmq(rig.generator, OURS) as ours:
            warm_up(clients, ours, warmup)
        warm_up(clients, apache, warmup)
        for turn in range(turns):
            measure(clients, apache, turn)
            with rig.paused(apache), rig.ringmq(rig.generator, OURS) as ours:
                measure(clients, ours, turn)
    title = "Under Apache's Java producer and push consumer, with bodies of 1 KiB:"
    return f"{title}\n\n{tables.medians(results, COLUMNS)}"
