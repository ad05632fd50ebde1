"""The programs that make the work: Apache's Java clients, `ringmq bench` and `ringmq consume`."""

import json
from typing import NamedTuple

from .. import PATIENCE, wait_until
from ..history import History
from ..java import Driver
from ..launcher import Process
from .cluster import Cluster
from .plan import BULK_BODY_BYTES, BULK_RATE, LEVEL_MILLIS, LIMIT, Plan

ARCHIVED = "archived"
BULK, BULK_QUEUES = "bulk", 16
# Each of these is read by POP, by a group of its name.
POPPED = ["popped", "grpc-pushed", "grpc-received"]
# The flags that each topic is created with.
TOPICS = dict.fromkeys(["plain", "keyed", "delayed", "transactions", "retried", *POPPED], "") | {
    ARCHIVED: "--retention forever",
    "limited": f"--send-limit {LIMIT}/s",
    BULK: f"--queues {BULK_QUEUES}",
}
# The heap is taken at once, so that the JVM's own growth moves no figure.
JVM = "-Xms768m -Xmx768m -Xmn96m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
JVM += " -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData"
JVM += " -Drocketmq.log.level=WARN -Drocketmq.log.file.maxIndex=1"


class Java(Driver):
    """The load driver at the soak's work, and its latest report."""

    def __init__(self, cluster: Cluster, classpath: str, plan: Plan) -> None:
        for topic, flags in TOPICS.items():
            cluster.cli.output("topic", "create", topic, *flags.split())
        for group in POPPED:
            cluster.cli.output("group", "create", group)
        super().__init__(cluster.directory, classpath, JVM.split(), 2 * PATIENCE)
        millis = [round(plan.retained_seconds * 1000), LEVEL_MILLIS, plan.minutes * 60_000]
        history = cluster.directory / f"{ARCHIVED}.log"
        self.ask("soak", cluster.cli.namesrv, history, cluster.grpc_endpoints, *millis)
        self.archived = History(history)
        self.sweep()

    def sweep(self, log_start: int = 0) -> None:
        """Has overdue messages counted as lost, and takes a report."""
        self.ask("sweep", log_start)
        report = self.report()
        self.counts, self.problems = report.counts, report.describe_problems()
        self.awaited = report.awaited
        self.p99_ms = report.ack_us["p99"] / 1000 if report.ack_us else 0


class BulkResult(NamedTuple):
    acknowledged: int
    rate: float
    p99_ms: float
    problems: list[str]
    # Requests that were refused or never answered, which a failover excuses.
    errors: int


class Bulk(Process):
    """A run of `ringmq bench`, on a topic that lasts. It audits its own messages."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self.prefix = cluster.directory / "bulk"
        self.path = self.prefix.with_suffix(".json")
        self.path.unlink(missing_ok=True)
        flags = f"--topic {BULK} --queues {BULK_QUEUES} --rate {BULK_RATE} --size {BULK_BODY_BYTES}"
        flags += f" --warmup 0s --duration {round(seconds * 1000)}ms"
        command = cluster.cli.command("bench", *flags.split(), "--output", str(self.prefix))
        super().__init__(self.prefix.with_suffix(".log"), command)

    def result(self, has_met_failover: bool = False) -> BulkResult:
        """Once it has ended."""
        if not self.path.exists():
            return BulkResult(0, 0, 0, [f"`ringmq bench` has no result: see {self.log}"], 0)
        run = json.loads(self.path.read_text())
        forbidden = ["lost", "reordered", "duplicates", *([] if has_met_failover else ["errors"])]
        faults = [it for it in forbidden if run[it]]
        problems = [f"bulk: {run[it]:,} {it}. {' '.join(run['warnings'])}" for it in faults]
        p99_ms = run["ack_us"]["p99"] / 1000 if run["ack_us"] else 0
        return BulkResult(
            run["messages"], run["messages_per_second"], p99_ms, problems, run["errors"]
        )


class Doomed(Process):
    """The one member of a new group. It reads from the oldest message on, until it is killed."""

    def __init__(self, cluster: Cluster, lap: int) -> None:
        self.cli, self.group = cluster.cli, f"doomed-{lap}"
        command = cluster.cli.command("consume", "retried", "--group", self.group, "--json")
        log = cluster.directory / "doomed.log"
        log.unlink(missing_ok=True)
        super().__init__(log, command)

    def end(self) -> bool:
        """Also deletes the group. Returns whether it had been given messages."""
        if was_alive := self.is_running():
            self.kill()
        delete = ["group", "delete", self.group, "--yes"]
        wait_until(f"{self.group} is deleted", lambda: self.cli.run(*delete).returncode == 0)
        return was_alive and b'"offset"' in self.log.read_bytes()
