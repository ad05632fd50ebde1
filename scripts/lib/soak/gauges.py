"""Readings of the processes, the machine and the disk."""

import os
from contextlib import suppress
from pathlib import Path

from .cluster import Process, Server
from .plan import MIB

# By whose it is, and what.
Gauges = dict[tuple[str, str], float]


def of_process(process: Process) -> Gauges:
    process.check_alive()
    proc = Path(f"/proc/{process.child.pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    # One that is just ending has none, and is found out by the next reading.
    resident_kib = int(status.get("VmRSS", "0").split()[0])
    return {
        (process.name, "resident MiB"): resident_kib * 1024 / MIB,
        (process.name, "descriptors"): len(os.listdir(proc / "fd")),
        (process.name, "threads"): int(status["Threads"]),
    }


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


class Processors:
    def __init__(self) -> None:
        self.ticks = [0] * 8
        self.shares()

    def shares(self) -> Gauges:
        """Since the last call."""
        before = self.ticks
        self.ticks = [int(it) for it in Path("/proc/stat").read_text().split()[1:9]]
        spent = [now - then for now, then in zip(self.ticks, before, strict=True)]
        _, _, _, idle, awaiting_disk, _, _, stolen = spent
        return {
            ("machine", "% idle"): 100 * (idle + awaiting_disk) / max(1, sum(spent)),
            ("machine", "% stolen"): 100 * stolen / max(1, sum(spent)),
        }
