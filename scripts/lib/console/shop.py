"""A shop's cluster of two pairs, with Apache's clients at work on it, and some things amiss."""

import json
from contextlib import ExitStack
from pathlib import Path

from ..java import Jvm, compile_with
from ..launcher import Cli, Console, Server

BROKERS = ["broker-a", "broker-b"]
SMALL = ["--shards=2", "--segment-size=16MiB", "--replication=sync"]
JVM = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
# Each with its queues on a broker.
TOPICS = {"orders": 2, "payments": 1, "shipments": 1, "reviews": 1, "page-views": 2, "photos": 1}
# The group, the member's name, its topic, its tags, and its habit in Member.java.
MEMBERS = [
    ("billing", "billing-1", "orders", "*", "GIVES_UP"),
    ("billing", "billing-2", "orders", "*", "GIVES_UP"),
    ("ledger", "ledger-1", "payments", "*", "TRACES"),
    ("shipping", "shipping-1", "shipments", "*", "INSISTS"),
    ("search-index", "indexer-1", "page-views", "*", "LEAVES_A_QUEUE"),
    ("mailer", "mailer-1", "orders", "paid", "GIVES_UP"),
    ("mailer", "mailer-2", "orders", "paid || shipped", "GIVES_UP"),
]
REVIEWS = 120
DEAD_LETTERS = 4
# Long enough for the Java client to compress it.
INVOICE = {"invoice": "2026-0417", "lines": [{"sku": f"A-{n}", "cents": 990} for n in range(200)]}
MARKUP = "<img src=x onerror=alert(1)>"
PHOTO = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Shop:
    """All that it starts ends with `stack`.

    `console` counts a lag of seconds as a problem. `patient` allows an hour, and is read-only.
    """

    def __init__(self, binary: Path, directory: Path, stack: ExitStack) -> None:
        self.directory = directory
        name_server = stack.enter_context(Server(binary, "namesrv", directory / "namesrv"))
        self.cli = Cli(binary, name_server.address)

        def node(broker: str, id: int) -> Server:
            flags = ["--namesrv", self.cli.namesrv, "--name", broker, f"--id={id}", *SMALL]
            return stack.enter_context(
                Server(binary, "broker", directory / f"{broker}-{id}", flags)
            )

        def console(name: str, *flags: str) -> Console:
            log = directory / f"{name}.log"
            return stack.enter_context(Console(binary, log, self.cli.namesrv, flags))

        self.nodes = {(broker, id): node(broker, id) for broker in BROKERS for id in (0, 1)}
        self.cli.await_whole(BROKERS, list(self.nodes.values()), at_rest=True)
        for topic, queues in TOPICS.items():
            self.ringmq(f"topic create {topic} --queues {queues}")
        self.console = console("console", "--max-lag=3s")
        self.patient = console("patient", "--read-only", "--max-lag=1h")
        command = [*JVM, f"-Duser.home={directory}", f"-Drocketmq.namesrv.addr={self.cli.namesrv}"]
        command += ["-cp", compile_with("compile_shop"), "ringmq.shop.Shop"]
        self.clients = stack.enter_context(Jvm(directory / "java.log", command, patience=90))
        self.open_for_business()

    def ringmq(self, line: str, *more: str, text: str = "") -> str:
        return self.cli.output(*line.split(), *more, text=text)

    def open_for_business(self) -> None:
        ask = self.clients.ask
        for member in MEMBERS:
            ask("join", *member)
        ask("stream", "orders", 40)
        ask("stream", "page-views", 20)
        (self.invoice_id,) = ask("send", "payments", "card", "invoice-417", json.dumps(INVOICE))
        for n in range(DEAD_LETTERS):
            ask("send", "payments", "card", f"bad-card-{n}", f'{{"card":"expired","try":{n}}}')
        ask("undecided", "payments", "refund-88", '{"refund":88,"cents":4500}')
        self.ringmq("produce payments --key reminder-7 --delay 2h", '{"remind":"order-7"}')
        parcels = "bad-address\tnowhere\n" + "".join(f"parcel-{n}\t{n} kg\n" for n in range(9))
        self.ringmq("produce shipments --queue broker-a/0 --key-separator \\t", text=parcels)

        reviews = (
            {"body": f"review {n}", "tag": "glowing" if n % 10 == 0 else "plain", "keys": [f"r{n}"]}
            | {"properties": {"stars": str(n % 5 + 1)}}
            for n in range(REVIEWS)
        )
        lines = "".join(json.dumps(it) + "\n" for it in reviews)
        self.ringmq("produce reviews --from-json --queue broker-a/0", text=lines)
        self.ringmq("consume reviews --group audit --count 20")
        (self.directory / "photo.png").write_bytes(PHOTO)
        self.ringmq(f"produce photos --queue broker-a/0 --file {self.directory}/photo.png")
        marked = ["--tag", MARKUP, "--property", f"{MARKUP.split()[0]}={MARKUP}", MARKUP]
        self.ringmq("produce photos --queue broker-a/0 --key markup", *marked)

    def consumed(self, member: str, key: str) -> int:
        return int(self.clients.ask("consumed", member, key)[0])
