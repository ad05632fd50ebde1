"""Two name servers and two master-slave pairs, each on a host of its own."""

import signal
import threading
from dataclasses import replace
from pathlib import Path
from typing import Literal

from .. import PATIENCE, say
from ..launcher import Cli, Row, Server
from .network import Host, Network

BROKERS = ["a", "b"]
TOPIC = "chaos"
# Segments are small, so that faults fall on their ends too.
SMALL = "--memory 64MiB --segment-size 2MiB --shards 2"


class Node(Server):
    """A server on a host of its own, which is always started with the flags it had at first."""

    def __init__(
        self,
        binary: Path,
        kind: Literal["namesrv", "broker"],
        host: Host,
        directory: Path,
        flags: str = "",
    ) -> None:
        self.host = host
        # Held by the fault that has the process down or frozen.
        self.lock = threading.Lock()
        data, address = directory / host.name, f"{host.ip}:{9876 if kind == 'namesrv' else 10911}"
        super().__init__(binary, kind, data, flags.split(), address=address, inside=host.inside)

    def terminate(self) -> None:
        """A fault may have just started the process, which then has no handler yet."""
        self.stop(codes=[0, -signal.SIGTERM])


class Cluster:
    def __init__(self, binary: Path, directory: Path, replication: str) -> None:
        self.network = Network()
        self.clients, self.operator = self.network.add("clients"), self.network.add("operator")
        self.name_servers = [
            Node(binary, "namesrv", self.network.add(f"namesrv-{it}"), directory) for it in [1, 2]
        ]
        self.namesrv = ";".join(it.address for it in self.name_servers)
        self.cli = Cli(binary, self.namesrv, self.operator.inside, PATIENCE * 3)
        self.pairs: dict[str, list[Node]] = {name: [] for name in BROKERS}
        for node in self.name_servers:
            node.await_ready()
        for name, pair in self.pairs.items():
            for number in [0, 1]:
                host = self.network.add(f"{name}-{number}")
                flags = f"--name {name} --id {number} --namesrv {self.namesrv} {SMALL}"
                flags += f" --replication {replication}"
                pair.append(Node(binary, "broker", host, directory, flags))
        self.brokers = [node for pair in self.pairs.values() for node in pair]
        self.nodes = [*self.name_servers, *self.brokers]
        for node in self.brokers:
            node.await_ready()
        self.await_health()
        self.cli.output("topic", "create", TOPIC)

    def master(self, broker: str) -> Node | None:
        """The one with the highest term, if any answers."""
        masters = [it for it in self.cli.replicas() if it["role"] == "master"]
        rows = [it for it in masters if it["broker"] == broker]
        best = max(rows, key=lambda row: row["term"] or 0, default={})
        return next((it for it in self.pairs[broker] if it.address == best.get("address")), None)

    def partner(self, node: Node) -> Node:
        return next(pair[1 - pair.index(node)] for pair in self.pairs.values() if node in pair)

    def promote(self, broker: str, *flags: str) -> bool:
        done = self.cli.run("cluster", "promote", broker, *flags)
        say(
            f"  promoted a slave of {broker}"
            if done.returncode == 0
            else f"  {done.stderr.strip()}"
        )
        return done.returncode == 0

    def await_health(self, at_rest: bool = False) -> list[Row]:
        """Until each name server lists both pairs, whole. At rest, their logs must end alike."""
        for name_server in self.name_servers:
            cli = replace(self.cli, namesrv=name_server.address)
            rows = cli.await_pairs(BROKERS, self.nodes, at_rest)
        return rows
