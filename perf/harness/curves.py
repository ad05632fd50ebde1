"""Latency against rate: RingMQ, the floor and Apache take turns at each point."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from lib import output_of

from .servers import FLOOR, SECOND_HALF, Broker, Placement, Rig, listed
from .tables import APACHE, OURS, RATE, Results, markdown

SIZES = ["128B", "1KiB"]
LIGHT_RATE = 10_000
SHARES_OF_PEAK = [0.1, 0.25, 0.5]
CONSUMED = "RingMQ sync with a consumer"
# How many times the floor's each percentile may be.
GOALS = {"p50": 1.5, "p99": 2, "p999": 3}
# Apache is offered only the rates that are this far below its peak.
APACHE_REACH = 0.9
# With this limit, four segments of log leave the broker writing to recycled ones.
RECYCLING = "--retention-size 1GiB"
FILL_TO_RECYCLE = "--size 64KiB --groups 0 --in-flight 8 --messages 66000"


@dataclass(frozen=True, order=True)
class Point:
    size: str
    rate: int

    def flags(self, groups: int = 0) -> str:
        return f"--size {self.size} --rate {self.rate} --groups {groups}"

    def __str__(self) -> str:
        return f"{self.size} at {self.rate:,}/s"


@dataclass(frozen=True)
class Setting:
    placement: Placement
    has_neighbour: bool = False
    is_recycled: bool = False

    def __str__(self) -> str:
        neighbour = "beside a busy neighbour" if self.has_neighbour else "alone"
        return f"{self.placement}, {neighbour}, {'recycled' if self.is_recycled else 'fresh'}"


def rounded(rate: float) -> int:
    return int(float(f"{rate:.2g}"))


def points_below(size: str, peak: float) -> list[Point]:
    rates = [LIGHT_RATE, *(rounded(share * peak) for share in SHARES_OF_PEAK)]
    return [Point(size, rate) for rate in rates]


def peak_of(rig: Rig, server: Broker, size: str, turns: int) -> float:
    results = Results()
    for turn in range(turns):
        results.add(size, rig.measure(server, f"peak-{size}", turn, f"--size {size} --groups 0"))
    return results.median(size, server.label, RATE)


def points_of(rig: Rig, placement: Placement, turns: int) -> list[Point]:
    """Where RingMQ is held to the floor: a light load, and shares of its own peak."""
    with rig.ringmq(rig.generator, OURS, placement=placement) as ours:
        peaks = {size: peak_of(rig, ours, size, turns) for size in SIZES}
    return [point for size, peak in peaks.items() for point in points_below(size, peak)]


@contextmanager
def busy_neighbour(placement: Placement) -> Iterator[None]:
    """A process that never sleeps, on any CPU but those that a broker was given."""
    pinning = ["taskset", "-c", cpus] if (cpus := listed(placement.generator)) else []
    with subprocess.Popen([*pinning, sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


@dataclass
class Curves:
    rig: Rig
    floor: Path
    placements: list[Placement]
    turns: int
    results: Results = field(default_factory=Results)
    points: dict[Placement, list[Point]] = field(default_factory=dict)
    apache_peaks: dict[str, float] = field(default_factory=dict)

    def settings(self) -> list[Setting]:
        return [Setting(*it) for it in product(self.placements, [False, True], [False, True])]

    def half_of_apache(self) -> list[Point]:
        return [Point(size, rounded(peak / 2)) for size, peak in self.apache_peaks.items()]

    def measure(self, apache: Broker | None) -> None:
        """`apache` is warm already."""
        if apache:
            self.apache_peaks = {it: peak_of(self.rig, apache, it, self.turns) for it in SIZES}
        for turn in range(self.turns):
            with self.rig.paused(apache) if apache else nullcontext():
                for placement in self.placements if turn == 0 else []:
                    points = points_of(self.rig, placement, self.turns) + self.half_of_apache()
                    self.points[placement] = sorted(set(points))
                for setting in self.settings():
                    self.take_turn(setting, turn)
            if apache:
                self.take_apaches_turn(apache, turn)

    def take_turn(self, setting: Setting, turn: int) -> None:
        rig, placement, flags = self.rig, setting.placement, RECYCLING * setting.is_recycled
        with (
            rig.floor(self.floor, placement) as floor,
            rig.ringmq(rig.generator, OURS, flags, placement) as ours,
        ):
            if setting.is_recycled:
                rig.load(ours, FILL_TO_RECYCLE)
            servers = [(floor, 0), (ours, 0), (replace(ours, label=CONSUMED), 1)]
            with busy_neighbour(placement) if setting.has_neighbour else nullcontext():
                for point, (server, groups) in product(self.points[placement], servers):
                    name = f"{setting}: {point}"
                    self.results.add(name, rig.measure(server, name, turn, point.flags(groups)))

    def take_apaches_turn(self, apache: Broker, turn: int) -> None:
        """It has all CPUs, and its files are always fresh."""
        points = {point for points in self.points.values() for point in points}
        points |= {Point(it, rounded(0.8 * peak)) for it, peak in self.apache_peaks.items()}
        for has_neighbour in [False, True]:
            with busy_neighbour(Placement()) if has_neighbour else nullcontext():
                for point in sorted(points):
                    if point.rate <= APACHE_REACH * self.apache_peaks[point.size]:
                        name = f"{Setting(Placement(), has_neighbour)}: {point}"
                        self.results.add(name, self.rig.measure(apache, name, turn, point.flags()))

    def tables(self) -> str:
        parts = [self.summary(), *map(self.table, self.settings())]
        return "\n".join([*parts, self.against_apache()] if self.apache_peaks else parts)

    def ratios(self, setting: Setting, point: Point, label: str) -> list[float]:
        name, side = f"{setting}: {point}", "end_to_end_us" if label == CONSUMED else "ack_us"
        floors = [self.results.median(name, FLOOR, f"ack_us.{it}") for it in GOALS]
        ours = [self.results.median(name, label, f"{side}.{it}") for it in GOALS]
        return [own / floor for own, floor in zip(ours, floors, strict=True)]

    def summary(self) -> str:
        """For each setting, the range of each ratio, and how many points meet all three goals."""
        rows = []
        for setting in self.settings():
            row = [str(setting)]
            for label in [OURS, CONSUMED]:
                points = self.points[setting.placement]
                ratios = [self.ratios(setting, point, label) for point in points]
                row += [f"{min(it):.1f} to {max(it):.1f}" for it in zip(*ratios, strict=True)]
                row.append(f"{sum(map(meets_goals, ratios))} of {len(points)}")
            rows.append(row)
        ack, rest = "Ack p50", ["p99", "p99.9", "Points met"]
        return markdown(["Times the floor's", ack, *rest, "To consumer p50", *rest], rows)

    def table(self, setting: Setting) -> str:
        rows = []
        for point in self.points[setting.placement]:
            name = f"{setting}: {point}"
            row = [str(point), percentiles(self.results, name, FLOOR)]
            for label, side in [(OURS, "ack_us"), (CONSUMED, "end_to_end_us")]:
                row.append(percentiles(self.results, name, label, side))
                row.append(judged(self.ratios(setting, point, label)))
            rows.append([*row, stolen(self.results, name, [FLOOR, OURS, CONSUMED])])
        times = "Times the floor's"
        headings = [str(setting), "Floor p50 / p99 / p99.9 µs", "Ack", times, "To consumer", times]
        return markdown([*headings, "CPU stolen in each"], rows)

    def against_apache(self) -> str:
        rows = []
        for setting in self.settings():
            for point in self.points[setting.placement]:
                ours = f"{setting}: {point}"
                theirs = f"{Setting(Placement(), setting.has_neighbour)}: {point}"
                if setting.is_recycled or (theirs, APACHE) not in self.results.runs:
                    continue
                runs = [(theirs, APACHE), (ours, OURS)]
                slow, quick = (self.results.median(*run, "ack_us.p99") for run in runs)
                half = " (half of Apache's peak)" * (point in self.half_of_apache())
                row = [str(setting), f"{point}{half}"]
                row += [percentiles(self.results, *run) for run in runs]
                row.append(f"{slow / quick:.1f}")
                rows.append([*row, " / ".join(stolen(self.results, a, [b]) for a, b in runs)])
        headings = ["RingMQ's setting", "Load", "Apache ASYNC_FLUSH p50 / p99 / p99.9 µs", "RingMQ"]
        return markdown([*headings, "Times lower p99", "CPU stolen in each"], rows)

    def draw(self, page: Path) -> None:
        """A report of the first setting at the first size, from each point's middle run by p99."""
        setting, files = self.settings()[0], []
        apaches = Setting(Placement())
        for label, own in [(OURS, setting), (APACHE, apaches), (FLOOR, setting)]:
            for (name, other), runs in self.results.runs.items():
                if other == label and name.startswith(f"{own}: {SIZES[0]} "):
                    ranked = sorted(runs, key=lambda run: run["ack_us"]["p99"])
                    files.append(ranked[len(runs) // 2]["file"])
        output_of([str(self.rig.generator), "bench", "report", *files, "--output", str(page)])


def meets_goals(ratios: list[float]) -> bool:
    return all(ratio <= goal for ratio, goal in zip(ratios, GOALS.values(), strict=True))


def judged(ratios: list[float]) -> str:
    """Those that miss their goal are in bold."""
    pairs = zip(ratios, GOALS.values(), strict=True)
    return " / ".join(f"{it:.2f}" if it <= goal else f"**{it:.2f}**" for it, goal in pairs)


def percentiles(results: Results, name: str, label: str, side: str = "ack_us") -> str:
    return " / ".join(f"{results.median(name, label, f'{side}.{it}'):,.0f}" for it in GOALS)


def stolen(results: Results, name: str, labels: list[str]) -> str:
    return " / ".join(f"{results.median(name, it, 'stolen_share'):.0%}" for it in labels)


def of_two_builds(
    rig: Rig, builds: list[tuple[str, Path]], floor_binary: Path, peak: float, turns: int
) -> str:
    """The short form: small messages, one placement, and a fresh directory for each turn."""
    results, points = Results(), points_below(SIZES[0], peak)
    (old_label, old_binary), (new_label, new_binary) = builds
    with rig.floor(floor_binary, SECOND_HALF) as floor:
        for turn in range(turns):
            with rig.ringmq(old_binary, old_label) as old, rig.ringmq(new_binary, new_label) as new:
                for point, server in product(points, [floor, old, new][:: -1 if turn % 2 else 1]):
                    results.add(str(point), rig.measure(server, str(point), turn, point.flags()))
    labels = [FLOOR, old_label, new_label]
    rows = [
        [name, *(percentiles(results, name, it) for it in labels), stolen(results, name, labels)]
        for name in map(str, points)
    ]
    return markdown(["Ack p50 / p99 / p99.9 µs", *labels, "CPU stolen in each"], rows)
