"""Timers, transaction decisions and POP acks beside the plain load, and what they promise.

Each broker has a thread that talks to any of its nodes, so most of its requests are forwarded.
It never repeats a send, so a body that is stored twice is the broker's doing.
"""

import random
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress

from .. import Failure, wait_until
from ..history import some
from ..remoting import Connection, Header, frame, timer
from .cluster import Cluster

TOPIC = GROUP = "promises"
SEND, END_TRANSACTION, POP, ACK = 310, 37, 200050, 200051
PREPARED, COMMIT, ROLL_BACK = 4, 8, 12
INVISIBLE_MS = 2000
ROUNDS_PER_CONNECTION = 10
# Where a record with IPv4 hosts has its size, its queue offset, and its body's length.
RECORD = struct.Struct(">I16xQ56xI")


def records(data: bytes) -> Iterator[tuple[int, str]]:
    """The queue offset and the body of each."""
    while data:
        size, offset, length = RECORD.unpack_from(data)
        yield offset, data[RECORD.size : RECORD.size + length].decode()
        data = data[size:]


class Promises:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.is_sending, self.is_running = cluster, True, True
        # By body: what must be stored, what must not, what a POP has given, and what it must not.
        self.due: set[str] = set()
        self.rolled_back: set[str] = set()
        self.popped: set[str] = set()
        self.acknowledged: set[str] = set()
        self.returned: list[str] = []
        cluster.cli.output("topic", "create", TOPIC, "--queues", "1")
        self.threads = [threading.Thread(target=self.work, args=[it]) for it in cluster.replicas]
        for thread in self.threads:
            thread.start()

    def work(self, broker: str) -> None:
        while self.is_running:
            node = random.choice(self.cluster.replicas[broker])
            # A fault may end a connection at any point, or leave it unanswered.
            with suppress(OSError, struct.error), closing(Connection(node.address, 3)) as it:
                for _ in range(ROUNDS_PER_CONNECTION):
                    if self.is_sending:
                        self.set_timer(it)
                        self.transact(it)
                    self.pop(it, broker)
                    time.sleep(0.02)
            time.sleep(0.02)

    def set_timer(self, connection: Connection) -> None:
        body, due = f"timer-{random.getrandbits(64)}", time.time() + random.uniform(0, 3)
        if connection.call(timer(TOPIC, body.encode(), int(due * 1000)))[0]["code"] == 0:
            self.due.add(body)

    def transact(self, connection: Connection) -> None:
        body, verdict = f"half-{random.getrandbits(64)}", random.choice([COMMIT, ROLL_BACK])
        text = f"TRAN_MSG\x01true\x02PGROUP\x01{GROUP}\x02UNIQ_KEY\x01{body}\x02"
        half = frame(SEND, body.encode(), a=GROUP, b=TOPIC, e=0, f=PREPARED, i=text)
        if (sent := connection.call(half)[0])["code"] != 0:
            return

        def decide(verdict: int) -> Header:
            fields = {"commitLogOffset": int(sent["extFields"]["msgId"][-16:], 16)}
            fields["tranStateTableOffset"] = sent["extFields"]["queueOffset"]
            decision = {"producerGroup": GROUP, "commitOrRollback": verdict}
            return connection.call(frame(END_TRANSACTION, b"", **decision, **fields))[0]

        if decide(verdict)["code"] == 0:
            (self.due if verdict == COMMIT else self.rolled_back).add(body)
            # This takes effect only if the first decision has been lost meanwhile.
            decide(COMMIT)

    def pop(self, connection: Connection, broker: str) -> None:
        queue = {"consumerGroup": GROUP, "topic": TOPIC, "queueId": 0}
        times = {"invisibleTime": INVISIBLE_MS, "pollTime": 0, "bornTime": 0}
        reply, data = connection.call(frame(POP, b"", maxMsgNums=8, initMode=0, **queue, **times))
        taken = list(records(data))
        self.popped.update(body for _, body in taken)
        self.returned += [body for _, body in taken if body in self.acknowledged]
        for offset, body in taken:
            numbers = [reply["extFields"][it] for it in ["popTime", "invisibleTime", "reviveQid"]]
            handle = f"{offset} {' '.join(numbers)} 0 {broker} 0 {offset}"
            ack = connection.call(frame(ACK, b"", offset=offset, extraInfo=handle, **queue))[0]
            if ack["code"] == 0 and "stale" not in ack.get("extFields", {}):
                self.acknowledged.add(body)

    def end(self) -> list[str]:
        """Call this once the cluster is whole. Returns what is wrong."""
        self.is_sending = False
        with suppress(Failure):
            wait_until("all is popped", lambda: self.due.copy() <= self.popped, seconds=30)
        self.is_running = False
        for thread in self.threads:
            thread.join()
        stored = Counter(self.cluster.cli.output("consume", TOPIC, "--no-wait").split())
        return [
            *some("timers and commits are lost", sorted(self.due - stored.keys())),
            *some("timers and commits came twice", [it for it, n in stored.items() if n > 1]),
            *some("rollbacks were undone", sorted(self.rolled_back & stored.keys())),
            *some("messages were never popped", sorted(self.due - self.popped)),
            *some("popped messages are not stored", sorted(self.popped - stored.keys())),
            *some("messages came again after their acks", self.returned),
            *([] if self.acknowledged and self.rolled_back else ["no promise was made"]),
        ]

    def __str__(self) -> str:
        return (
            f"{len(self.due):,} timers and commits, {len(self.rolled_back):,} rollbacks and "
            f"{len(self.acknowledged):,} POP acks were confirmed"
        )
