"""How late timers are, and what ten million of them cost."""

import random
import sys
import time

from lib.remoting import ONE_WAY, Connection, timer

from .servers import STORE, Broker, Rig, peak_resident_mib
from .tables import markdown

PROBES, PROBE_SECONDS = 2000, 10
MANY = 10_000_000
WINDOW = 4000
DAY_MS = 86_400_000


def lateness(server: Broker, topic: str) -> list[str]:
    """From the due time to a waiting consumer, for timers at random times over ten seconds."""
    broker, start = Connection.to_broker(server.namesrv), int(time.time() * 1000) + 1000
    dues = random.Random(1).sample(range(start, start + PROBE_SECONDS * 1000), PROBES)
    broker.call_all([timer(topic, f"<{due}>".encode(), due) for due in dues])
    late = []
    for offset, due in enumerate(sorted(dues)):
        record = broker.pull(topic, offset)
        late.append(time.time() * 1000 - due)
        if f"<{due}>".encode() not in record:
            sys.exit(f"the timer for {due} is out of order")
    late.sort()
    return [f"{late[int(share * (PROBES - 1))]:.1f}" for share in [0, 0.5, 0.99, 1]]


def timers(rig: Rig) -> str:
    """The many are set in random order, and kept across a kill. A tenth fall due at once."""
    with rig.scratch() as directory:
        flags = "--segment-size 256MiB --retention-size 256MiB"
        with rig.ringmq_in(directory, rig.generator, "RingMQ", flags) as server:
            rows = [["none", *lateness(server, "idle")]]
            broker, start = Connection.to_broker(server.namesrv), time.time()
            first_due = start + 70
            dues = random.Random(2).choices(range(1000), k=WINDOW)
            dues = [due + (DAY_MS if n % 10 else 0) for n, due in enumerate(dues)]
            sends = [timer("many", bytes(128), int(first_due * 1000) + it, ONE_WAY) for it in dues]
            for _ in range(MANY // WINDOW):
                broker.socket.sendall(b"".join(sends))
            # Its reply means that all before it are stored.
            broker.call_all([timer("last", b"x", 0)])
            setting = time.time() - start
            memory = peak_resident_mib(server.pid)
        log = sum(file.stat().st_size for file in (directory / STORE / "commitlog").iterdir())
        held = sum(file.stat().st_size for file in (directory / STORE / "held").iterdir())
        start = time.time()
        with rig.ringmq_in(directory, rig.generator, "RingMQ", flags) as server:
            restart, broker = time.time() - start, Connection.to_broker(server.namesrv)
            rows.append([f"{MANY:,}", *lateness(server, "loaded")])
            if time.time() > first_due:
                print("some fell due during the probes, which they delay", file=sys.stderr)
            while broker.max_offset("many") < MANY // 10:
                time.sleep(0.2)
            delivering = time.time() - first_due
            time.sleep(1)
            delivered = broker.max_offset("many")
            memory = max(memory, peak_resident_mib(server.pid))
    return markdown(["Other timers pending", "Least ms late", "p50", "p99", "Most"], rows) + (
        f"{MANY:,} timers: set in {setting:.0f} s; {log >> 20:,} MiB of log and {held >> 20:,} of "
        f"held/; restart in {restart:.1f} s; {delivered:,} delivered in {delivering:.0f} s; "
        f"at most {memory} MiB resident.\n"
    )
