"""NATS JetStream under `nats bench js`, with one stream in files."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lib import output_of
from lib.launcher import Process

from ..servers import Rig, Run
from .cases import Case, Sends, Setup, together

STREAM, SUBJECT = "peers", "peers"


def modes(case: Case) -> list[str]:
    if case.sends is Sends.SINGLE:
        return ["sync --clients 1"]
    if case.sends is Sends.UNBATCHED:
        return ["async --clients 1 --batch 1024", "async --clients 4 --batch 256"]
    if case.durable:
        # Only the messages of an atomic batch share a sync. Without syncs it is the slowest mode.
        return [f"atomic --clients {it} --batch {case.batch}" for it in [1, 4]]
    return [f"fast --clients {it} --batch {case.batch} --max-outstanding-acks 4" for it in [1, 4]]


@dataclass(frozen=True)
class Topic:
    client: list[str]
    server_pid: int
    directory: Path
    size: int
    mode: str

    def send(self, count: int) -> Run:
        report, size = self.directory / "report.csv", self.size
        flags = f"--create --stream {STREAM} --storage file --maxbytes 8GB --no-progress"
        flags += f" --size {size} --msgs {count}"
        command = [*self.client, "bench", "js", "pub", *self.mode.split(), *flags.split()]
        output_of([*command, "--csv", str(report), SUBJECT])
        return together(
            [
                {
                    # Its MsgCount includes the acknowledgements.
                    "messages": int(row["MsgBytes"]) // size,
                    "messages_per_second": int(row["MsgsPerSec"]),
                    "ack_us": {
                        "p50": float(row["P50LatencyMicroSecs"]),
                        "p99": float(row["P99LatencyMicroSecs"]),
                    },
                }
                for row in csv.DictReader(report.read_text().splitlines())
            ]
        )

    def stored(self) -> int:
        facts = json.loads(output_of([*self.client, "stream", "info", STREAM, "--json"]))
        return int(facts["state"]["messages"])


class Nats:
    name = "NATS"

    def __init__(self, rig: Rig, programs: Path) -> None:
        self.rig, self.server, self.cli = rig, str(programs / "nats-server"), str(programs / "nats")
        self.version = output_of([self.server, "--version"]).split()[-1].lstrip("v")

    def setups(self, case: Case) -> list[Setup]:
        sync = "`sync_interval: always`, " if case.durable else ""
        return [
            Setup(self.name, case, f"{sync}`pub {mode}`", partial(self.topic, case, mode))
            for mode in modes(case)
        ]

    @contextmanager
    def topic(self, case: Case, mode: str) -> Iterator[Topic]:
        with self.rig.scratch() as directory:
            config, log = directory / "nats.conf", directory / "nats.log"
            sync = ", sync_interval: always" if case.durable else ""
            store = f"store_dir: {json.dumps(str(directory))}, max_file_store: 16GB{sync}"
            config.write_text(f"host: 127.0.0.1\nport: -1\njetstream {{ {store} }}\n")
            with Process(log, [self.server, "--config", config], "is ready") as server:
                address = server.word_after("client connections on ")
                client = [self.cli, "--no-context", "--server", address, "--timeout", "30s"]
                yield Topic(client, server.pid, directory, case.size, mode)
