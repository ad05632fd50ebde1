"""The servers' time: from a fault to the first acknowledgement that a new master gives."""

import asyncio
import json
import socket
import struct
import time
from contextlib import suppress

from lib import Failure
from lib.chaos.network import Host
from lib.remoting import frame

from .sites import BROKER_PORT, LOAD_TOPIC, Site

SENDS_PER_SECOND = 10_000
TICK_SECONDS = 0.01
LOAD_BEFORE_SECONDS = 0.5
GIVE_UP_SECONDS = 90
FIELDS = {"a": "load", "b": LOAD_TOPIC, "c": "TBW102", "d": 4, "e": 0, "f": 0, "g": 0, "h": 0}
SEND = frame(310, bytes(128), **FIELDS)


def numbered(opaque: int) -> bytes:
    """The frame keeps its length, since the opaque has room for seven digits."""
    return TEMPLATE.replace(b"1000000", b"%d" % (1_000_000 + opaque % 9_000_000), 1)


def widened(request: bytes) -> bytes:
    length, header_length = struct.unpack_from(">II", request)
    rest = request[8:].replace(b'"opaque": 1,', b'"opaque": 1000000,', 1)
    return struct.pack(">II", length + 6, header_length + 6) + rest


TEMPLATE = widened(SEND)


async def load(host: Host) -> None:
    """Sends at a fixed rate whatever comes back, for as long as the connection takes it."""
    with suppress(OSError):
        reader, writer = await asyncio.open_connection(host.ip, BROKER_PORT)

        async def discard() -> None:
            with suppress(OSError):
                while await reader.read(1 << 20):
                    pass

        reading, began, count = asyncio.create_task(discard()), time.monotonic(), 0
        try:
            while not reading.done():
                due = int((time.monotonic() - began) * SENDS_PER_SECOND)
                writer.write(b"".join(map(numbered, range(count, due))))
                count = due
                await writer.drain()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            reading.cancel()
            writer.transport.abort()


async def ask(host: Host, old: Host, acknowledged: asyncio.Future[float]) -> None:
    """One send. A message's id begins with the address of the node that has stored it."""
    with suppress(OSError, asyncio.IncompleteReadError):
        reader, writer = await asyncio.open_connection(host.ip, BROKER_PORT)
        try:
            writer.write(SEND)
            header_length = struct.unpack(">II", await reader.readexactly(8))[1]
            reply = json.loads(await reader.readexactly(header_length))
        finally:
            writer.transport.abort()
        if reply["code"] == 0 and not acknowledged.done():
            stored_at = socket.inet_ntoa(bytes.fromhex(reply["extFields"]["msgId"][:8]))
            if stored_at != old.ip:
                acknowledged.set_result(time.monotonic())


async def measure(site: Site, fault: str, master: Host) -> float:
    survivors = [it for it in site.nodes if it is not master]
    acknowledged: asyncio.Future[float] = asyncio.get_running_loop().create_future()
    tasks = {asyncio.create_task(load(master))}
    await asyncio.sleep(LOAD_BEFORE_SECONDS)
    began = time.monotonic()
    with site.suffering(fault, master):
        # A master that hands over passes its load on. Any other load has to move.
        if fault != "hand-over":
            tasks.add(asyncio.create_task(load(survivors[0])))
        while not acknowledged.done():
            if (waited := time.monotonic() - began) > GIVE_UP_SECONDS:
                raise Failure(f"{site.label} has no new master {GIVE_UP_SECONDS} s after the fault")
            tasks |= {asyncio.create_task(ask(it, master, acknowledged)) for it in survivors}
            await asyncio.wait([acknowledged], timeout=max(TICK_SECONDS, waited / 100))
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return acknowledged.result() - began


def seconds_to_new_master(site: Site, fault: str) -> float:
    return asyncio.run(measure(site, fault, site.await_health()))
