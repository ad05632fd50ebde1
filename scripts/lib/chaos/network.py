"""Hosts that are network namespaces on one bridge, and the partitions between them."""

import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

NOBODYS_MAC = "02:00:00:00:00:ff"
# A command that starts so has its own network. However it ends, all that it started ends with it.
ISOLATED = ["setpriv", "--pdeathsig", "KILL"]
ISOLATED += ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def ip(commands: list[str], inside: list[str]) -> None:
    script = "\n".join(commands)
    subprocess.run([*inside, "ip", "-batch", "-"], input=script, text=True, check=True)


class Host:
    def __init__(self, name: str, number: int) -> None:
        self.name, self.ip, self.mac = name, f"10.0.0.{number}", f"02:00:00:00:00:{number:02x}"
        # This process keeps the namespace while the host's server is down.
        keep = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
        self.holder = subprocess.Popen(keep, stdout=subprocess.PIPE)
        assert self.holder.stdout
        self.holder.stdout.readline()
        # A command that starts so runs on this host.
        self.inside = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        peer = f"peer name eth0 address {self.mac} netns {self.holder.pid}"
        ip([f"link add v{number} type veth {peer}", f"link set v{number} master hub up"], [])
        address = f"address add {self.ip}/24 dev eth0"
        ip([address, "link set eth0 up", "link set lo up"], self.inside)


Link = tuple[Host, Host]


def both_ways(host: Host, others: list[Host]) -> list[Link]:
    return [link for it in others if it is not host for link in [(host, it), (it, host)]]


class Network:
    """The bridge is made in the caller's namespace, which must be one of its own."""

    def __init__(self) -> None:
        ip(["link add hub type bridge", "link set hub up"], [])
        # The caller reaches every host, whatever is cut.
        ip(["address add 10.0.0.254/24 dev hub"], [])
        self.hosts: list[Host] = []
        self.cuts: Counter[Link] = Counter()
        self.lock = threading.Lock()

    def add(self, name: str) -> Host:
        self.hosts.append(Host(name, len(self.hosts) + 1))
        return self.hosts[-1]

    @contextmanager
    def cut(self, links: list[Link]) -> Iterator[None]:
        """Loses what the first of each link sends to the second, with no error to either."""
        self.count(links, 1)
        try:
            yield
        finally:
            self.count(links, -1)

    def count(self, links: list[Link], change: int) -> None:
        with self.lock:
            commands: dict[Host, list[str]] = {}
            for sender, receiver in links:
                self.cuts[sender, receiver] += change
                mac = NOBODYS_MAC if self.cuts[sender, receiver] else receiver.mac
                command = f"neighbour replace {receiver.ip} lladdr {mac} dev eth0 nud permanent"
                commands.setdefault(sender, []).append(command)
            for sender, batch in commands.items():
                ip(batch, sender.inside)
