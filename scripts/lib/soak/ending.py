"""The checks at the end of a run."""

import json
import time
from collections.abc import Iterator

from .. import Failure, history, say, wait_until
from .clients import ARCHIVED, POPPED, Java
from .cluster import Cluster


def check(cluster: Cluster, java: Java) -> Iterator[str]:
    """Ends the clients and the nodes, and yields what is wrong."""
    yield from drain(cluster, java)
    yield from replay_archive(cluster, java.archived)
    cluster.await_whole(at_rest=True)
    say("all is accounted for, and the slaves have caught up")
    cluster.console.stop()
    # The master goes last, so that it has nobody to hand over to.
    for node in sorted(cluster.nodes, key=lambda it: it is cluster.master):
        node.stop()
        yield from node.damage(flags=cluster.archive_flags)
    yield from cluster.logged("ERROR")[:10]


def drain(cluster: Cluster, java: Java) -> Iterator[str]:
    java.ask("stop")
    java.sweep()
    say("the sends have ended")
    # What does not come is soon overdue, and leaves the checker as lost.
    while java.awaited:
        time.sleep(0.5)
        java.sweep()
    waiting = ["rocketmq_timing_messages", "rocketmq_half_messages"]
    try:
        wait_until(
            "the master holds no timer or half message",
            lambda: not any(map(cluster.master.metric, waiting)),
        )
        wait_until("every POP is acknowledged", lambda: not any(lag(cluster, it) for it in POPPED))
    except Failure as failure:
        yield str(failure)
    # A message that should never come gets the time to do so.
    time.sleep(2)
    java.sweep()
    java.kill()


def lag(cluster: Cluster, group: str) -> int:
    """Messages in flight count too, so an ack that the broker has dropped shows here."""
    return int(json.loads(cluster.cli.output("group", "describe", group, "--json"))["lag"])


def replay_archive(cluster: Cluster, seen: history.History) -> Iterator[str]:
    """Reads the archived topic from offset 0, of which the log has only the newest part."""
    counter = "ringmq_archive_read_bytes_total"
    before = cluster.master.metric(counter)
    stored = history.read_topic(cluster.cli, ARCHIVED)
    read_bytes = cluster.master.metric(counter) - before
    seen.read()
    say(f"read {len(stored):,} archived messages, with {read_bytes:,.0f} bytes from the archive")
    if not read_bytes:
        yield "the archived topic was read without the archive"
    yield from (f"in the archived topic, {it}" for it in history.check_messages(seen, stored))
