"""The faults, and their schedule. A seed fixes the schedule, but not how the servers race."""

import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from .. import say, wait_until
from .cluster import BROKERS, Cluster, Node
from .network import both_ways

GAP_SECONDS = (0.5, 2.5)
USUAL_SECONDS = (0.2, 3.0)
# Now and then a fault lasts until the name servers have given up on a silent broker.
LONG_SECONDS, LONG_EVERY = 18.0, 25
MOST_AT_ONCE = 4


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

    def kill_pair(self) -> None:
        one, other = self.cluster.pairs[self.chance.choice(BROKERS)]
        with killed(one), killed(other):
            self.last(f"{one.name} and {other.name} are killed")

    def kill_name_servers(self) -> None:
        one, other = self.cluster.name_servers
        with killed(one), killed(other):
            self.last("both name servers are killed")

    def restart(self) -> None:
        node = self.any_node()
        with node.lock:
            self.tell(f"{node.name} is stopped and started")
            node.terminate()
            node.start()

    def freeze(self) -> None:
        node = self.any_node()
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
        partner = self.cluster.partner(node)
        links = both_ways(node.host, [partner.host])[: self.chance.choice([1, 2])]
        with self.cluster.network.cut(links):
            self.last(f"{node.name} cannot reach {partner.name}{', nor back' * (len(links) - 1)}")

    def partition(self) -> None:
        node, hosts = self.any_node(), self.cluster.network.hosts
        others = self.chance.sample([it for it in hosts if it is not node.host], 3)
        with self.cluster.network.cut(both_ways(node.host, others)):
            self.last(f"{node.name} is cut off from {', '.join(it.name for it in others)}")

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
            hidden_from = [self.cluster.operator, self.cluster.partner(master).host]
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
            yield broker, self.cluster.master(broker) or self.cluster.pairs[broker][0]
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
    Fault.kill_pair,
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


class Nemesis:
    def __init__(self, cluster: Cluster, promotion_flags: list[str]) -> None:
        self.cluster, self.promotion_flags = cluster, promotion_flags
        self.promoting = {broker: threading.Lock() for broker in BROKERS}

    def run(self, count: int, seed: int) -> None:
        """Returns when every fault is over."""
        chance, pool = random.Random(seed), ThreadPoolExecutor(MOST_AT_ONCE)
        kinds = [it for _ in range(0, count, len(DECK)) for it in chance.sample(DECK, len(DECK))]
        running: list[Future[None]] = []
        for number, kind in enumerate(kinds[:count], 1):
            time.sleep(chance.uniform(*GAP_SECONDS))
            await_fewer(running, MOST_AT_ONCE)
            running.append(pool.submit(kind, Fault(self, number, chance.random())))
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
