"""Turns runs into Markdown: the medians, and the ratios that RingMQ is held to."""

from collections import defaultdict
from statistics import median

from .disk import Limits
from .servers import Run

OURS, OURS_ASYNC = "RingMQ sync", "RingMQ async"
OURS_BESIDE = "RingMQ sync beside the generator"
APACHE, APACHE_SYNC = "Apache ASYNC_FLUSH", "Apache SYNC_FLUSH"
MIB = 1 << 20

RATE, CPU = "messages_per_second", "broker.cpu_us_per_message"
MEMORY, REPLAYED = "broker.peak_resident_bytes", "replay.bytes_per_second"
# A heading, a path into a run, a divisor and a format.
Column = tuple[str, str, int, str]
COLUMNS: list[Column] = [
    ("Messages/s", RATE, 1, ",.0f"),
    ("Ack p50 µs", "ack_us.p50", 1, ",.0f"),
    ("p99", "ack_us.p99", 1, ",.0f"),
    ("To consumer p99", "end_to_end_us.p99", 1, ",.0f"),
    ("CPU µs/message", CPU, 1, ".2f"),
    ("Resident MiB", MEMORY, MIB, ",.0f"),
    ("Replay MiB/s", REPLAYED, MIB, ",.0f"),
    ("Errors", "errors", 1, ",.0f"),
    ("CPU stolen", "stolen_share", 1, ".0%"),
]


class Results:
    def __init__(self) -> None:
        self.runs: dict[tuple[str, str], list[Run]] = defaultdict(list)

    def add(self, scenario: str, run: Run) -> None:
        self.runs[scenario, run["label"]].append(run)

    def values(self, scenario: str, label: str, path: str) -> list[float]:
        values = []
        for run in self.runs[scenario, label]:
            outer, _, inner = path.partition(".")
            value = run[outer][inner] if inner and run[outer] else run.get(outer)
            if value is not None:
                values.append(float(value))
        return values

    def median(self, scenario: str, label: str, path: str) -> float:
        return median(self.values(scenario, label, path))

    def ratio(self, scenario: str, path: str, label: str, other: str) -> float:
        return self.median(scenario, label, path) / self.median(scenario, other, path)


def markdown(titles: list[str], rows: list[list[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def figures(results: Results, scenario: str, label: str, columns: list[Column]) -> list[str]:
    """The median of each column, and then the spread of the rates."""
    row = []
    for _, path, unit, form in columns:
        values = results.values(scenario, label, path)
        row.append(format(median(values) / unit, form) if values else "")
    rates = results.values(scenario, label, RATE)
    return [*row, f"{(max(rates) - min(rates)) / max(median(rates), 1):.0%}"]


def headings(columns: list[Column]) -> list[str]:
    return [*(column[0] for column in columns), "Spread of rates"]


def medians(results: Results, columns: list[Column] = COLUMNS) -> str:
    rows = [[*key, *figures(results, *key, columns)] for key in sorted(results.runs)]
    return markdown(["Scenario", "Broker", *headings(columns)], rows)


def hardware(run: Run) -> str:
    machine = run["hardware"]
    return f"{machine['cpu']}, {machine['cpus']} CPUs, Linux {machine['kernel']}.\n"


def at_least(what: str, value: float, goal: float) -> list[str]:
    return [what, f"{value:.2f}", f"≥ {goal:g}", "met" if value >= goal else "**missed**"]


def at_most(what: str, value: float, goal: float) -> list[str]:
    return [what, f"{value:,.2f}", f"≤ {goal:,g}", "met" if value <= goal else "**missed**"]


def goals(results: Results, disks: list[Limits]) -> str:
    def ahead(scenario: str, path: str, theirs: str = APACHE, ours: str = OURS) -> float:
        ratio = results.ratio(scenario, path, ours, theirs)
        return ratio if path == RATE else 1 / ratio

    def share(scenario: str, base: str, path: str = RATE) -> float:
        return results.median(scenario, OURS, path) / results.median(base, OURS, path)

    def lag(scenario: str) -> float:
        runs = results.runs[scenario, OURS]
        return median(float(run["timeline"][-1]["lag"] / run[RATE] * 1000) for run in runs)

    written = results.median("peak-1k", OURS, "bytes_per_second")
    write_limit = median(disk.durable_write for disk in disks)
    read = results.median("replay", OURS, REPLAYED) / median(disk.read for disk in disks)
    peaks = [name for name, label in list(results.runs) if label == OURS and "peak" in name]
    memory = max(max(results.values(name, OURS, MEMORY)) for name in peaks)
    single, p50 = "one-at-a-time", "ack_us.p50"
    rows = [
        at_least("Peak, 128 B: times Apache's rate", ahead("peak-128", RATE), 15),
        at_least("Peak, 128 B: times less CPU a message", ahead("peak-128", CPU), 20),
        at_least("Peak, 1 KiB: times Apache's rate", ahead("peak-1k", RATE), 10),
        at_least("… or the bodies' share of fio's durable bandwidth", written / write_limit, 0.7),
        at_least("10,000/s: times lower p99 to the ack", ahead("fixed-10k", "ack_us.p99"), 5),
        at_least("… and to the consumer", ahead("fixed-10k", "end_to_end_us.p99"), 5),
        at_least(
            "One at a time: times lower p50 than SYNC_FLUSH", ahead(single, p50, APACHE_SYNC), 2
        ),
        at_least("… with async, than ASYNC_FLUSH", ahead(single, p50, ours=OURS_ASYNC), 1),
        at_least(
            "With a consumer, 128 B: share of peak", share("peak-128-consumed", "peak-128"), 0.6
        ),
        at_most("… its lag at the end, in ms of sending", lag("peak-128-consumed"), 50),
        at_least(
            "With a consumer, 1 KiB: share of peak", share("peak-1k-consumed", "peak-1k"), 0.6
        ),
        at_most("… its lag at the end, in ms of sending", lag("peak-1k-consumed"), 50),
        at_least("10,000 queues: share of peak", share("peak-128-10k-queues", "peak-128"), 0.7),
        at_least("Replay of 4 GiB: share of fio's read bandwidth", read, 0.5),
        at_most(
            "Beside a replay: times the usual p99",
            share("beside-replay", "before-replay", "ack_us.p99"),
            2,
        ),
        at_most("Most resident memory at any peak, MiB", memory / MIB, 512),
    ]
    return markdown(["RingMQ with `--flush sync`", "Measured", "Goal", ""], rows)


def disk_limits(disks: list[Limits]) -> str:
    return (
        f"fio: {median(it.durable_write for it in disks) / MIB:,.0f} MiB/s of durable writes, "
        f"{median(it.read for it in disks) / MIB:,.0f} MiB/s of reads, and "
        f"{median(it.small_write_us for it in disks):.0f} µs for a durable 4 KiB write.\n"
    )


def two_builds(results: Results, scenarios: list[str]) -> str:
    paths = [RATE, CPU, "ack_us.p50", "ack_us.p99"]
    rows = [
        [name, *(f"{results.ratio(name, path, 'new', 'old'):.2f}" for path in paths)]
        for name in scenarios
    ]
    return markdown(["New / old", "Rate", "CPU a message", "Ack p50", "Ack p99"], rows)
