"""A name server, a master and its slave on loopback, each with its HTTP endpoints."""

from contextlib import ExitStack
from pathlib import Path

from .launcher import Cli, Server


class Pair:
    """Both brokers get `flags`. The servers end with `stack`."""

    def __init__(self, binary: Path, directory: Path, flags: list[str], stack: ExitStack) -> None:
        self.directory = directory
        self.name_server = Server(binary, "namesrv", directory / "namesrv", watched=True)
        self.cli = Cli(binary, stack.enter_context(self.name_server).address)

        def start(name: str, *more: str) -> Server:
            words = ["--namesrv", self.cli.namesrv, *flags, *more]
            broker = Server(binary, "broker", directory / name, words, watched=True)
            return stack.enter_context(broker)

        self.master, self.slave = start("master"), start("slave", "--id", "1")
        self.servers = [self.name_server, self.master, self.slave]
        self.cli.await_whole(["broker-a"], self.servers, at_rest=True)
