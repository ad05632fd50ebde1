"""What Apache's clients saw of one topic, and how that compares with what the topic has."""

import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from .launcher import Cli

# As Label.java has it.
NUMBER_IN_BODY = slice(1, 9)


class Message(NamedTuple):
    broker: str
    queue: int
    offset: int
    # Messages are numbered in the order in which their sends began.
    number: int
    crc: int


class History:
    """The file in which Ledger.java notes each acknowledgement, delivery and failed send."""

    def __init__(self, path: Path) -> None:
        # The sender of each.
        self.acknowledged: dict[Message, int] = {}
        self.by_broker: Counter[str] = Counter()
        self.consumed: set[Message] = set()
        self.failed: list[str] = []
        self.file, self.partial_line = path.open(errors="replace"), ""

    def read(self) -> None:
        """Takes in the lines that have been added."""
        *lines, self.partial_line = (self.partial_line + self.file.read()).split("\n")
        for line in lines:
            match line.split()[1:]:
                case ["acknowledged", broker, *numbers, sender]:
                    self.acknowledged[Message(broker, *map(int, numbers))] = int(sender)
                    self.by_broker[broker] += 1
                case ["consumed", broker, *numbers]:
                    self.consumed.add(Message(broker, *map(int, numbers)))
                case ["failed", *cause]:
                    self.failed.append(" ".join(cause))


def read_topic(cli: Cli, topic: str) -> list[Message]:
    messages = []
    for it in cli.messages("consume", topic, "--no-wait"):
        body = it["body"].encode() if "body" in it else bytes.fromhex(it["body_hex"])
        number = int.from_bytes(body[NUMBER_IN_BODY], "big")
        messages.append(Message(it["broker"], it["queue"], it["offset"], number, zlib.crc32(body)))
    return messages


def some(what: str, examples: list[Message] | list[str]) -> list[str]:
    return [f"{len(examples):,} {what}, such as {examples[0]}"] if examples else []


def check_messages(history: History, stored: list[Message]) -> list[str]:
    acknowledged, kept = set(history.acknowledged), set(stored)
    return [
        *some("acknowledged messages are not at their offsets", sorted(acknowledged - kept)),
        *some("acknowledged messages were never consumed", sorted(acknowledged - history.consumed)),
        *some("consumed messages are not at their offsets", sorted(history.consumed - kept)),
        *some("messages do not follow the one before in their queue", after_gaps(stored)),
        *some("messages are out of order", out_of_order(stored, history.acknowledged)),
    ]


def after_gaps(stored: list[Message]) -> list[Message]:
    ends: Counter[tuple[str, int]] = Counter()
    wrong = []
    for it in stored:
        if it.offset != ends[it.broker, it.queue]:
            wrong.append(it)
        ends[it.broker, it.queue] = it.offset + 1
    return wrong


def out_of_order(stored: list[Message], senders: dict[Message, int]) -> list[Message]:
    """A sender awaits each send, so the numbers of its acknowledged ones rise within a queue."""
    latest: dict[tuple[str, int, int], int] = {}
    wrong = []
    for it in filter(senders.__contains__, stored):
        if it.number <= latest.get((it.broker, it.queue, senders[it]), -1):
            wrong.append(it)
        latest[it.broker, it.queue, senders[it]] = it.number
    return wrong
