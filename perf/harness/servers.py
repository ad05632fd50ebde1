"""Starts the brokers under test, and runs the load generator against them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lib import ROOT, binaries, output_of
from lib.launcher import Process, Server

from .scenarios import FILL, SCENARIOS

STORE = "ringmq"
DISK_CAP = "16GiB"
FLOOR = "The floor"
CPUS = sorted(os.sched_getaffinity(0))
# Java clients share both CPUs with a broker, and this collector takes the least of them.
CLIENTS_JVM = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"]

Run = dict[str, Any]


def build(revision: str | None) -> Path:
    """The release binary of the working tree or of a git revision, or the binary at that path."""
    if not revision:
        return binaries.build("release")
    if Path(revision).is_file():
        return Path(revision).resolve()
    if not binaries.has_commit(revision):
        sys.exit(f"{revision} is neither a binary nor a git revision")
    return binaries.build_commit(revision, "release", ROOT / "target/perf-old")


def build_floor(binary: str | None) -> Path:
    """The server in perf/floor, or the binary at that path."""
    if binary:
        return Path(binary).resolve()
    command = ["cargo", "build", "--release", "--example", "floor", "--target-dir", "target"]
    subprocess.run(command, cwd=ROOT, check=True)
    return ROOT / "target/release/examples/floor"


def isolated(binary: Path, jars: str = "") -> list[str]:
    """The command that starts this script again in namespaces whose processes all end with it.

    Apache's jars are fetched first, with its proxy's if `jars` says so.
    """
    if os.geteuid() != 0:
        sys.exit("this needs root, for a network namespace")
    fetch = "for it in process java apache; do source scripts/lib/$it.sh; done; apache_fetch $0"
    subprocess.run(["bash", "-ec", fetch, jars], cwd=ROOT, check=True)
    unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*unshare, sys.executable, *sys.argv, "--binary", str(binary), "--isolated"]


@dataclass(frozen=True)
class Placement:
    """The CPUs of a broker and of the generator. With none, each is left to itself."""

    broker: tuple[int, ...] = ()
    generator: tuple[int, ...] = ()

    @classmethod
    def on(cls, *broker: int) -> "Placement":
        return cls(broker, tuple(cpu for cpu in CPUS if cpu not in broker))

    def __str__(self) -> str:
        return f"CPU {listed(self.broker)}" if self.broker else "default"


SECOND_HALF = Placement.on(*CPUS[len(CPUS) // 2 :])


def listed(cpus: tuple[int, ...]) -> str | None:
    return ",".join(map(str, cpus)) or None


@dataclass(frozen=True)
class Broker:
    """A running broker of any make, as the load generator needs to know it."""

    label: str
    namesrv: str
    pid: int
    # Where the generator is pinned, if it is.
    generator_cores: str | None
    slave_pid: int | None = None

    def signal(self, number: signal.Signals) -> None:
        for pid in filter(None, [self.pid, self.slave_pid]):
            os.kill(pid, number)

    def sharing_a_core(self) -> "Broker":
        """A hypervisor with a CPU quota pauses a machine whose CPUs and disk are all busy."""
        return replace(self, generator_cores=str(CPUS[-1]))


@dataclass(frozen=True)
class Rig:
    generator: Path
    data_dir: Path
    output: Path
    seconds: int

    def load(self, server: Broker, flags: str, *more: str) -> Run:
        command = [str(self.generator), "bench", "--json", "--namesrv", server.namesrv]
        command += ["--broker-pid", str(server.pid), *flags.split(), *more]
        if server.generator_cores:
            command += ["--cores", server.generator_cores]
        run: Run = json.loads(output_of(command))
        return run

    def measure(self, server: Broker, scenario: str, turn: int, flags: str = "") -> Run:
        """Runs a scenario that SCENARIOS names, or that `flags` describe, and keeps its files."""
        name = re.sub(r"[^\w.-]+", "-", f"{scenario}.{server.label}.{turn}")
        flags = f"{flags or SCENARIOS[scenario]} --duration {self.seconds}s"
        if "--connections 0" not in flags:
            flags += f" --warmup {1 if self.seconds < 5 else 2}s"
        run = self.load(server, flags, "--label", server.label, "--output", str(self.output / name))
        p99 = run["ack_us"]["p99"] if run["ack_us"] else "-"
        print(f"{name}: {run['messages_per_second']:,.0f}/s, p99 {p99} µs", file=sys.stderr)
        return run | {"file": str(self.output / f"{name}.json")}

    def warm_up(self, apache: Broker, seconds: int, backlog: bool = False) -> None:
        print(f"warming up {apache.label} for {seconds} s", file=sys.stderr)
        deadline = time.monotonic() + seconds
        if backlog:
            self.load(apache, FILL)
        while time.monotonic() < deadline:
            for scenario in ["peak-128-consumed", "fixed-10k", "one-at-a-time"]:
                self.load(apache, f"{SCENARIOS[scenario]} --warmup 0s --duration 5s")

    @contextmanager
    def paused(self, server: Broker) -> Iterator[None]:
        """Keeps a warm broker, and its dirty pages, out of another's measurements."""
        server.signal(signal.SIGSTOP)
        try:
            os.sync()
            yield
        finally:
            server.signal(signal.SIGCONT)
        # Its name server may have given up on it meanwhile.
        self.await_route(server)

    def await_route(self, server: Broker) -> None:
        """Apache's broker registers every 30 s."""
        probe = [str(self.generator), "bench", "--namesrv", server.namesrv, "--duration", "1s"]
        for _ in range(60):
            time.sleep(1)
            if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
                return
        sys.exit(f"{server.label} takes no sends")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        directory = Path(tempfile.mkdtemp(dir=self.data_dir))
        try:
            yield directory
        finally:
            shutil.rmtree(directory)
            # Freeing the blocks must not fall into the next run.
            os.sync()

    @contextmanager
    def ringmq(
        self, binary: Path, label: str, flags: str = "", placement: Placement = SECOND_HALF
    ) -> Iterator[Broker]:
        with (
            self.scratch() as directory,
            self.ringmq_in(directory, binary, label, flags, placement=placement) as server,
        ):
            yield server

    @contextmanager
    def ringmq_in(
        self,
        directory: Path,
        binary: Path,
        label: str,
        flags: str = "",
        open_files: int = 0,
        placement: Placement = SECOND_HALF,
    ) -> Iterator[Broker]:
        """The store is `directory / STORE`. The server is killed afterwards."""
        limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
        words = flags.split()
        if cores := listed(placement.broker):
            words += ["--cores", cores]
        if "--retention-size" not in flags:
            words += ["--retention-size", DISK_CAP]
        with Server(binary, "standalone", directory / STORE, words, inside=limit) as it:
            yield Broker(label, it.ports.namesrv, it.pid, listed(placement.generator))

    @contextmanager
    def floor(self, binary: Path, placement: Placement = SECOND_HALF) -> Iterator[Broker]:
        """The floor has one thread, on the first of the broker's CPUs."""
        with self.scratch() as directory:
            command = [str(binary), str(directory / "file"), str((placement.broker or CPUS)[0])]
            with Process(directory / "floor.log", command, "is ready") as floor:
                address = floor.word_after("name server listening on ")
                yield Broker(FLOOR, address, floor.pid, listed(placement.generator))

    @contextmanager
    def apache(self, flush: str) -> Iterator[Broker]:
        with self.scratch() as directory, self.apache_in(directory, flush) as server:
            yield server

    @contextmanager
    def apache_in(self, directory: Path, flush: str, *more: str) -> Iterator[Broker]:
        """Apache's broker on all CPUs, which is its best placement."""
        command, pipe = [str(ROOT / "perf/apache"), str(directory), flush, *more], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as script:
            words = script.stdout.readline().split() if script.stdout else []
            if not words:
                sys.exit("Apache's broker did not start")
            slave = int(words[2]) if len(words) > 2 else None
            yield Broker(f"Apache {flush.upper()}_FLUSH", words[0], int(words[1]), None, slave)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def noting_stolen_share(run: Run) -> Iterator[None]:
    """Adds the share of the machine's CPU time that a hypervisor withheld meanwhile."""

    def ticks() -> list[int]:
        return [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]

    before = ticks()
    yield
    spent = [now - then for now, then in zip(ticks(), before, strict=True)]
    run["stolen_share"] = spent[-1] / max(sum(spent), 1)


def peak_resident_mib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
