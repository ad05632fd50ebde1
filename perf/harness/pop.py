"""Consumption by POP: beside Apache's broker, and at RingMQ's limits."""

import json
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import tables
from .servers import Broker, Rig
from .tables import APACHE, CPU, MIB, OURS, RATE, Results, at_least, at_most, markdown

CROWD = 1000
PACED = "--size 1KiB --groups 1 --rate 10000"
SCENARIOS = {
    # Nothing is sent meanwhile, so all of the broker's CPU time is that of POPs and acks.
    "pop-backlog": "--connections 0 --replay popped --pop",
    "pop-10k": f"{PACED} --pop",
    "pop-10k-crowded": f"{PACED} --pop {CROWD + 16}",
}
BACKLOG = "--size 128 --groups 0 --topic popped --messages 5000000"
TO_CONSUMER = "end_to_end_us.p99"
POP, ROUTE = 200050, 105
RETURNS, INVISIBLE_MS = 1000, 10


def measure(rig: Rig, server: Broker, results: Results, turn: int) -> None:
    for name, flags in SCENARIOS.items():
        run = rig.measure(server, name, turn, flags)
        if run["replay"]:
            run[RATE] = run["replay"]["messages"] / run["seconds"]
        results.add(name, run)


def compare(rig: Rig, apache: Broker, turns: int, warmup: int) -> str:
    rig.load(apache, BACKLOG)
    deadline, results = time.monotonic() + warmup, Results()
    while time.monotonic() < deadline:
        for flags in SCENARIOS.values():
            rig.load(apache, f"{flags} --duration 5s")
    for turn in range(turns):
        measure(rig, apache, results, turn)
        with rig.paused(apache), rig.ringmq(rig.generator, OURS) as server:
            rig.load(server, BACKLOG)
            measure(rig, server, results, turn)
    return f"{goals(results)}\n{tables.medians(results)}"


def goals(results: Results) -> str:
    def times_less(scenario: str, path: str) -> float:
        return results.ratio(scenario, path, APACHE, OURS)

    alone, crowded = (results.median(it, OURS, TO_CONSUMER) for it in list(SCENARIOS)[1:])
    rate = results.ratio("pop-backlog", RATE, OURS, APACHE)
    rows = [
        at_least("Popped and acknowledged one by one: times Apache's rate", rate, 10),
        at_least("… times less CPU a message", times_less("pop-backlog", CPU), 10),
        at_least(
            "10,000/s: times lower p99 to the consumer", times_less("pop-10k", TO_CONSUMER), 5
        ),
        at_most(f"… with {CROWD:,} idle consumers, times that p99", crowded / alone, 1.1),
    ]
    return markdown(["POP on RingMQ with `--flush sync`", "Measured", "Goal", ""], rows)


class Connection:
    """Just enough of the protocol to POP and never acknowledge."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self.stream = socket.create_connection((host, int(port))).makefile("rwb")

    def call(self, code: int, **fields: object) -> tuple[dict[str, Any], bytes]:
        texts = {name: str(value) for name, value in fields.items()}
        header = json.dumps({"code": code, "opaque": 0, "extFields": texts}).encode()
        self.stream.write(struct.pack(">II", 4 + len(header), len(header)) + header)
        self.stream.flush()
        length, header_length = struct.unpack(">II", self.stream.read(8))
        frame = self.stream.read(length - 4)
        return json.loads(frame[:header_length]), frame[header_length:]

    def pop(self, group: str, topic: str, most: int, invisible_ms: int) -> int:
        """Returns how many messages it has got."""
        request = {"consumerGroup": group, "topic": topic, "queueId": -1, "maxMsgNums": most}
        times = {"invisibleTime": invisible_ms, "pollTime": 5000, "bornTime": 0, "initMode": 0}
        reply, _ = self.call(POP, **request, **times)
        if reply["code"] != 0:
            raise RuntimeError(f"a POP has failed: {reply}")
        return len(reply["extFields"]["msgOffsetInfo"].replace(";", ",").split(","))


def connect(server: Broker) -> Connection:
    _, route = Connection(server.namesrv).call(ROUTE, topic="popped", acceptStandardJsonOnly="true")
    return Connection(json.loads(route)["brokerDatas"][0]["brokerAddrs"]["0"])


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / MIB


def lateness_ms(connection: Connection) -> Iterator[float]:
    """Each group gets the topic's only message ten times, and so never uses up its attempts."""
    for group in range(RETURNS // 10):
        connection.pop(f"late-{group}", "single", 1, INVISIBLE_MS)
        last = time.monotonic()
        for _ in range(10):
            connection.pop(f"late-{group}", "single", 1, INVISIBLE_MS)
            before, last = last, time.monotonic()
            yield (last - before) * 1000 - INVISIBLE_MS


def in_flight(rig: Rig) -> str:
    """Memory with a million messages in flight, and how late one returns beside them."""
    with rig.ringmq(rig.generator, OURS) as server:
        rig.load(server, "--size 128 --groups 0 --topic popped --messages 1000000")
        # Readers and the cache of recent messages reach their size.
        rig.load(server, "--connections 0 --replay popped --pop")
        connection, held, before = connect(server), 0, resident_mib(server.pid)
        while held < 1_000_000:
            held += connection.pop("hoarder", "popped", 32, 3_600_000)
        time.sleep(2)
        grown = resident_mib(server.pid) - before
        rig.load(server, "--size 128 --groups 0 --topic single --queues 1 --messages 1")
        late = sorted(lateness_ms(connection))
    return (
        f"{held:,} messages in flight add {grown:.0f} MiB of resident memory. Beside them, a "
        f"message reaches a waiting POP {late[len(late) // 2]:.1f} ms after its time at the "
        f"median, and {late[-1]:.1f} ms at the most, in {len(late):,} returns.\n"
    )
