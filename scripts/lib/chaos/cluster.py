"""Two name servers and two master-slave pairs, each on a host of its own."""

import json
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

from . import PATIENCE, Failure, say, wait_until
from .network import Host, Network

BROKERS = ["a", "b"]
TOPIC = "chaos"
# Segments are small, so that faults fall on their ends too.
SMALL = "--memory 64MiB --segment-size 2MiB --shards 2"

Row = dict[str, Any]


class Node:
    """A server, which is always started with the flags that it had at first."""

    def __init__(self, host: Host, port: int, directory: Path, command: list[str]) -> None:
        self.host, self.name, self.address = host, host.name, f"{host.ip}:{port}"
        self.data, self.log = directory / self.name, directory / f"{self.name}.log"
        self.command = [*command, "--listen", self.address, "--data-dir", str(self.data)]
        # Held by the fault that has the process down or frozen.
        self.lock = threading.Lock()
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen([*self.host.inside, *self.command], stderr=log)

    def is_ready(self) -> bool:
        self.check_alive()
        return b"is ready" in self.log.read_bytes()[self.log_start :]

    def check_alive(self) -> None:
        if (code := self.process.poll()) is not None:
            last = self.log.read_text().splitlines()[-3:]
            raise Failure("\n".join([f"{self.name} has ended by itself, with {code}:", *last]))

    def signal(self, number: signal.Signals) -> None:
        self.check_alive()
        self.process.send_signal(number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        wait_until(f"{self.name} obeys SIGTERM", lambda: self.process.poll() is not None)
        # A process that is just starting, or changing its role, has no handler yet.
        if self.process.returncode not in [0, -signal.SIGTERM]:
            raise Failure(f"{self.name} ended with {self.process.returncode} on SIGTERM")


class Cluster:
    def __init__(self, binary: Path, directory: Path, replication: str) -> None:
        self.binary, self.network = str(binary), Network()
        self.clients, self.operator = self.network.add("clients"), self.network.add("operator")
        self.name_servers = [
            Node(self.network.add(f"namesrv-{it}"), 9876, directory, [self.binary, "namesrv"])
            for it in [1, 2]
        ]
        self.namesrv = ";".join(it.address for it in self.name_servers)
        self.pairs: dict[str, list[Node]] = {name: [] for name in BROKERS}
        self.await_ready(self.name_servers)
        for name, pair in self.pairs.items():
            for number in [0, 1]:
                host = self.network.add(f"{name}-{number}")
                flags = f"broker --name {name} --id {number} --namesrv {self.namesrv} {SMALL}"
                flags += f" --replication {replication}"
                pair.append(Node(host, 10911, directory, [self.binary, *flags.split()]))
        self.brokers = [node for pair in self.pairs.values() for node in pair]
        self.nodes = [*self.name_servers, *self.brokers]
        self.await_ready(self.brokers)
        self.await_health()
        self.output("topic", "create", TOPIC)

    def await_ready(self, nodes: list[Node]) -> None:
        names = ", ".join(it.name for it in nodes)
        wait_until(f"{names} can serve", lambda: all(it.is_ready() for it in nodes))

    def run(self, *words: str, namesrv: str = "") -> subprocess.CompletedProcess[str]:
        command = [*self.operator.inside, self.binary, *words, "--namesrv", namesrv or self.namesrv]
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 3)
        except subprocess.TimeoutExpired:
            raise Failure(f"`ringmq {' '.join(words)}` hangs") from None

    def output(self, *words: str) -> str:
        if (done := self.run(*words)).returncode != 0:
            raise Failure(f"`ringmq {' '.join(words)}` failed: {done.stderr}")
        return done.stdout

    def replicas(self, namesrv: str = "") -> list[Row]:
        rows: list[Row] = json.loads(
            self.run("cluster", "replicas", "--json", namesrv=namesrv).stdout or "[]"
        )
        return rows

    def master(self, broker: str) -> Node | None:
        """The one with the highest term, if any answers."""
        rows = [it for it in self.replicas() if (it["broker"], it["role"]) == (broker, "master")]
        best = max(rows, key=lambda row: row["term"] or 0, default={})
        return next((it for it in self.pairs[broker] if it.address == best.get("address")), None)

    def partner(self, node: Node) -> Node:
        return next(pair[1 - pair.index(node)] for pair in self.pairs.values() if node in pair)

    def promote(self, broker: str, *flags: str) -> bool:
        done = self.run("cluster", "promote", broker, *flags)
        say(
            f"  promoted a slave of {broker}"
            if done.returncode == 0
            else f"  {done.stderr.strip()}"
        )
        return done.returncode == 0

    def await_health(self, at_rest: bool = False) -> list[Row]:
        """Until each name server lists both pairs, whole. At rest, their logs must end alike."""
        rows: list[Row] = []

        def is_healthy(name_server: Node) -> bool:
            for node in self.nodes:
                node.check_alive()
            rows[:] = self.replicas(name_server.address)
            return all(is_whole([it for it in rows if it["broker"] == b], at_rest) for b in BROKERS)

        try:
            wait_until("the pairs are whole", lambda: all(map(is_healthy, self.name_servers)))
        except Failure as failure:
            raise Failure("\n".join(map(str, [failure, *rows]))) from None
        return rows


def is_whole(pair: list[Row], at_rest: bool) -> bool:
    if sorted(str(it["role"]) for it in pair) != ["master", "slave"]:
        return False
    if any(it["problem"] for it in pair) or pair[0]["term"] != pair[1]["term"]:
        return False
    if at_rest:
        return bool(pair[0]["log_end"] == pair[1]["log_end"])
    lag = next(it["lag_seconds"] for it in pair if it["role"] == "slave")
    return lag is not None and lag < 1
