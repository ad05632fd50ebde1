"""Compares the logs of a broker's nodes, frame for frame."""

import struct
from collections.abc import Iterator
from itertools import zip_longest

from .cluster import Node

SEGMENT_HEADER_BYTES = 4096
# Magic, checksum, offset, distance to the next frame, length of the records, and the rest.
FRAME_HEADER = struct.Struct(">4s4xQII36x")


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
