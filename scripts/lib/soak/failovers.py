"""The three ways to replace the master. Each returns when the broker is whole again."""

import signal
import time
from collections.abc import Callable
from contextlib import closing

from .. import PATIENCE, Failure, wait_until
from ..launcher import Server
from ..remoting import Connection
from .clients import BULK, BULK_QUEUES
from .cluster import Cluster

# The old master stays frozen for this long after the election, and so wakes up behind.
FROZEN_SECONDS = 1


def await_successor(cluster: Cluster) -> Server:
    def masters() -> list[Server]:
        return [it for it in cluster.nodes if it is not cluster.master and is_master(it)]

    wait_until(f"a slave takes over from {cluster.master.name}", masters)
    return masters()[0]


def is_master(node: Server) -> bool:
    roles = {it: value for it, value in node.metrics().items() if it.startswith("ringmq_role{")}
    return any(value for series, value in roles.items() if 'role="master"' in series)


def bulk_ends(node: Server) -> list[int]:
    with closing(Connection(node.address, PATIENCE)) as connection:
        return [connection.max_offset(BULK, queue) for queue in range(BULK_QUEUES)]


def freeze(cluster: Cluster) -> None:
    cluster.master.signal(signal.SIGSTOP)
    await_successor(cluster)
    time.sleep(FROZEN_SECONDS)
    cluster.master.signal(signal.SIGCONT)


def kill(cluster: Cluster) -> None:
    if cluster.master is cluster.lasting:
        raise Failure("the lasting node is the master, out of turn, and must not be killed")
    cluster.master.kill()
    await_successor(cluster)
    cluster.master.start()
    cluster.master.await_ready()


def hand_over(cluster: Cluster) -> None:
    """The lasting node becomes the master. If the kill has made it so, it first hands over."""
    if cluster.master is cluster.lasting:
        cluster.promote(cluster.others[0])
    cluster.promote(cluster.lasting)


WAYS: dict[str, Callable[[Cluster], None]] = {
    "freeze": freeze,
    "kill": kill,
    "hand-over": hand_over,
}


def fail_over(cluster: Cluster, way: str) -> str:
    """Returns what has happened, in words."""
    old, term, began = cluster.master, cluster.term, time.monotonic()
    ends = bulk_ends(old)
    WAYS[way](cluster)
    cluster.await_whole()
    kept = bulk_ends(cluster.master)
    if lost := sum(max(0, before - after) for before, after in zip(ends, kept, strict=True)):
        raise Failure(f"{cluster.master.name} lacks {lost:,} bulk messages that {old.name} had")
    if cluster.term <= term or (cluster.master is old and way != "hand-over"):
        raise Failure(f"after the {way}, {cluster.master.name} leads in term {cluster.term}")
    return (
        f"{way} of {old.name}: {cluster.master.name} is the master of term {cluster.term},"
        f" and the broker is whole after {time.monotonic() - began:.1f} s"
    )
