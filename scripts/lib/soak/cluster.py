"""A name server, a master and its synchronous slave, on loopback."""

from contextlib import ExitStack
from pathlib import Path

from .. import wait_until
from ..launcher import Cli, Row, Server, is_whole
from .plan import Plan


class Cluster:
    """The servers end with `stack`."""

    def __init__(self, binary: Path, directory: Path, plan: Plan, stack: ExitStack) -> None:
        self.directory = directory
        self.name_server = Server(binary, "namesrv", directory / "namesrv", watched=True)
        self.cli = Cli(binary, stack.enter_context(self.name_server).address)

        def start(name: str, *more: str) -> Server:
            flags = ["--namesrv", self.cli.namesrv, *plan.broker_flags(), *more]
            broker = Server(binary, "broker", directory / name, flags, watched=True)
            return stack.enter_context(broker)

        self.master, self.slave = start("master"), start("slave", "--id", "1")
        self.servers = [self.name_server, self.master, self.slave]
        self.await_slave()

    def await_replicas(self, what: str, at_rest: bool) -> list[Row]:
        rows: list[Row] = []

        def is_healthy() -> bool:
            for server in self.servers:
                server.check_alive()
            rows[:] = self.cli.replicas()
            return is_whole(rows, at_rest)

        wait_until(what, is_healthy)
        return rows

    def await_slave(self) -> None:
        self.await_replicas("the slave has caught up", at_rest=True)

    def log_starts(self) -> dict[str, int]:
        rows = self.await_replicas("the slave follows the master", at_rest=False)
        return {row["role"]: row["log_start"] for row in rows}

    def stop_and_verify(self) -> list[str]:
        """Returns what is wrong with the stores."""
        problems = []
        for server in [self.slave, self.master]:
            server.stop()
            problems += server.damage()
        return problems

    def logged(self, level: str) -> list[str]:
        return [line for server in self.servers for line in server.logged(level)]
