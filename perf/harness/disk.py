"""What the disk can do, according to fio."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DEPTHS = [1, 4, 16]


@dataclass(frozen=True)
class Limits:
    """Bytes a second of 1 MiB sequential O_DIRECT at the best depth, and a small write's time."""

    durable_write: float
    read: float
    small_write_us: float


def real_file_system(directory: Path) -> str:
    """The type of the file system that holds `directory`, which must not be in memory."""
    directory.mkdir(parents=True, exist_ok=True)
    command = ["findmnt", "--noheadings", "--output", "FSTYPE", "--target", str(directory)]
    kind = subprocess.check_output(command, text=True).split()[-1]
    if kind in ["tmpfs", "ramfs"]:
        sys.exit(f"{directory} is in memory, where nothing is durable; choose a --data-dir")
    return kind


def require_free(directory: Path, gib: int) -> None:
    if shutil.disk_usage(directory).free < gib << 30:
        sys.exit(f"{directory} has less than {gib} GiB free")


@contextmanager
def throttled(directory: Path, bytes_per_second: int) -> Iterator[Path]:
    """A new cgroup, whose members write only so fast to the disk that holds `directory`."""
    number = directory.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    whole = (device.parent if (device / "partition").exists() else device) / "dev"
    root, file, value = Path("/sys/fs/cgroup"), "io.max", f"wbps={bytes_per_second}"
    if (root / "blkio").is_dir():
        root, file, value = root / "blkio", "blkio.throttle.write_bps_device", str(bytes_per_second)
    group = root / f"ringmq-perf-{os.getpid()}"
    group.mkdir()
    try:
        (group / file).write_text(f"{whole.read_text().strip()} {value}")
        yield group
    finally:
        group.rmdir()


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
