"""Apache's Java clients at work, and the history of their messages."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from .. import PATIENCE, wait_until
from ..java import FAILED_SEND, Driver
from .cluster import BROKERS, Cluster

# How often the clients ask for routes, as Clients.java has it.
ROUTE_SECONDS = 1
JVM = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class Message(NamedTuple):
    broker: str
    queue: int
    offset: int
    # Messages are numbered in the order in which their sends began.
    number: int
    crc: int


class Load:
    def __init__(self, cluster: Cluster, classpath: str, directory: Path, pinned: bool) -> None:
        """With `pinned`, some senders keep to one broker, and so cannot retry on another."""
        # The sender of each.
        self.acknowledged: dict[Message, int] = {}
        self.by_broker: Counter[str] = Counter()
        self.consumed: set[Message] = set()
        self.failed: list[str] = []
        history = directory / "history.log"
        self.driver = Driver(directory, classpath, JVM, PATIENCE, cluster.clients.inside)
        self.driver.ask("chaos", cluster.namesrv, history, *(BROKERS if pinned else []))
        self.history, self.partial_line = history.open(errors="replace"), ""

    def refresh(self) -> bool:
        """Takes in the lines that Ledger.java has added to the history."""
        self.driver.check_alive()
        *lines, self.partial_line = (self.partial_line + self.history.read()).split("\n")
        for line in lines:
            match line.split()[1:]:
                case ["acknowledged", broker, *numbers, sender]:
                    self.acknowledged[Message(broker, *map(int, numbers))] = int(sender)
                    self.by_broker[broker] += 1
                case ["consumed", broker, *numbers]:
                    self.consumed.add(Message(broker, *map(int, numbers)))
                case ["failed", *cause]:
                    self.failed.append(" ".join(cause))
        return True

    def await_progress(self) -> None:
        self.refresh()
        before = self.by_broker.copy()
        wait_until(
            "every broker acknowledges sends",
            lambda: self.refresh() and all(self.by_broker[b] > before[b] + 20 for b in BROKERS),
        )

    def stop_sending(self) -> None:
        self.driver.ask("stop")
        self.refresh()

    def end(self) -> list[str]:
        """Returns the ledger's problems, but for failed sends, which faults may cause."""
        problems = self.driver.report().describe_problems()
        self.refresh()
        self.driver.kill()
        return [text for what, text in problems.items() if what != FAILED_SEND]
