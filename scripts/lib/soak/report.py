"""The line of a lap, and the tables at the end."""

from collections import Counter

from .plan import Plan
from .verdicts import RATE, WINDOW, WORK, Lap, Trend, trends


def line(lap: Lap) -> str:
    def each(what: str, names: str, digits: int = 0) -> str:
        return "/".join(f"{lap.gauges[it, what]:.{digits}f}" for it in names.split())

    processes = "namesrv master slave java"
    return (
        f"{lap.gauges[RATE]:,.0f}/s  p99 {each('ack p99 ms', 'bulk java', 1)} ms"
        f"  MiB {each('resident MiB', processes)}  descriptors {each('descriptors', processes)}"
        f"  threads {each('threads', processes)}  idle {each('% idle', 'machine')}%"
    )


def row(it: Trend) -> str:
    figures = [it.first, it.last, it.highest, it.limit]
    digits = 1 if it.name.endswith(("ms", "MiB", "stolen")) else 0
    cells = ["" if figure is None else f"{figure:,.{digits}f}" for figure in figures]
    verdict = "" if it.limit is None else "**no**" if it.has_risen else "yes"
    return f"| {' | '.join([it.name, *cells, verdict])} |"


def tables(laps: list[Lap], plan: Plan, counts: Counter[str]) -> str:
    first = f"{plan.settling_laps + 1} to {plan.settling_laps + WINDOW}"
    lines = [
        f"{len(laps)} laps of {plan.lap_seconds:g} s. The first two columns are medians.",
        "",
        f"| Figure | Laps {first} | Last {WINDOW} | Highest | Limit | Flat |",
        "|---|--:|--:|--:|--:|---|",
        *map(row, trends(laps[plan.settling_laps :])),
        "",
        "| Work | Count |",
        "|---|--:|",
        *(f"| {it} | {counts[it]:,} |" for it in [*WORK, "duplicates"]),
    ]
    return "\n".join(lines) + "\n"
