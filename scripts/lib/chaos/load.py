"""Apache's Java clients at work, and what they report."""

import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from . import Failure, wait_until
from .cluster import BROKERS, TOPIC, Cluster

# How often the clients ask for routes.
ROUTE_SECONDS = 1


class Message(NamedTuple):
    broker: str
    queue: int
    offset: int
    sender: int
    number: int
    crc: int

    @classmethod
    def parse(cls, text: str) -> "Message":
        broker, *numbers = text.split()
        return cls(broker, *map(int, numbers))


class Load:
    def __init__(self, cluster: Cluster, classpath: str, directory: Path, pinned: bool) -> None:
        """With `pinned`, some senders keep to one broker, and so cannot retry on another."""
        self.acknowledged: list[Message] = []
        self.by_broker: Counter[str] = Counter()
        self.consumed: set[Message] = set()
        self.failed: list[str] = []
        self.sending, self.log = True, directory / "clients.log"
        self.history = (directory / "history.log").open("w", buffering=1)
        command = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        command += [f"-Duser.home={directory}", "-cp", classpath, "ringmq.chaos.Load"]
        command += [cluster.namesrv, TOPIC, str(ROUTE_SECONDS), *(BROKERS if pinned else [])]
        command, pipe = [*cluster.clients.inside, *command], subprocess.PIPE
        with self.log.open("w") as log:
            self.java = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self) -> None:
        for line in self.java.stdout or []:
            self.history.write(f"{time.time():.3f} {line}")
            match line.strip().split(" ", 1):
                case ["acknowledged", text]:
                    self.acknowledged.append(Message.parse(text))
                    self.by_broker[self.acknowledged[-1].broker] += 1
                case ["consumed", text]:
                    self.consumed.add(Message.parse(text))
                case ["failed", text]:
                    self.failed.append(text)
                case ["quiet"]:
                    self.sending = False

    def check_alive(self) -> bool:
        if self.java.poll() is not None:
            raise Failure(f"the Java clients have ended:\n{self.log.read_text()}")
        return True

    def await_progress(self) -> None:
        before = self.by_broker.copy()
        wait_until(
            "every broker acknowledges sends",
            lambda: self.check_alive() and all(self.by_broker[b] > before[b] + 20 for b in BROKERS),
        )

    def stop_sending(self) -> None:
        assert self.java.stdin
        self.java.stdin.close()
        wait_until("the last sends have ended", lambda: self.check_alive() and not self.sending)

    def end(self) -> None:
        self.java.kill()
        self.reader.join()
