"""Two name servers, perhaps three controllers, and brokers, each server on a host of its own."""

import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .. import PATIENCE, output_of, say
from ..launcher import Cli, Kind, Row, Server
from .network import Host, Network

BROKERS = ["a", "b"]
TOPIC = "chaos"
# Segments are small, so that faults fall on their ends too.
SMALL = "--memory 64MiB --segment-size 2MiB --shards 2"
PORTS = {"namesrv": 9876, "controller": 9878, "broker": 10911}
VOLUME_BYTES = 8 << 30


@dataclass(frozen=True)
class Shape:
    # How many nodes each broker has.
    brokers: dict[str, int]
    has_controllers: bool
    flags: str
    # Whether each node has a file system of its own, which can be filled.
    has_volumes: bool = False


class Node(Server):
    """A server on a host of its own, which is always started with the flags it had at first."""

    def __init__(self, binary: Path, kind: Kind, host: Host, directory: Path, flags: str) -> None:
        self.host = host
        # Held by the fault that has the process down or frozen.
        self.lock = threading.Lock()
        data, address = directory / host.name, f"{host.ip}:{PORTS[kind]}"
        super().__init__(binary, kind, data, flags.split(), address=address, inside=host.inside)

    def terminate(self) -> None:
        """A master under controllers stays on for its clients, until it gets a second signal."""
        self.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(2)
        # A fault may have just started the process, which then has no handler yet.
        self.child.terminate()
        self.await_end(codes=[0, -signal.SIGTERM])

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        filler = self.data / "filler"
        # This fails once it has taken all there is.
        subprocess.run(["fallocate", "-l", str(VOLUME_BYTES), filler], capture_output=True)
        yield
        filler.unlink()


def mount_volume(path: Path) -> None:
    """The mount ends with the caller's namespace, and the image stays for a look at it."""
    image = path.with_suffix(".img")
    path.mkdir()
    output_of(["mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard", image, f"{VOLUME_BYTES >> 10}k"])
    output_of(["mount", "-o", "loop,noinit_itable", image, path])


class Cluster:
    def __init__(self, binary: Path, directory: Path, shape: Shape) -> None:
        self.network = network = Network()
        self.clients, self.operator = network.add("clients"), network.add("operator")
        hosts = [network.add(f"namesrv-{it}") for it in [1, 2]]
        self.name_servers = [Node(binary, "namesrv", it, directory, "") for it in hosts]
        self.namesrv = ";".join(it.address for it in self.name_servers)
        self.cli = Cli(binary, self.namesrv, self.operator.inside, PATIENCE * 3)
        hosts = [network.add(f"controller-{it}") for it in [1, 2, 3] if shape.has_controllers]
        group = "--controllers " + ";".join(f"{it.ip}:{PORTS['controller']}" for it in hosts)
        self.controllers = [Node(binary, "controller", it, directory, group) for it in hosts]
        for node in self.name_servers:
            node.await_ready()
        self.replicas: dict[str, list[Node]] = {name: [] for name in shape.brokers}
        for name, count in shape.brokers.items():
            for number in range(count):
                host = network.add(f"{name}-{number}")
                if shape.has_volumes:
                    mount_volume(directory / host.name)
                role = group if shape.has_controllers else f"--id {number}"
                flags = f"--name {name} {role} --namesrv {self.namesrv} {shape.flags}"
                flags = flags.replace("HOST", host.ip)
                self.replicas[name].append(Node(binary, "broker", host, directory, flags))
        self.brokers = [node for nodes in self.replicas.values() for node in nodes]
        self.nodes = [*self.name_servers, *self.controllers, *self.brokers]
        for node in self.brokers:
            node.await_ready()
        self.await_health()
        self.cli.output("topic", "create", TOPIC)

    def master(self, broker: str) -> Node | None:
        """The one with the highest term, if any answers."""
        masters = [it for it in self.cli.replicas() if it["role"] == "master"]
        rows = [it for it in masters if it["broker"] == broker]
        best = max(rows, key=lambda row: row["term"] or 0, default={})
        return next((it for it in self.replicas[broker] if it.address == best.get("address")), None)

    def partners(self, node: Node) -> list[Node]:
        own = next(nodes for nodes in self.replicas.values() if node in nodes)
        return [it for it in own if it is not node]

    def promote(self, broker: str, *flags: str) -> bool:
        done = self.cli.run("cluster", "promote", broker, *flags)
        say(
            f"  promoted a slave of {broker}"
            if done.returncode == 0
            else f"  {done.stderr.strip()}"
        )
        return done.returncode == 0

    def await_health(self, at_rest: bool = False) -> list[Row]:
        """Until each name server lists all brokers, whole. At rest, their logs must end alike."""
        for name_server in self.name_servers:
            cli = replace(self.cli, namesrv=name_server.address)
            rows = cli.await_whole(list(self.replicas), self.nodes, at_rest)
        return rows
