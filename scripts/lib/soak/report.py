"""The line of a lap, and the tables at the end."""

from collections import Counter

from .cluster import Cluster
from .gauges import Gauges
from .plan import Plan
from .verdicts import EXCUSED, RATE, WORK, Lap, Trend, trends

LEGEND = "p99 is of bulk/java, and the other figures of node-1/node-2/node-3/console"


def line(gauges: Gauges, cluster: Cluster) -> str:
    def each(what: str, names: list[str], digits: int = 0) -> str:
        return "/".join(f"{gauges[it, what]:.{digits}f}" for it in names)

    processes = [it.name for it in [*cluster.nodes, cluster.console]]
    return (
        f"on {cluster.master.name}  {gauges[RATE]:,.0f}/s"
        f"  p99 {each('ack p99 ms', ['bulk', 'java'], 1)} ms"
        f"  MiB {each('resident MiB', processes)}  descriptors {each('descriptors', processes)}"
        f"  threads {each('threads', processes)}  idle {each('% idle', ['machine'])}%"
    )


def row(it: Trend) -> str:
    figures = [it.first, it.last, it.highest, it.limit]
    digits = 1 if it.name.endswith(("ms", "MiB", "stolen")) else 0
    cells = ["" if figure is None else f"{figure:,.{digits}f}" for figure in figures]
    verdict = "" if it.limit is None else "**no**" if it.has_risen else "yes"
    return f"| {' | '.join([it.name, *cells, verdict])} |"


def tables(laps: list[Lap], plan: Plan, counts: Counter[str]) -> str:
    first = f"{plan.settling_laps + 1} to {plan.settling_laps + plan.window_laps}"
    excused = sorted(it for it in counts if it.startswith(EXCUSED))
    lines = [
        f"{len(laps)} laps of {plan.lap_seconds:g} s. Laps with a failover give no figures.",
        "The first two columns are medians, and for the other nodes peaks.",
        "",
        f"| Figure | Laps {first} | Last {plan.window_laps} | Highest | Limit | Flat |",
        "|---|--:|--:|--:|--:|---|",
        *map(row, trends(laps, plan)),
        "",
        "| Work | Count |",
        "|---|--:|",
        *(f"| {it} | {counts[it]:,} |" for it in [*WORK, "duplicates", *excused]),
    ]
    return "\n".join(lines) + "\n"
