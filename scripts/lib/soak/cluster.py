"""A name server, three controllers, a broker of three nodes and a console, all on loopback."""

from contextlib import ExitStack
from pathlib import Path

from .. import Failure
from ..launcher import Cli, Console, Kind, Ports, Row, Server

BROKER = "broker-a"
NUMBERS = [1, 2, 3]


class Cluster:
    """Every node gets `flags`. The servers end with `stack`."""

    def __init__(self, binary: Path, directory: Path, flags: list[str], stack: ExitStack) -> None:
        def start(kind: Kind, name: str, words: list[str], address: str = "") -> Server:
            server = Server(binary, kind, directory / name, words, address=address, watched=True)
            return stack.enter_context(server)

        self.directory = directory
        self.name_server = start("namesrv", "namesrv", [])
        self.cli = Cli(binary, self.name_server.address)
        # Each block has one controller's address and one node's for gRPC, and must stay claimed.
        self.ports = {n: Ports() for n in NUMBERS}
        group = ["--controllers", ";".join(it.namesrv for it in self.ports.values())]
        self.grpc_endpoints = ";".join(it.broker for it in self.ports.values())
        self.controllers = [
            start("controller", f"controller-{n}", group, it.namesrv)
            for n, it in self.ports.items()
        ]
        self.archive_flags = ["--archive", str(directory / "archive")]
        flags = [*flags, *group, *self.archive_flags, "--namesrv", self.cli.namesrv]
        self.nodes = [
            start("broker", f"node-{n}", [*flags, "--grpc-listen", it.broker])
            for n, it in self.ports.items()
        ]
        # The lasting node is never restarted, so whatever it leaks adds up over the whole run.
        self.lasting, *self.others = self.nodes
        self.servers = [self.name_server, *self.controllers, *self.nodes]
        self.await_whole()
        if self.master is not self.lasting:
            self.promote(self.lasting)
        console = Console(binary, directory / "console.log", self.cli.namesrv)
        self.console = stack.enter_context(console)

    def await_whole(self, at_rest: bool = False) -> None:
        """Waits until every node is in the sync set, and notes the master and its term."""
        rows = self.cli.await_whole([BROKER], self.servers, at_rest, len(self.nodes))
        self.rows: dict[Server, Row] = {
            node: row for node in self.nodes for row in rows if row["address"] == node.address
        }
        self.master = next(node for node, row in self.rows.items() if row["role"] == "master")
        self.term: int = self.rows[self.master]["term"]

    def promote(self, node: Server) -> None:
        self.cli.output("cluster", "promote", BROKER, "--id", str(self.rows[node]["id"]))
        self.await_whole()
        if self.master is not node:
            raise Failure(f"a hand-over to {node.name} has left {self.master.name} the master")

    def log_start(self) -> int:
        """Before this offset the log had expired on every node, at the latest `await_whole`."""
        return min(int(it["log_start"]) for it in self.rows.values())

    def logged(self, level: str) -> list[str]:
        return [line for it in [*self.servers, self.console] for line in it.logged(level)]
