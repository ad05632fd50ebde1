"""What the disk can do, according to fio."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

DEPTHS = [1, 4, 16]


@dataclass(frozen=True)
class Limits:
    """Bytes a second of 1 MiB sequential O_DIRECT at the best depth, and a small write's time."""

    durable_write: float
    read: float
    small_write_us: float


def file_system(directory: Path) -> str:
    command = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", str(directory)]
    return subprocess.check_output(command, text=True).split()[-1]


def fio(file: Path, direction: str, *options: str) -> tuple[float, float]:
    """Bytes a second, and the median time in microseconds."""
    command = ["fio", "--name=limit", f"--filename={file}", "--size=2G", "--runtime=3"]
    command += ["--ioengine=io_uring", "--direct=1", "--output-format=json", f"--rw={direction}"]
    job = json.loads(subprocess.check_output([*command, *options]))["jobs"][0][direction]
    return job["bw_bytes"], job["clat_ns"]["percentile"]["50.000000"] / 1000


def measure(directory: Path) -> Limits:
    """Large writes go to fallocated space, as a fresh store's do."""
    file, writes = directory / "fio", []
    for depth in DEPTHS:
        file.unlink(missing_ok=True)
        writes.append(fio(file, "write", "--bs=1M", "--sync=dsync", f"--iodepth={depth}")[0])
    # Reading a block that was never written would not touch the disk.
    fio(file, "write", "--bs=1M", "--iodepth=4", "--runtime=0", "--end_fsync=1")
    reads = [fio(file, "read", "--bs=1M", f"--iodepth={depth}")[0] for depth in DEPTHS]
    return Limits(max(writes), max(reads), fio(file, "write", "--bs=4k", "--sync=dsync")[1])
