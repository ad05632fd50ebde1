"""The table of the peers, and RingMQ's two aims as ratios."""

from collections.abc import Sequence

from .. import tables
from ..tables import CPU, MEMORY, MIB, RATE, Column, Results
from .cases import CASES, Case, Peer, Sends

COLUMNS: list[Column] = [
    ("Messages/s", RATE, 1, ",.0f"),
    ("CPU µs/message", CPU, 1, ".2f"),
    ("Resident MiB", MEMORY, MIB, ",.0f"),
    ("Ack p50 µs", "ack_us.p50", 1, ",.0f"),
    ("p99", "ack_us.p99", 1, ",.0f"),
    ("Seconds", "seconds", 1, ".1f"),
    ("CPU stolen", "stolen_share", 1, ".0%"),
]


def medians(results: Results, peers: Sequence[Peer]) -> str:
    rows = []
    for case in CASES:
        for peer in peers:
            row = [case.load, "yes" if case.durable else "no", peer.name]
            row += tables.figures(results, str(case), peer.name, COLUMNS)
            rows.append([*row, results.runs[str(case), peer.name][0]["setup"]])
    titles = ["Sends", "Survives power loss", "Broker", *tables.headings(COLUMNS), "Settings"]
    return tables.markdown(titles, rows)


def aims(results: Results, ours: Peer, kafka: Peer, nats: Peer) -> str:
    durable, rows = [case for case in CASES if case.durable], []
    for case in durable:
        for peer in [kafka, nats]:
            if case.sends is Sends.SINGLE:
                what = f"times lower p50 than {peer.name}"
                ratio = results.ratio(str(case), "ack_us.p50", peer.name, ours.name)
            else:
                what = f"times the rate of {peer.name}"
                ratio = results.ratio(str(case), RATE, ours.name, peer.name)
            rows.append(tables.at_least(f"{case.load}: {what}", ratio, 1))
    lead = tables.markdown(["Aim: lead where all survive power loss", "Measured", "Goal", ""], rows)
    rows = []
    for case in (case for case in durable if case.sends is Sends.BATCHED):
        theirs = results.median(str(Case(case.size, case.sends, False)), kafka.name, RATE)
        ratio = results.median(str(case), ours.name, RATE) / theirs
        rows.append(tables.at_least(f"{case.load}: times its rate", ratio, 1.33))
    titles = ["Aim: durable RingMQ a third ahead of unsynced Kafka", "Measured", "Goal", ""]
    return f"{lead}\n{tables.markdown(titles, rows)}"
