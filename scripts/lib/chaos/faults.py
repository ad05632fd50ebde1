"""The faults, and their schedule. A seed fixes the schedule, but not how the servers race."""

import random
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from .. import say, wait_until
from .cluster import BROKERS, Cluster, Node
from .network import both_ways

GAP_SECONDS = (0.5, 2.5)
USUAL_SECONDS = (0.2, 3.0)
# Now and then a fault lasts until the name servers have given up on a silent broker.
LONG_SECONDS, LONG_EVERY = 18.0, 25
MOST_AT_ONCE = 4
FILL_SECONDS = 6


class Fault:
    def __init__(self, nemesis: "Nemesis", number: int, seed: float) -> None:
        self.nemesis, self.cluster, self.number = nemesis, nemesis.cluster, number
        self.chance = random.Random(seed)
        self.has_promoted = False
        is_long = number % LONG_EVERY == 0
        self.seconds = LONG_SECONDS if is_long else self.chance.uniform(*USUAL_SECONDS)

    def tell(self, text: str) -> None:
        say(f"fault {self.number}: {text}")

    def last(self, text: str) -> None:
        self.tell(f"{text}, for {self.seconds:.1f} s")
        time.sleep(self.seconds)

    def any_node(self) -> Node:
        return self.chance.choice(self.cluster.nodes + self.cluster.brokers)

    def kill(self) -> None:
        with killed(node := self.any_node()):
            self.last(f"{node.name} is killed")

    def any_master(self) -> Node:
        broker = self.chance.choice(BROKERS)
        return self.cluster.master(broker) or self.cluster.replicas[broker][0]

    def kill_all(self, nodes: list[Node]) -> None:
        with ExitStack() as stack:
            for node in nodes:
                stack.enter_context(killed(node))
            self.last(f"{', '.join(it.name for it in nodes)} are killed")

    def kill_replicas(self) -> None:
        self.kill_all(self.cluster.replicas[self.chance.choice(BROKERS)])

    def kill_name_servers(self) -> None:
        self.kill_all(self.cluster.name_servers)

    def kill_controllers(self) -> None:
        self.kill_all(self.cluster.controllers[: self.chance.choice([2, 3])])

    def kill_master(self) -> None:
        with killed(node := self.any_master()):
            self.last(f"the master {node.name} is killed")

    def restart(self, node: Node | None = None) -> None:
        node = node or self.any_node()
        with node.lock:
            self.tell(f"{node.name} is stopped and started")
            node.terminate()
            node.start()

    def restart_master(self) -> None:
        self.restart(self.any_master())

    def freeze_master(self) -> None:
        self.freeze(self.any_master())

    def freeze(self, node: Node | None = None) -> None:
        node = node or self.any_node()
        with node.lock:
            node.signal(signal.SIGSTOP)
            self.last(f"{node.name} is frozen")
            node.signal(signal.SIGCONT)

    def isolate(self) -> None:
        node, network = self.any_node(), self.cluster.network
        with network.cut(both_ways(node.host, network.hosts)):
            self.last(f"{node.name} is cut off from all")

    def split_pair(self) -> None:
        node = self.chance.choice(self.cluster.brokers)
        partner = self.chance.choice(self.cluster.partners(node))
        links = both_ways(node.host, [partner.host])[: self.chance.choice([1, 2])]
        with self.cluster.network.cut(links):
            self.last(f"{node.name} cannot reach {partner.name}{', nor back' * (len(links) - 1)}")

    def partition(self) -> None:
        node, hosts = self.any_node(), self.cluster.network.hosts
        others = self.chance.sample([it for it in hosts if it is not node.host], 3)
        with self.cluster.network.cut(both_ways(node.host, others)):
            self.last(f"{node.name} is cut off from {', '.join(it.name for it in others)}")

    def cut_master_one_way(self) -> None:
        node, cluster = self.any_master(), self.cluster
        partners, controllers = cluster.partners(node), cluster.controllers
        others = self.chance.choice([partners, controllers, partners + controllers])
        links = both_ways(node.host, [it.host for it in others])[self.chance.choice([0, 1]) :: 2]
        with cluster.network.cut(links):
            self.last(", ".join(f"{one.name} cannot reach {other.name}" for one, other in links))

    def fill_disk(self) -> None:
        node = self.chance.choice([self.any_master(), self.chance.choice(self.cluster.brokers)])
        # A node that lacks space to start is another fault's business.
        with node.lock, node.full_disk():
            # The node goes on until its segment and its spare one are used up.
            self.seconds += FILL_SECONDS
            self.last(f"the disk of {node.name} is full")

    def wipe(self) -> None:
        node = self.chance.choice([self.any_master(), self.chance.choice(self.cluster.brokers)])
        with killed(node):
            self.tell(f"the disk of {node.name} is wiped")
            for path in node.data.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        node.await_ready()

    def promote(self) -> None:
        with self.promotion() as (broker, master):
            self.tell(f"a promotion, with the master {master.name} alive")
            self.try_promotion(broker)

    def promote_past_dead(self) -> None:
        with self.promotion() as (broker, master), killed(master):
            self.tell(f"a promotion, with the master {master.name} killed")
            self.try_promotion(broker)

    def promote_past_hidden(self) -> None:
        """The clients and the name servers still reach a master that cannot be told."""
        with self.promotion() as (broker, master):
            hidden_from = [self.cluster.operator, self.cluster.partners(master)[0].host]
            with self.cluster.network.cut(both_ways(master.host, hidden_from)):
                self.tell(f"a promotion, with the master {master.name} hidden")
                self.try_promotion(broker)

    def try_promotion(self, broker: str) -> bool:
        self.has_promoted = self.cluster.promote(broker, *self.nemesis.promotion_flags)
        return self.has_promoted

    @contextmanager
    def promotion(self) -> Iterator[tuple[str, Node]]:
        """One that fails beside other faults may be half done, and is run until it succeeds."""
        broker = self.chance.choice(BROKERS)
        with self.nemesis.promoting[broker]:
            yield broker, self.cluster.master(broker) or self.cluster.replicas[broker][0]
            wait_until(
                f"a slave of {broker} is promoted",
                lambda: self.has_promoted or self.try_again(broker),
            )

    def try_again(self, broker: str) -> bool:
        time.sleep(0.5)
        return self.try_promotion(broker)


@contextmanager
def killed(node: Node) -> Iterator[None]:
    with node.lock:
        node.kill()
        yield
        node.start()


# Dealt like cards, so that a short run has every kind.
DECK: list[Callable[[Fault], None]] = [
    Fault.kill,
    Fault.kill,
    Fault.kill_replicas,
    Fault.kill_name_servers,
    Fault.restart,
    Fault.freeze,
    Fault.isolate,
    Fault.split_pair,
    Fault.partition,
    Fault.promote,
    Fault.promote_past_dead,
    Fault.promote_past_hidden,
]
# With controllers there is no operator.
FAILOVER_DECK: list[Callable[[Fault], None]] = [
    Fault.kill,
    Fault.kill_master,
    Fault.kill_replicas,
    Fault.kill_controllers,
    Fault.restart_master,
    Fault.freeze,
    Fault.freeze_master,
    Fault.isolate,
    Fault.split_pair,
    Fault.partition,
    Fault.cut_master_one_way,
    Fault.fill_disk,
    Fault.wipe,
]


class Nemesis:
    def __init__(self, cluster: Cluster, promotion_flags: list[str]) -> None:
        self.cluster, self.promotion_flags = cluster, promotion_flags
        self.promoting = {broker: threading.Lock() for broker in BROKERS}

    def run(self, count: int, seed: int) -> None:
        """Returns when every fault is over."""
        chance, pool = random.Random(seed), ThreadPoolExecutor(MOST_AT_ONCE)
        deck = FAILOVER_DECK if self.cluster.controllers else DECK
        kinds = [it for _ in range(0, count, len(deck)) for it in chance.sample(deck, len(deck))]
        running: list[Future[None]] = []
        for number, kind in enumerate(kinds[:count], 1):
            time.sleep(chance.uniform(*GAP_SECONDS))
            await_fewer(running, MOST_AT_ONCE)
            fault = Fault(self, number, chance.random())
            if kind is not Fault.wipe:
                running.append(pool.submit(kind, fault))
                continue
            # Wiping the only copy loses messages under any design, so a wipe comes alone.
            await_fewer(running, 1)
            self.cluster.await_health()
            fault.wipe()
            self.cluster.await_health()
        await_fewer(running, 1)


def await_fewer(running: list[Future[None]], limit: int) -> None:
    """Raises the failure of any that has ended."""
    while True:
        for ended in [it for it in running if it.done()]:
            running.remove(ended)
            ended.result()
        if len(running) < limit:
            return
        time.sleep(0.05)
