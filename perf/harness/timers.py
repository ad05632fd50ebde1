"""How late timers are, and what ten million of them cost."""

import random
import sys
import time

from .remoting import Connection, send
from .servers import Rig, Server, peak_resident_mib
from .tables import markdown

PROBES = 2000
MANY = 10_000_000
WINDOW = 4000


def lateness(server: Server, topic: str) -> list[str]:
    """From the due time to a waiting consumer, for timers at random times over ten seconds."""
    broker, start = Connection.to_broker(server.namesrv), int(time.time() * 1000) + 1000
    dues = random.Random(1).sample(range(start, start + 10_000), PROBES)
    broker.call_all([send(topic, f"<{due}>".encode(), {"TIMER_DELIVER_MS": due}) for due in dues])
    late = []
    for offset, due in enumerate(sorted(dues)):
        record = broker.pull(topic, offset)
        late.append(time.time() * 1000 - due)
        if f"<{due}>".encode() not in record:
            sys.exit(f"the timer for {due} is out of order")
    late.sort()
    return [f"{late[int(share * (PROBES - 1))]:.1f}" for share in [0, 0.5, 0.99, 1]]


def timers(rig: Rig) -> str:
    """The many are set in random order, kept across a kill and expiry, and fall due in 10 s."""
    with rig.scratch() as directory:
        flags = "--segment-size 256MiB --retention-size 256MiB"
        with rig.ringmq_in(directory, rig.generator, "RingMQ", flags) as server:
            rows = [["none", *lateness(server, "idle")]]
            broker, start = Connection.to_broker(server.namesrv), time.time()
            first_due = start + 100
            dues = random.Random(2).choices(range(10_000), k=WINDOW)
            times = [{"TIMER_DELIVER_MS": int(first_due * 1000) + due} for due in dues]
            sends = [send("many", bytes(128), {**properties}) for properties in times]
            for _ in range(MANY // WINDOW):
                broker.call_all(sends)
            setting, memory = time.time() - start, peak_resident_mib(server.pid)
        log = sum(file.stat().st_size for file in (directory / "store/commitlog").iterdir())
        held = sum(file.stat().st_size for file in (directory / "store/held").iterdir())
        start = time.time()
        with rig.ringmq_in(directory, rig.generator, "RingMQ", flags) as server:
            restart, broker = time.time() - start, Connection.to_broker(server.namesrv)
            rows.append([f"{MANY:,}", *lateness(server, "loaded")])
            if broker.max_offset("many") > 0:
                sys.exit("this machine set the timers too slowly for them all to be pending")
            while broker.max_offset("many") < MANY:
                time.sleep(0.2)
            delivering = time.time() - first_due
            time.sleep(1)
            delivered, memory = broker.max_offset("many"), max(memory, peak_resident_mib(server.pid))
    return markdown(["Other timers pending", "Least ms late", "p50", "p99", "Most"], rows) + (
        f"{MANY:,} timers: set in {setting:.0f} s; {log >> 20:,} MiB of log and {held >> 20:,} of "
        f"held/; restart in {restart:.1f} s; {delivered:,} delivered in {delivering:.0f} s; "
        f"at most {memory} MiB resident.\n"
    )
