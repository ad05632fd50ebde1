"""What archiving costs sends, and how fast and in how much memory the archive is read."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from lib import wait_until
from lib.launcher import Cli, Server
from lib.remoting import Connection, frame
from lib.s3 import Proxy, Seaweed

from .servers import SECOND_HALF, Broker, Rig, listed, peak_resident_mib
from .tables import MIB, markdown

QUEUES = 1000
TOPIC = f"--topic kept --queues {QUEUES} --groups 0"
RECORD_BYTES = 1250
LOG_BYTES = "rocketmq_storage_size_bytes"
# Queues that share no page of an object's directory, so that each replay starts cold.
APART = range(0, QUEUES, 200)


@contextmanager
def archiving(
    rig: Rig, directory: Path, flags: str, inside: Sequence[str] = ()
) -> Iterator[tuple[Server, Broker]]:
    """A server whose topic `kept` is kept for ever, if it has an archive."""
    words = flags.split()
    if cores := listed(SECOND_HALF.broker):
        words += ["--cores", cores]
    with Server(
        rig.generator, "standalone", directory / "store", words, watched=True, inside=inside
    ) as it:
        retention = ["--retention", "forever"] if "--archive" in words else []
        create = ["topic", "create", "kept", "--queues", str(QUEUES), *retention]
        Cli(rig.generator, it.ports.namesrv).run(*create)
        yield it, Broker("RingMQ", it.ports.namesrv, it.pid, listed(SECOND_HALF.generator))


def archive_sends(rig: Rig) -> str:
    """100 MiB a second. Measuring begins once the log's first segment is sealed. The broker is
    `nice`, since its archiver may share a CPU with the generator, whose delays count as latency."""
    load = f"{TOPIC} --size 16KiB --rate 6400 --warmup 11s --duration 21s"
    p99s: dict[str, list[int]] = {"none": [], "on another device": [], "on the log's disk": []}
    behind = dict.fromkeys(p99s, 0.0)
    for _ in range(3):
        for name, runs in p99s.items():
            with rig.scratch() as directory, tempfile.TemporaryDirectory(dir="/dev/shm") as other:
                place = {"on another device": other, "on the log's disk": directory / "archive"}
                flags = f"--archive {place[name]}" if name in place else ""
                with archiving(rig, directory, flags, ["nice"]) as (server, broker):
                    runs.append(rig.load(broker, load)["ack_us"]["p99"])
                    lag = server.metric("ringmq_archive_behind_bytes") if flags else 0
                    behind[name] = max(behind[name], lag)
    rows = [
        [name, f"{behind[name] / MIB:,.0f}", f"{median(runs):,}", str(runs)]
        + [f"{median(runs) / median(p99s['none']):.2f}"]
        for name, runs in p99s.items()
    ]
    return markdown(["Archive", "MiB behind at the end", "Send p99 µs", "Runs", "Ratio"], rows)


def fill(rig: Rig, directory: Path, flags: str, gibibytes: int, inside: Sequence[str] = ()) -> int:
    """Leaves all messages in the archive alone. Returns the broker's peak of memory, in MiB."""
    with archiving(rig, directory, flags, inside) as (server, broker):
        for _ in range(gibibytes):
            rig.load(broker, f"{TOPIC} --size 1KiB --messages {(1 << 30) // RECORD_BYTES}")
            wait_until("it has caught up", lambda: server.metric(LOG_BYTES) < 2 << 30, 300)
        wait_until("the log is empty", lambda: server.metric(LOG_BYTES) < MIB, 300)
        peak = peak_resident_mib(server.pid)
        server.stop()
        return peak


def replay(server: Server, queues: Sequence[int]) -> tuple[float, float]:
    """Reads whole queues, with one pull in flight for each. Returns MiB/s, and the bytes that the
    broker has read for each one delivered."""
    broker, offsets = Connection.to_broker(server.ports.namesrv), dict.fromkeys(queues, 0)
    before, delivered, start = server.metric("ringmq_archive_read_bytes_total"), 0, time.monotonic()
    while offsets:
        for queue, offset in offsets.items():
            fields = {"consumerGroup": "TOOLS_CONSUMER", "queueId": queue, "queueOffset": offset}
            broker.socket.sendall(frame(11, b"", topic="kept", sysFlag=4, maxMsgNums=32, **fields))
        for _ in range(len(offsets)):
            header, body = broker.next_frame()
            reply = json.loads(header)
            if not body:
                raise RuntimeError(f"a pull has brought nothing: {reply}")
            queue, fields = int.from_bytes(body[12:16], "big"), reply["extFields"]
            offsets[queue], delivered = int(fields["nextBeginOffset"]), delivered + len(body)
            if fields["nextBeginOffset"] == fields["maxOffset"]:
                del offsets[queue]
    seconds = time.monotonic() - start
    broker.close()
    read = server.metric("ringmq_archive_read_bytes_total") - before
    return delivered / MIB / seconds, read / delivered


def replays(rig: Rig, directory: Path, flags: str, inside: Sequence[str] = ()) -> list[str]:
    """After a start, and with nothing in the page cache."""
    Path("/proc/sys/vm/drop_caches").write_text("1")
    with archiving(rig, directory, flags, inside) as (server, _):
        speeds, costs = zip(*(replay(server, [queue]) for queue in APART), strict=True)
        together, cost = replay(server, range(100, 200))
        peak = peak_resident_mib(server.pid)
    figures = [f"{median(speeds):,.0f}", f"{median(costs):.2f}", f"{together:,.0f}", f"{cost:.2f}"]
    return [*figures, str(peak)]


def archive_reads(rig: Rig) -> str:
    """It needs root, 30 GiB of disk, and SeaweedFS's `weed`."""
    rows, short = [], "--retention 1s --memory 256MiB"
    for gibibytes in [2, 20]:
        with rig.scratch() as directory:
            flags = f"{short} --archive {directory}/archive"
            peak = fill(rig, directory, flags, gibibytes)
            rows.append([f"{gibibytes} GiB, directory", str(peak), *replays(rig, directory, flags)])
    with rig.scratch() as directory, Seaweed(directory / "s3") as s3:
        flags = f"{short} --archive s3://{s3.bucket}/perf"
        peak = fill(rig, directory, flags, 20, s3.environment())
        with Proxy(s3.address, delay=0.03) as far:
            figures = replays(rig, directory, flags, s3.environment(far.address))
        rows.append(["20 GiB, S3 with 30 ms added", str(peak), *figures])
    cost = "Read for each byte"
    titles = ["Archive", "MiB of memory, copying", "One queue, MiB/s", cost, "100 queues", cost]
    return markdown([*titles, "MiB of memory, reading"], rows)
