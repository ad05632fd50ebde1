"""What thousands of other gRPC clients cost a producer and its consumers.

The crowds write HTTP/2 by hand, because so many real clients would need the whole machine.
"""

import resource
import socket
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from statistics import median
from threading import Event

from lib import output_of
from lib.launcher import Server

from .servers import CPUS, DISK_CAP, STORE, Broker, Rig, Run, peak_resident_mib
from .tables import markdown

IDLE, DEAF, GROUPS, TURNS = 10_000, 500, 100, 3
LOAD = "--protocol grpc --size 1KiB --groups 1 --rate 5000 --warmup 2s --duration 20s"
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS, INITIAL_WINDOW_SIZE, PUSH_CONSUMER = 1, 4, 4, 2

Crowd = Callable[[str, Event], None]


def field(number: int, value: int | bytes) -> bytes:
    """A field of a protobuf message. Numbers and lengths are below 128."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


class Consumer:
    """A push consumer with one connection, and with windows that never hold a reply back."""

    def __init__(self, address: str, number: int, topic: bytes) -> None:
        self.id, self.streams = f"crowd@{number}".encode(), count(1, 2)
        self.group, self.topic = field(2, f"crowd-{number % GROUPS}".encode()), field(2, topic)
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 1 << 30))
            + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        )
        subscription = field(1, self.group) + field(2, field(1, self.topic))
        self.call("Telemetry", field(2, field(1, PUSH_CONSUMER) + field(6, subscription)))

    def call(self, method: str, request: bytes) -> None:
        headers = {
            b":method": b"POST",
            b":scheme": b"http",
            b":path": f"/apache.rocketmq.v2.MessagingService/{method}".encode(),
            b"content-type": b"application/grpc",
            b"x-mq-client-id": self.id,
        }
        block = b"".join(bytes([0, len(k), *k, len(v), *v]) for k, v in headers.items())
        stream, flags = next(self.streams), 0 if method == "Telemetry" else END_STREAM
        self.socket.sendall(
            frame(HEADERS, END_HEADERS, stream, block)
            + frame(DATA, flags, stream, struct.pack(">BI", 0, len(request)) + request)
        )

    def receive(self) -> None:
        queue, wait = field(2, field(1, self.topic)), field(7, field(1, 20))
        self.call(
            "ReceiveMessage", field(1, self.group) + queue + field(4, 32) + field(6, 1) + wait
        )

    def idle(self, turn: int) -> None:
        """What Java's consumer does every five seconds, while its topic has no messages."""
        with suppress(BlockingIOError):
            self.socket.recv(1 << 16, socket.MSG_DONTWAIT)
        self.call("QueryAssignment", field(1, self.topic) + field(2, self.group))
        if turn % 2 == 0:
            self.call("Heartbeat", field(1, self.group) + field(2, PUSH_CONSUMER))
        if turn % 4 == 0:
            self.receive()


def rounds(size: int, seconds: float, stop: Event) -> Iterator[tuple[int, int]]:
    """Each member's number, with that of its round, evenly spread over rounds of `seconds`."""
    start = time.monotonic()
    for step in count():
        if stop.wait(max(0, start + step * seconds / size - time.monotonic())):
            return
        yield step % size, step // size


def nobody(_address: str, _stop: Event) -> None:
    pass


def idle(address: str, stop: Event) -> None:
    members: list[Consumer] = []
    with ExitStack() as sockets:
        for number, turn in rounds(IDLE, 5, stop):
            if turn == 0:
                members.append(Consumer(address, number, b"empty"))
                sockets.enter_context(members[number].socket)
            members[number].idle(turn + number)


def deaf(address: str, stop: Event) -> None:
    """Each asks for large messages every second, and comes back when it is disconnected."""
    members: dict[int, Consumer] = {}
    for number, _ in rounds(DEAF, 1, stop):
        try:
            if number not in members:
                members[number] = Consumer(address, number, b"full")
            members[number].receive()
        except ConnectionError:
            members.pop(number).socket.close()
    for member in members.values():
        member.socket.close()


@contextmanager
def serving(rig: Rig) -> Iterator[tuple[Server, Broker]]:
    flags = ["--grpc-listen", "127.0.0.1:0", "--cores", str(CPUS[-1]), "--retention-size", DISK_CAP]
    with (
        rig.scratch() as directory,
        Server(rig.generator, "standalone", directory / STORE, flags, watched=True) as server,
    ):
        broker = Broker("RingMQ", server.ports.namesrv, server.pid, str(CPUS[0]))
        output_of([rig.generator, "topic", "create", "empty", "--namesrv", broker.namesrv])
        rig.load(broker, "--topic full --groups 0 --size 64KiB --messages 2000")
        yield server, broker


def beside(rig: Rig, crowd: Crowd, is_elsewhere: bool) -> Run:
    """A crowd at another broker on the same CPUs shows what merely sharing the machine costs."""
    with serving(rig) as (server, broker), serving(rig) as (other, _), ThreadPoolExecutor() as pool:
        crowded, stop = other if is_elsewhere else server, Event()
        crowding = pool.submit(crowd, crowded.word_after("gRPC on "), stop)
        try:
            time.sleep(0 if crowd is nobody else 10)
            connections = crowded.metric("ringmq_grpc_connections")
            run = rig.load(broker, LOAD)
        finally:
            stop.set()
        crowding.result()
        return run | {"connections": connections, "most": peak_resident_mib(server.pid)}


def grpc_crowds(rig: Rig) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (IDLE + 1000, IDLE + 9000))
    crowds: dict[str, tuple[Crowd, bool]] = {
        "Nobody": (nobody, False),
        f"{IDLE:,} idle push consumers": (idle, False),
        f"{IDLE:,} at another broker": (idle, True),
        f"{DEAF} that never read": (deaf, False),
        f"{DEAF} at another broker": (deaf, True),
    }
    turns = [[beside(rig, *crowd) for crowd in crowds.values()] for _ in range(TURNS)]
    columns: dict[str, Callable[[Run], float]] = {
        "Its connections": lambda run: run["connections"],
        "Ack p50 µs": lambda run: run["ack_us"]["p50"],
        "Ack p99 µs": lambda run: run["ack_us"]["p99"],
        "To consumer p99 µs": lambda run: run["end_to_end_us"]["p99"],
        "Most resident MiB": lambda run: run["most"],
    }
    rows = [
        [name, *(f"{median(map(column, runs)):,.0f}" for column in columns.values())]
        + [str(sum(run["errors"] + run["lost"] for run in runs))]
        for name, runs in zip(crowds, zip(*turns, strict=True), strict=True)
    ]
    return markdown(["5,000 messages a second beside", *columns, "Failed or lost"], rows)
