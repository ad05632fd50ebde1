"""The loads that every peer is given, and what a peer has to provide."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum
from statistics import median
from typing import Protocol

from ..servers import Run

BATCH_BYTES = 128_000


class Sends(Enum):
    BATCHED = "batched"
    UNBATCHED = "unbatched"
    SINGLE = "one at a time"


@dataclass(frozen=True)
class Case:
    size: int
    sends: Sends
    durable: bool

    @property
    def batch(self) -> int:
        return BATCH_BYTES // self.size if self.sends is Sends.BATCHED else 1

    @property
    def load(self) -> str:
        size = f"{self.size >> 10} KiB" if self.size >= 1024 else f"{self.size} B"
        return f"{size}, {self.sends.value}"

    def __str__(self) -> str:
        return f"{self.load}, {'durable' if self.durable else 'unsynced'}"


CASES = [
    Case(size, sends, durable)
    for durable in [True, False]
    for sends in Sends
    for size in ([1024] if sends is Sends.SINGLE else [128, 1024])
]


class Topic(Protocol):
    """Empty at first, on a server that runs."""

    @property
    def server_pid(self) -> int: ...

    def send(self, count: int) -> Run:
        """What the client reports: `messages`, `messages_per_second` and `ack_us`."""

    def stored(self) -> int:
        """What the server reports."""


@dataclass(frozen=True)
class Setup:
    """One way for a peer to run a case."""

    peer: str
    case: Case
    # In Markdown, for the table.
    settings: str
    topic: Callable[[], AbstractContextManager[Topic]] = field(compare=False)

    def __str__(self) -> str:
        return f"{self.case}, {self.peer}"


class Peer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str: ...

    def setups(self, case: Case) -> list[Setup]:
        """Those that may be its fastest. Which one is depends on the machine."""


def together(clients: list[Run]) -> Run:
    """Clients that started at once: the rate until the last had ended, and median percentiles."""
    messages = sum(it["messages"] for it in clients)
    seconds = max(it["messages"] / it["messages_per_second"] for it in clients)
    ack = {key: median(it["ack_us"][key] for it in clients) for key in ["p50", "p99"]}
    return {"messages": messages, "messages_per_second": messages / seconds, "ack_us": ack}
