"""Judges the figures of a run."""

from collections import Counter
from dataclasses import dataclass
from statistics import median

from .gauges import Gauges
from .plan import LEAST_RATE

# So many laps at the start are compared with those at the end. A median ignores two noisy ones.
WINDOW = 5
RATE = ("all", "sends a second")
# How far a figure may rise: by this share of itself, and this much more.
TOLERANCES = {
    "resident MiB": (0.10, 4),
    "descriptors": (0, 8),
    # A broker's pool for reads grows by a few threads after a stall.
    "threads": (0, 8),
    "files": (0, 48),
    "metric series": (0, 48),
    "topics": (0, 8),
    "ack p99 ms": (0.50, 1),
}
# Each must still be going on in the last laps.
WORK = [
    "bulk",
    "plain",
    "keyed",
    "keys looked up",
    "delayed by level",
    "delayed by timer",
    "timers that outlived their segments",
    "committed",
    "committed on check",
    "rolled back",
    "rolled back on check",
    "retried",
    "dead lettered",
    "members come and gone",
    "members killed",
    "topics and groups come and gone",
    "segments expired on the master",
    "segments expired on the slave",
]


@dataclass(frozen=True)
class Lap:
    gauges: Gauges
    # Since the start.
    counts: Counter[str]


@dataclass(frozen=True)
class Trend:
    name: str
    first: float
    last: float
    highest: float
    # None for a figure that is only shown.
    limit: float | None

    @property
    def has_risen(self) -> bool:
        return self.limit is not None and self.last > self.limit


def trend(laps: list[Lap], whose: str, what: str) -> Trend:
    values = [lap.gauges[whose, what] for lap in laps]
    first, limit = median(values[:WINDOW]), None
    # The JVM's size is not the product's.
    if what in TOLERANCES and (whose != "java" or what == "ack p99 ms"):
        share, amount = TOLERANCES[what]
        limit = first * (1 + share) + amount
    return Trend(f"{whose}: {what}", first, median(values[-WINDOW:]), max(values), limit)


def trends(laps: list[Lap]) -> list[Trend]:
    return [trend(laps, *it) for it in sorted(laps[0].gauges)] if laps else []


def judge(laps: list[Lap]) -> list[str]:
    """Returns what is wrong with a whole run, given its laps after those of settling."""
    problems = [
        f"{it.name} rose from {it.first:,.1f} to {it.last:,.1f}, past {it.limit:,.1f}"
        for it in trends(laps)
        if it.has_risen
    ]
    lately = laps[-1].counts - laps[-WINDOW - 1].counts
    problems += [f"the last laps had none of this work: {it}" for it in WORK if not lately[it]]
    rate = trend(laps, *RATE)
    if (least := min(rate.first, rate.last)) < LEAST_RATE:
        problems.append(f"only {least:,.0f} sends a second were acknowledged, not {LEAST_RATE:,}")
    return problems
