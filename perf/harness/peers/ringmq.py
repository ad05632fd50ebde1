"""RingMQ under `ringmq bench`, placed as in perf/compare."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from lib import output_of
from lib.remoting import Connection

from ..servers import Broker, Rig, Run
from .cases import Case, Sends, Setup

TOPIC, QUEUES = "peers", 16
# Connections, and requests in flight on each.
WINDOWS = {Sends.BATCHED: (4, 8), Sends.UNBATCHED: (4, 256), Sends.SINGLE: (1, 1)}


def flush(case: Case) -> str:
    return f"--flush {'sync' if case.durable else 'async'}"


@dataclass(frozen=True)
class Topic:
    rig: Rig
    server: Broker
    case: Case

    @property
    def server_pid(self) -> int:
        return self.server.pid

    def send(self, count: int) -> Run:
        connections, in_flight = WINDOWS[self.case.sends]
        flags = f"--topic {TOPIC} --queues {QUEUES} --groups 0 --messages {count}"
        flags += f" --size {self.case.size} --batch {self.case.batch}"
        flags += f" --connections {connections} --in-flight {in_flight}"
        return self.rig.load(self.server, flags)

    def stored(self) -> int:
        with closing(Connection.to_broker(self.server.namesrv)) as broker:
            return sum(broker.max_offset(TOPIC, queue) for queue in range(QUEUES))


class RingMq:
    name = "RingMQ"

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.version = output_of([str(rig.generator), "--version"]).split()[1]

    def setups(self, case: Case) -> list[Setup]:
        connections, in_flight = WINDOWS[case.sends]
        window = f"{connections} × {in_flight} in flight"
        settings = f"`{flush(case)} --batch {case.batch}`, {window}, {QUEUES} queues"
        return [Setup(self.name, case, settings, partial(self.topic, case))]

    @contextmanager
    def topic(self, case: Case) -> Iterator[Topic]:
        with self.rig.ringmq(self.rig.generator, self.name, flush(case)) as server:
            yield Topic(self.rig, server, case)
