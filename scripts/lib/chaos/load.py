"""Apache's Java clients at work, and the history of their messages."""

from pathlib import Path

from .. import PATIENCE, wait_until
from ..history import History
from ..java import FAILED_SEND, Driver
from .cluster import BROKERS, Cluster

# How often the clients ask for routes, as Clients.java has it.
ROUTE_SECONDS = 1
JVM = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class Load(History):
    def __init__(self, cluster: Cluster, classpath: str, directory: Path, pinned: bool) -> None:
        """With `pinned`, some senders keep to one broker, and so cannot retry on another."""
        history = directory / "history.log"
        self.driver = Driver(directory, classpath, JVM, PATIENCE, cluster.clients.inside)
        self.driver.ask("chaos", cluster.namesrv, history, *(BROKERS if pinned else []))
        super().__init__(history)

    def refresh(self) -> bool:
        self.driver.check_alive()
        self.read()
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
