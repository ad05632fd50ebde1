"""Reads a backlog at several places at once, and counts the bytes that the broker reads for it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from lib.remoting import Connection, frame

from .scenarios import FILL
from .servers import Broker, Rig
from .tables import MIB, markdown

QUEUES = 16
# FILL gives each queue sixteen times this many, so the places are about 320 MiB apart.
MESSAGES_APART = 16_384
MESSAGES_EACH = 8192
# A group, a queue, and the offset to read from.
Cursor = tuple[str, int, int]


@dataclass(frozen=True)
class Cost:
    read: int
    delivered: int
    seconds: float


def bytes_read(server: Broker) -> int:
    return int(Path(f"/proc/{server.pid}/io").read_text().split("read_bytes:")[1].split()[0])


def replay(server: Broker, cursors: list[Cursor]) -> Cost:
    """Each cursor has one pull of 32 messages in flight, as a push consumer's queue does."""
    broker, delivered = Connection.to_broker(server.namesrv), 0
    start, before = time.monotonic(), bytes_read(server)
    for done in range(0, MESSAGES_EACH, 32):
        for group, queue, first in cursors:
            fields = {"consumerGroup": group, "queueId": queue, "queueOffset": first + done}
            pull = frame(11, b"", topic="backlog", sysFlag=4, maxMsgNums=32, **fields)
            broker.socket.sendall(pull)
        for _ in cursors:
            header, body = broker.next_frame()
            if int(json.loads(header)["extFields"]["nextBeginOffset"]) % 32 or not body:
                raise RuntimeError(f"a pull did not get its 32 messages: {header.decode()}")
            delivered += len(body)
    seconds = time.monotonic() - start
    broker.close()
    # Reads ahead of the last pulls count too.
    time.sleep(0.2)
    return Cost(bytes_read(server) - before, delivered, seconds)


def replay_after_a_start(rig: Rig, directory: Path, cursors: list[Cursor]) -> Cost:
    """A start leaves nothing of the backlog in memory."""
    with rig.ringmq_in(directory, rig.generator, "RingMQ") as server:
        return replay(server, cursors)


def backlogs(rig: Rig) -> str:
    loads = {
        "Sixteen queues, each at its own place": [
            [("perf", queue, queue * MESSAGES_APART)] for queue in range(QUEUES)
        ],
        "Eight groups, each at its own place": [
            [(f"perf-{group}", queue, 2 * group * MESSAGES_APART) for queue in range(QUEUES)]
            for group in range(8)
        ],
    }
    rows = []
    with rig.scratch() as directory:
        with rig.ringmq_in(directory, rig.generator, "RingMQ") as server:
            rig.load(server, FILL)
        for name, readers in loads.items():
            row = [name]
            for rounds in [readers, [[cursor for reader in readers for cursor in reader]]]:
                costs = [replay_after_a_start(rig, directory, cursors) for cursors in rounds]
                delivered = sum(cost.delivered for cost in costs)
                row.append(f"{sum(cost.read for cost in costs) / delivered:.2f}")
                row.append(f"{delivered / MIB / sum(cost.seconds for cost in costs):,.0f}")
            rows.append(row)
    alone = "Bytes read for each delivered, each alone"
    return markdown(["Readers", alone, "MiB/s delivered", "All at once", "MiB/s delivered"], rows)
