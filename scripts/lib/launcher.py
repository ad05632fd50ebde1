"""Starts servers, picks their ports, waits until they are ready, and stops them."""

import json
import os
import random
import socket
import subprocess
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals
from typing import Any, Literal, TypeVar

from . import PATIENCE, Failure, output_of, run, wait_until

# The blocks of tests/server/support/ports.rs, below the ports of outgoing connections.
PORT_BLOCKS = range(24_000, 32_000, 4)
# The kernel kills a child when the thread that started it ends, so one lasting thread starts all.
DIES_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
PARENT_THREAD = ThreadPoolExecutor(1)
# A proxy in the environment must not get requests for loopback.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Standalone servers' consoles would all want one port. A release without one ignores the variable.
os.environ["RINGMQ_CONSOLE"] = os.environ["RINGMQ_GRPC_LISTEN"] = "off"

Row = dict[str, Any]
Kind = Literal["standalone", "namesrv", "broker", "controller"]
P = TypeVar("P", bound="Process")


class Ports:
    """Free loopback addresses. Holding the UDP port of the first keeps other runs off them."""

    def __init__(self) -> None:
        for first in random.sample(PORT_BLOCKS, 100):
            block = range(first, first + PORT_BLOCKS.step)
            with suppress(OSError):
                self.claim = socket.socket(type=socket.SOCK_DGRAM)
                self.claim.bind(("127.0.0.1", first))
                for port in block:
                    socket.create_server(("127.0.0.1", port)).close()
                self.vip, self.namesrv, self.broker, self.http = (f"127.0.0.1:{it}" for it in block)
                return
        raise Failure("found no free ports")


def http_get(address: str, path: str) -> str:
    with OPENER.open(f"http://{address}{path}", timeout=PATIENCE) as response:
        return str(response.read().decode())


class Process:
    """A child that appends to a log, and ends with its `with` block or else with this script.

    It counts as ready once it has logged `ready`, and a `with` block waits for that.
    """

    def __init__(
        self, log: Path, command: Sequence[str | Path], ready: str = "", piped: bool = False
    ) -> None:
        self.name, self.log, self.command = log.stem, log, command
        self.ready, self.piped = ready, piped
        self.start()

    def __enter__(self: P) -> P:
        self.await_ready()
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    @property
    def pid(self) -> int:
        return self.child.pid

    def start(self) -> None:
        """Runs the command, also after an earlier run has ended. Does not wait."""
        with self.log.open("ab") as log:
            self.log_start = log.tell()
            self.child = PARENT_THREAD.submit(
                lambda: subprocess.Popen(
                    [*DIES_WITH_PARENT, *self.command],
                    stdin=subprocess.PIPE if self.piped else subprocess.DEVNULL,
                    stdout=subprocess.PIPE if self.piped else log,
                    stderr=log,
                    text=True,
                )
            ).result()

    def output(self) -> str:
        """What the process has logged since its latest start."""
        return self.log.read_bytes()[self.log_start :].decode(errors="replace")

    def logged(self, level: str) -> list[str]:
        """The lines of that level, from all starts."""
        lines = self.log.read_text(errors="replace").splitlines()
        return [f"{self.name}: {line}" for line in lines if line.split()[1:2] == [level]]

    def word_after(self, words: str) -> str:
        return self.output().split(words)[1].split()[0]

    def is_running(self) -> bool:
        return self.child.poll() is None

    def check_alive(self) -> None:
        if not self.is_running():
            heading = f"{self.name} has ended by itself, with {self.child.returncode}:"
            raise Failure("\n".join([heading, *self.output().splitlines()[-20:]]))

    def await_ready(self) -> None:
        def is_ready() -> bool:
            if self.ready in self.output():
                return True
            self.check_alive()
            return False

        # perf/limits times starts, so the pause is short.
        wait_until(f"{self.name} is ready", is_ready, pause=0.02)

    def signal(self, number: Signals) -> None:
        self.check_alive()
        self.child.send_signal(number)

    def kill(self) -> None:
        self.signal(SIGKILL)
        self.child.wait()

    def stop(self, codes: Sequence[int] = (0,)) -> None:
        """Sends SIGTERM, and checks that the process ends with one of `codes`."""
        self.signal(SIGTERM)
        self.await_end(codes)

    def await_end(self, codes: Sequence[int] = (0,)) -> None:
        wait_until(f"{self.name} obeys SIGTERM", lambda: not self.is_running())
        if self.child.returncode not in codes:
            raise Failure(f"{self.name} ended with {self.child.returncode} on SIGTERM")


class Server(Process):
    """A RingMQ server of any release, which is named after its data directory and logs beside it.

    Its ports are free ones unless `address` says where to listen, and stay its own while it is
    down. `watched` turns on its HTTP endpoints. `inside` is a command to run it under.
    """

    def __init__(
        self,
        binary: Path,
        kind: Kind,
        data: Path,
        flags: Sequence[str] = (),
        *,
        address: str = "",
        watched: bool = False,
        inside: Sequence[str] = (),
    ) -> None:
        self.binary, self.data = binary, data
        if not address or watched or kind == "standalone":
            self.ports = Ports()
        has_broker = kind in ["standalone", "broker"]
        self.address = address or (self.ports.broker if has_broker else self.ports.namesrv)
        command = [*inside, str(binary), kind, "--listen", self.address, "--data-dir", str(data)]
        command += ["--namesrv-listen", self.ports.namesrv] if kind == "standalone" else []
        command += ["--http", self.ports.http] if watched else []
        super().__init__(data.with_suffix(".log"), [*command, *flags], "is ready")

    def metrics(self) -> dict[str, float]:
        """Each series, by its name and labels."""
        lines = http_get(self.ports.http, "/metrics").splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def metric(self, name: str) -> float:
        """The sum of the series of that name."""
        values = [value for it, value in self.metrics().items() if it.split("{")[0] == name]
        if not values:
            raise Failure(f"{self.name} does not report {name}")
        return sum(values)

    def damage(self, binary: Path | None = None, flags: Sequence[str] = ()) -> list[str]:
        """What `store verify` of its own binary, or of another, finds in the stopped store."""
        done = run([binary or self.binary, "store", "verify", "--data-dir", self.data, *flags])
        return [f"{self.name} is damaged:\n{done.stdout}{done.stderr}"] if done.returncode else []


class Console(Process):
    """`ringmq console` on a free port. Its pages are below `url`."""

    def __init__(self, binary: Path, log: Path, namesrv: str, flags: Sequence[str] = ()) -> None:
        self.ports = Ports()
        self.url = f"http://{self.ports.http}"
        command = [str(binary), "console", "--listen", self.ports.http, "--namesrv", namesrv]
        super().__init__(log, [*command, *flags], "is ready")


@dataclass(frozen=True)
class Cli:
    """The `ringmq` command line, aimed at some name servers."""

    binary: Path
    namesrv: str
    inside: Sequence[str] = ()
    patience: float = PATIENCE

    def command(self, *words: str) -> list[str]:
        return [*self.inside, str(self.binary), *words, "--namesrv", self.namesrv]

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return run(self.command(*words), patience=self.patience)

    def output(self, *words: str, text: str = "") -> str:
        return output_of(self.command(*words), text, self.patience)

    def messages(self, *words: str) -> list[Row]:
        return [json.loads(line) for line in self.output(*words, "--json").splitlines()]

    def replicas(self) -> list[Row]:
        """No rows, if no name server answers."""
        return list(json.loads(self.run("cluster", "replicas", "--json").stdout or "[]"))

    def await_whole(
        self, brokers: list[str], servers: Sequence[Server], at_rest: bool, nodes: int = 0
    ) -> list[Row]:
        """Returns the replicas once each broker is whole, and at least `nodes` are listed in all.

        No server may end meanwhile.
        """
        rows: list[Row] = []

        def are_whole() -> bool:
            for server in servers:
                server.check_alive()
            rows[:] = self.replicas()
            if len(rows) < nodes:
                return False
            return all(is_whole([it for it in rows if it["broker"] == b], at_rest) for b in brokers)

        try:
            wait_until("the brokers are whole", are_whole)
        except Failure as failure:
            raise Failure("\n".join(map(str, [failure, *rows]))) from None
        return rows


def is_whole(replicas: list[Row], at_rest: bool) -> bool:
    """A master, and slaves that follow it closely. At rest, their logs must end alike."""
    slaves = [it for it in replicas if it["role"] == "slave"]
    if not slaves or [it["role"] for it in replicas if it not in slaves] != ["master"]:
        return False
    if any(it["problem"] or False in [it.get("in_sync_set"), it.get("sound")] for it in replicas):
        return False
    if len({(it["term"], at_rest and it["log_end"]) for it in replicas}) > 1:
        return False
    return all(it["lag_seconds"] is not None and it["lag_seconds"] < 1 for it in slaves)
