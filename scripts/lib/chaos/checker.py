"""Compares what the clients saw with what the cluster has. Each check returns what is wrong."""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from .cluster import TOPIC, Cluster, Node
from .load import Load, Message

# As Label.java has it.
NUMBER_IN_BODY = slice(1, 9)
SEGMENT_HEADER_BYTES = 4096
# Magic, checksum, offset, distance to the next frame, length of the records, and the rest.
FRAME_HEADER = struct.Struct(">4s4xQII36x")


def read_topic(cluster: Cluster) -> list[Message]:
    messages = []
    for it in cluster.cli.messages("consume", TOPIC, "--no-wait"):
        body = it["body"].encode() if "body" in it else bytes.fromhex(it["body_hex"])
        number = int.from_bytes(body[NUMBER_IN_BODY], "big")
        messages.append(Message(it["broker"], it["queue"], it["offset"], number, zlib.crc32(body)))
    return messages


def some(what: str, examples: list[Message] | list[str]) -> list[str]:
    return [f"{len(examples):,} {what}, such as {examples[0]}"] if examples else []


def check_messages(load: Load, stored: list[Message]) -> list[str]:
    acknowledged, kept = set(load.acknowledged), set(stored)
    return [
        *some("acknowledged messages are not at their offsets", sorted(acknowledged - kept)),
        *some("acknowledged messages were never consumed", sorted(acknowledged - load.consumed)),
        *some("consumed messages are not at their offsets", sorted(load.consumed - kept)),
        *some("messages do not follow the one before in their queue", after_gaps(stored)),
        *some("messages are out of order", out_of_order(stored, load.acknowledged)),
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


def frames(node: Node, end: int) -> Iterator[tuple[int, bytes]]:
    """The log's frames before `end` with their offsets, as docs/disk-format.md has them."""
    at = SEGMENT_HEADER_BYTES
    for segment in sorted((node.data / "commitlog").glob("[0-9]*")):
        base, data = int(segment.name), segment.read_bytes()
        while base <= at < min(end, base + len(data) - FRAME_HEADER.size + 1):
            magic, offset, distance, length = FRAME_HEADER.unpack_from(data, at - base)
            if (magic, offset) != (b"RQFR", at) or distance == 0:
                break
            yield at, data[at - base : at - base + FRAME_HEADER.size + length]
            at += distance
    yield at, b""


def check_pair(one: Node, other: Node, end: int) -> list[str]:
    """Both are stopped, and said before that their logs reach `end`."""
    at = 0
    for ours, theirs in zip_longest(frames(one, end), frames(other, end), fillvalue=(-1, b"")):
        at = max(ours[0], theirs[0])
        if ours != theirs:
            return [f"the logs of {one.name} and {other.name} differ at offset {at}"]
    return [] if at >= end else [f"the logs of {one.name} and {other.name} end at {at}, not {end}"]
