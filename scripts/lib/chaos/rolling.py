"""The steps of docs/upgrading.md."""

import time

from .. import Failure, say
from .cluster import Cluster, Node
from .load import ROUTE_SECONDS, Load


def restart_all(cluster: Cluster, load: Load) -> None:
    def restart(node: Node) -> None:
        say(f"restarting {node.name}")
        node.terminate()
        node.start()
        node.await_ready()
        cluster.await_health()

    def let_clients_follow() -> None:
        time.sleep(ROUTE_SECONDS * 1.5)
        load.await_progress()

    for name_server in cluster.name_servers:
        restart(name_server)
        let_clients_follow()
    for broker, (master, slave) in cluster.replicas.items():
        restart(slave)
        if not cluster.promote(broker):
            raise Failure(f"the slave of {broker} was not promoted")
        cluster.await_health()
        restart(master)
        let_clients_follow()
