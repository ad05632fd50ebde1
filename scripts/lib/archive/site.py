"""A broker with a short log and an archive, and the numbered messages of its topic."""

import random
import struct
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import PATIENCE, Failure, run, wait_until
from ..launcher import Cli, Server
from ..remoting import Connection, Header, frame
from ..s3 import Proxy, Seaweed

TOPIC = "kept"
QUEUES = 4
BODY_BYTES = 16_000
UNAVAILABLE = 14
# The fields of a stored message up to its body, without those that nothing here looks at.
RECORD_HEAD = struct.Struct(">I8xI4xQQ20xQ20xI")


class Record(NamedTuple):
    queue: int
    offset: int
    log_offset: int
    stored_at: int
    body: bytes

    @property
    def number(self) -> int:
        return self.offset * QUEUES + self.queue


def body_of(number: int) -> bytes:
    return random.Random(number).randbytes(BODY_BYTES)


def records(data: bytes) -> Iterator[Record]:
    """Fails at one that lacks the body which was sent to its place."""
    at = 0
    while at < len(data):
        size, queue, offset, log_offset, stored_at, length = RECORD_HEAD.unpack_from(data, at)
        body = data[at + RECORD_HEAD.size :][:length]
        record = Record(queue, offset, log_offset, stored_at, body)
        require(body == body_of(record.number), f"message {record.number} is served damaged")
        yield record
        at += size


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def expect(text: str, *parts: str) -> None:
    for part in parts:
        require(part in text, f"`{part}` is not in: {text}")


@dataclass
class Bench:
    """What a case gets. Its `directory` and `stack` are its own, and the rest is shared."""

    binary: Path
    s3: Seaweed
    directory: Path
    stack: ExitStack


class Site:
    """A standalone server that keeps `TOPIC` for ever, and reaches S3 through a proxy of its own.

    Its log holds at most four segments. Message `n` is at offset `n // QUEUES` of its queue.
    """

    def __init__(self, bench: Bench, archive: str = "", segment_mib: int = 1) -> None:
        self.s3, self.segment_bytes = bench.s3, segment_mib << 20
        self.archive = archive or f"s3://{self.s3.bucket}/{bench.directory.name}"
        self.proxy = bench.stack.enter_context(Proxy(self.s3.address))
        self.inside = self.s3.environment(self.proxy.address)
        flags = [f"--segment-size={segment_mib}MiB", f"--retention-size={2 * segment_mib}MiB"]
        flags += ["--shards=1", "--memory=128MiB", "--flush=async", f"--archive={self.archive}"]
        data = bench.directory / "broker"
        server = Server(bench.binary, "standalone", data, flags, watched=True, inside=self.inside)
        self.server, self.stack = bench.stack.enter_context(server), bench.stack
        self.cli = Cli(bench.binary, server.ports.namesrv)
        self.cli.output("topic", "create", TOPIC, f"--queues={QUEUES}", "--retention=forever")
        self.client = self.connect()
        self.sent = 0

    def connect(self) -> Connection:
        return self.stack.enter_context(closing(Connection(self.server.address, PATIENCE)))

    def restart(self, secret: str = "") -> None:
        """Kills the server if it runs. The next one has nothing of the archive in its cache."""
        if self.server.is_running():
            self.server.kill()
        inside = self.s3.environment(self.proxy.address, secret)
        self.server.command = [*inside, *self.server.command[len(inside) :]]
        self.server.start()
        self.server.await_ready()
        self.client = self.connect()

    def offer(self) -> Header:
        """Sends the next message, which the broker may refuse for lack of room."""
        n = self.sent
        properties = f"UNIQ_KEY\x01id-{n}\x02KEYS\x01key-{n}\x02"
        fields = {"a": "check", "b": TOPIC, "c": "TBW102", "d": QUEUES, "e": n % QUEUES}
        header = self.client.call(frame(310, body_of(n), **fields, i=properties))[0]
        require(header["code"] in [0, UNAVAILABLE], f"a send has failed: {header}")
        self.sent += header["code"] == 0
        return header

    def fill(self, segments: float) -> None:
        """Sends so much, and tries again while the log waits for the archive."""
        for _ in range(int(segments * self.segment_bytes / BODY_BYTES)):
            wait_until("the log has room", lambda: self.offer()["code"] == 0, pause=0.02)

    def fill_until_refused(self) -> str:
        for _ in range(10 * self.segment_bytes // BODY_BYTES):
            if (header := self.offer())["code"]:
                return str(header["remark"])
        raise Failure("the log outgrows its size, or drops what the archive lacks")

    def outgrow_log(self) -> None:
        """Sends more than the log holds, so that the first of it is in the archive alone."""
        second = self.server.data / "commitlog" / f"{self.segment_bytes:020}"
        self.fill(5)
        self.await_metric("behind_bytes", lambda it: it == 0)
        wait_until("the log's first two segments expire", lambda: not second.exists())

    def pull(self, queue: int, offset: int) -> tuple[Header, list[Record]]:
        fields = {"consumerGroup": "check", "topic": TOPIC, "queueId": queue, "queueOffset": offset}
        request = frame(11, b"", sysFlag=4, maxMsgNums=32, subscription="*", **fields)
        header, body = self.client.call(request)
        return header, list(records(body))

    def refused_pull(self, queue: int, offset: int) -> str:
        """The remark of a pull that must fail in the way that clients try again after."""
        header, found = self.pull(queue, offset)
        require(header["code"] == 1 and not found, f"a pull should have failed: {header}")
        return str(header["remark"])

    def read_all(self) -> list[Record]:
        """Checks that each message is there once, whole and in its place. Returns them in order."""
        found: list[Record] = []
        for queue in range(QUEUES):
            start = len(found)
            while (offset := len(found) - start) * QUEUES + queue < self.sent:
                header, more = self.pull(queue, offset)
                require(more, f"queue {queue} gives nothing at offset {offset}: {header}")
                found += more
        found.sort(key=lambda it: it.log_offset)
        numbers = [it.number for it in found]
        require(numbers == list(range(self.sent)), f"of {self.sent} messages, there are {numbers}")
        return found

    def objects(self) -> dict[str, str]:
        return self.s3.objects(self.archive.removeprefix("s3://"))

    def open_uploads(self) -> list[str]:
        return self.s3.open_uploads(self.archive.removeprefix("s3://"))

    def metric(self, name: str) -> float:
        return self.server.metric(f"ringmq_archive_{name}")

    def await_metric(self, name: str, condition: Callable[[float], bool]) -> None:
        wait_until(f"ringmq_archive_{name} is right", lambda: condition(self.metric(name)))

    def await_line(self, *parts: str) -> None:
        def is_logged() -> bool:
            self.server.check_alive()
            return any(all(p in it for p in parts) for it in self.server.output().splitlines())

        wait_until(f"the broker logs {parts}", is_logged, 30)

    def await_fault(self, cause: str, *words: str) -> None:
        """An error with these words is logged, and counted under `cause`."""
        self.await_line("ERROR", *words)
        count = self.server.metrics()[self.series_of(cause)]
        require(count > 0, f"no fault is counted as {cause}")

    def series_of(self, cause: str) -> str:
        ours = (it for it in self.server.metrics() if it.startswith("ringmq_archive_faults_total"))
        return next(it for it in ours if f'cause="{cause}"' in it)

    def verify(self, code: int) -> subprocess.CompletedProcess[str]:
        """Stops the server, and runs `store verify`, which must end with `code`."""
        if self.server.is_running():
            self.server.stop()
        words = ["store", "verify", f"--data-dir={self.server.data}", f"--archive={self.archive}"]
        done = run([*self.inside, self.server.binary, *words], patience=PATIENCE)
        require(done.returncode == code, f"store verify ends with {done.returncode}: {done}")
        return done
