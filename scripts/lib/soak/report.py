"""The line of a lap, and the tables at the end."""

from collections import Counter

from .verdicts import RATE, WORK, Lap, Trend, trends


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


def tables(laps: list[Lap], lap_seconds: float, counts: Counter[str]) -> str:
    lines = [
        f"{len(laps)} laps of {lap_seconds:g} s. The first two columns are medians.",
        "",
        "| Figure | Laps 5 to 9 | Last five | Highest from lap 5 | Limit | Flat |",
        "|---|--:|--:|--:|--:|---|",
        *map(row, trends(laps)),
        "",
        "| Work | Count |",
        "|---|--:|",
        *(f"| {it} | {counts[it]:,} |" for it in [*WORK, "duplicates"]),
    ]
    return "\n".join(lines) + "\n"
