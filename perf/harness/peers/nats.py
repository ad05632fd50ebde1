"""NATS JetStream under `nats bench js`, with one stream in files."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..servers import Rig, Run, output_of, serving
from .cases import Case, Sends, together

STREAM, SUBJECT = "peers", "peers"


def mode(case: Case) -> str:
    """Only an atomic batch shares one sync. Where there is none, a fast batch is the faster."""
    if case.sends is Sends.SINGLE:
        return "sync --clients 1"
    if case.sends is Sends.UNBATCHED:
        return "async --clients 4 --batch 256"
    if case.durable:
        return f"atomic --clients 4 --batch {case.batch}"
    return f"fast --clients 4 --batch {case.batch} --max-outstanding-acks 2"


@dataclass(frozen=True)
class Topic:
    client: list[str]
    server_pid: int
    directory: Path
    case: Case

    def send(self, count: int) -> Run:
        report, size = self.directory / "report.csv", self.case.size
        flags = f"--create --stream {STREAM} --storage file --maxbytes 8GB --no-progress"
        flags += f" --size {size} --msgs {count}"
        command = [*self.client, "bench", "js", "pub", *mode(self.case).split(), *flags.split()]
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

    def settings(self, case: Case) -> str:
        return ("`sync_interval: always`, " if case.durable else "") + f"`pub {mode(case)}`"

    @contextmanager
    def topic(self, case: Case) -> Iterator[Topic]:
        with self.rig.scratch() as directory:
            config, log = directory / "nats.conf", directory / "log"
            sync = ", sync_interval: always" if case.durable else ""
            store = f"store_dir: {json.dumps(str(directory))}, max_file_store: 16GB{sync}"
            config.write_text(f"host: 127.0.0.1\nport: -1\njetstream {{ {store} }}\n")
            with serving([self.server, "--config", str(config)], log) as pid:
                address = log.read_text().split("client connections on ")[1].split()[0]
                client = [self.cli, "--no-context", "--server", address, "--timeout", "30s"]
                yield Topic(client, pid, directory, case)
