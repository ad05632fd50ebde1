"""Judges the figures of a run."""

from collections import Counter
from dataclasses import dataclass
from statistics import median

from .gauges import AS_MASTER, AS_SLAVE, OTHERS, Gauges
from .plan import FAILOVERS, LEAST_RATE, LIMIT, Plan

RATE = ("all", "sends a second")
LIMITED_RATE = ("limited topic", "sends a second")
# The shares of its limit between which the limited topic's rate must be.
LIMIT_SHARES = (0.8, 1.1)
# The names of failures that a failover excuses begin with this, in Tally.java too.
EXCUSED = "near a failover, "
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
# The console keeps histograms by the second for five minutes, and then by tens of seconds. Its
# memory may also rise by this much for each interval that it has gained, for all three nodes.
HISTORY_MIB_PER_INTERVAL = 0.1
FINE_HISTORY_SECONDS, COARSE_INTERVAL_SECONDS = 300, 10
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
    "popped",
    "grpc pushed",
    "grpc received",
    "archived",
    "sends slowed by the limit",
    "sent into a failover",
    "console pages",
    "segments expired",
    *(f"failovers by {it}" for it in FAILOVERS),
]


@dataclass(frozen=True)
class Lap:
    # Empty for a lap with a failover.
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


def values(laps: list[Lap], key: tuple[str, str]) -> list[float]:
    return [lap.gauges[key] for lap in laps if key in lap.gauges]


def trends(laps: list[Lap], plan: Plan) -> list[Trend]:
    """Compares the first window after settling with the last, in each figure that both have."""
    judged, found = laps[plan.settling_laps :], []
    for key in sorted({key for lap in judged for key in lap.gauges}):
        early = values(judged[: plan.window_laps], key)
        late = values(judged[-plan.window_laps :], key)
        if early and late:
            by_design = history_growth_mib(plan) if key == ("console", "resident MiB") else 0
            found.append(trend(key, early, late, max(values(judged, key)), by_design))
    return found


def history_growth_mib(plan: Plan) -> float:
    """What the console's history may gain from the middle of one window to that of the other."""

    def intervals(laps: float) -> float:
        seconds = laps * plan.lap_seconds
        fine = min(seconds, FINE_HISTORY_SECONDS)
        return fine + (seconds - fine) / COARSE_INTERVAL_SECONDS

    half = plan.window_laps / 2
    gained = intervals(plan.laps - half) - intervals(plan.settling_laps + half)
    return gained * HISTORY_MIB_PER_INTERVAL


def trend(
    key: tuple[str, str], early: list[float], late: list[float], highest: float, by_design: float
) -> Trend:
    whose, what = key
    # The other nodes differ from lap to lap in role and age, so only their peaks are alike.
    first, last = (max(it) if whose == OTHERS else median(it) for it in [early, late])
    limit = None
    # The JVM's size is not the product's.
    if what in TOLERANCES and (whose != "java" or what == "ack p99 ms"):
        share, amount = TOLERANCES[what]
        limit = first * (1 + share) + amount + by_design
    return Trend(f"{whose}: {what}", first, last, highest, limit)


def judge(laps: list[Lap], plan: Plan) -> list[str]:
    """Returns what is wrong with a whole run."""
    by_name = {it.name: it for it in trends(laps, plan)}
    problems = [
        f"{it.name} rose from {it.first:,.1f} to {it.last:,.1f}, past {it.limit:,.1f}"
        for it in by_name.values()
        if it.has_risen
    ]
    unseen = [it for it in [AS_MASTER, AS_SLAVE] if f"{it}: resident MiB" not in by_name]
    problems += [f"a window has no figures of the {it}" for it in unseen]
    lately = laps[-1].counts - laps[-plan.window_laps - 1].counts
    problems += [f"the last laps had none of this work: {it}" for it in WORK if not lately[it]]
    rate, limited = (by_name[": ".join(it)] for it in [RATE, LIMITED_RATE])
    if (least := min(rate.first, rate.last)) < LEAST_RATE:
        problems.append(f"only {least:,.0f} sends a second were acknowledged, not {LEAST_RATE:,}")
    low, high = (LIMIT * it for it in LIMIT_SHARES)
    if wrong := [it for it in [limited.first, limited.last] if not low <= it <= high]:
        problems.append(f"the topic with a limit of {LIMIT} a second took {wrong[0]:,.0f}")
    return problems
