"""Readings of the processes, the machine and the disk."""

import os
from contextlib import suppress
from pathlib import Path

from ..launcher import Process, Server
from .plan import MIB

# By whose it is, and what.
Gauges = dict[tuple[str, str], float]
AS_MASTER, AS_SLAVE = "lasting node as master", "lasting node as slave"
# The higher figure of the two nodes that may be killed.
OTHERS = "other nodes"


def of_process(process: Process) -> Gauges:
    process.check_alive()
    proc = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    # One that is just ending has none, and is found out by the next reading.
    resident_kib = int(status.get("VmRSS", "0").split()[0])
    workers = io_workers(proc) if isinstance(process, Server) else 0
    return {
        (process.name, "resident MiB"): resident_kib * 1024 / MIB,
        (process.name, "descriptors"): len(os.listdir(proc / "fd")),
        (process.name, "threads"): int(status["Threads"]) - workers,
    }


def io_workers(proc: Path) -> int:
    """The kernel starts and ends these for io_uring, and limits their number."""
    count = 0
    for task in os.listdir(proc / "task"):
        with suppress(OSError):
            count += (proc / "task" / task / "comm").read_text().startswith("iou-")
    return count


def by_role(gauges: Gauges, lasting: str, others: list[str], master: str) -> Gauges:
    """Renames the nodes' figures, so that a figure means the same in every lap that has it."""
    names = dict.fromkeys(others, OTHERS) | {lasting: AS_MASTER if lasting == master else AS_SLAVE}
    renamed: Gauges = {}
    for (whose, what), value in gauges.items():
        key = names.get(whose, whose), what
        renamed[key] = max(value, renamed.get(key, value))
    return renamed


def of_broker(broker: Server) -> Gauges:
    """What a deleted topic or group might leave behind."""
    return {
        (broker.name, "files"): len(paths(broker.data)),
        (broker.name, "metric series"): len(broker.metrics()),
    }


def paths(directory: Path) -> list[Path]:
    return [Path(at, it) for at, inner, files in os.walk(directory) for it in inner + files]


def disk_bytes(directory: Path) -> int:
    total = 0
    for path in paths(directory):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def used_ticks(process: Process) -> int:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


class Processors:
    def __init__(self, processes: list[Process]) -> None:
        self.ticks = [0] * 8
        self.used = dict.fromkeys(processes, 0)
        self.shares()

    def shares(self) -> Gauges:
        """Of all cores' time since the last call."""
        before = self.ticks
        self.ticks = [int(it) for it in Path("/proc/stat").read_text().split()[1:9]]
        spent = [now - then for now, then in zip(self.ticks, before, strict=True)]
        _, _, _, idle, awaiting_disk, _, _, stolen = spent
        parts = {("machine", "% idle"): idle + awaiting_disk, ("machine", "% stolen"): stolen}
        for process, then in self.used.items():
            self.used[process] = used_ticks(process)
            # A process that has been restarted counts from zero again.
            parts[process.name, "% of the cores"] = max(0, self.used[process] - then)
        return {key: 100 * ticks / max(1, sum(spent)) for key, ticks in parts.items()}
