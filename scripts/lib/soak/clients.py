"""The programs that make the work: Apache's Java clients, `ringmq bench` and `ringmq consume`."""

import json
from typing import NamedTuple

from .. import PATIENCE, wait_until
from ..java import Driver
from ..launcher import Process
from ..pair import Pair
from .plan import BULK_BODY_BYTES, BULK_RATE, LEVEL_MILLIS, Plan

TOPICS = ["plain", "keyed", "delayed", "transactions", "retried"]
# The heap is taken at once, so that the JVM's own growth moves no figure.
JVM = "-Xms768m -Xmx768m -Xmn96m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
JVM += " -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData"
JVM += " -Drocketmq.log.level=WARN -Drocketmq.log.file.maxIndex=1"


class Java(Driver):
    """The load driver at the soak's work, and its latest report."""

    def __init__(self, pair: Pair, classpath: str, plan: Plan) -> None:
        for topic in TOPICS:
            pair.cli.output("topic", "create", topic)
        super().__init__(pair.directory, classpath, JVM.split(), 2 * PATIENCE)
        millis = [round(plan.retained_seconds * 1000), LEVEL_MILLIS, plan.minutes * 60_000]
        self.ask("soak", pair.cli.namesrv, pair.master.address, *millis)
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


class Bulk(Process):
    """One lap of `ringmq bench`, on a topic that lasts. It audits its own messages."""

    def __init__(self, pair: Pair, seconds: float) -> None:
        self.prefix = pair.directory / "bulk"
        self.prefix.with_suffix(".json").unlink(missing_ok=True)
        flags = f"--topic bulk --rate {BULK_RATE} --size {BULK_BODY_BYTES} --warmup 0s"
        flags += f" --duration {round(seconds * 1000)}ms"
        command = pair.cli.command("bench", *flags.split(), "--output", str(self.prefix))
        super().__init__(self.prefix.with_suffix(".log"), command)

    def result(self) -> BulkResult:
        """Once it has ended."""
        path = self.prefix.with_suffix(".json")
        if not path.exists():
            return BulkResult(0, 0, 0, [f"`ringmq bench` has no result: see {self.log}"])
        run = json.loads(path.read_text())
        faults = [it for it in ["lost", "errors", "reordered", "duplicates"] if run[it]]
        problems = [f"bulk: {run[it]:,} {it}. {' '.join(run['warnings'])}" for it in faults]
        p99_ms = run["ack_us"]["p99"] / 1000 if run["ack_us"] else 0
        return BulkResult(run["messages"], run["messages_per_second"], p99_ms, problems)


class Doomed(Process):
    """The one member of a new group. It reads from the oldest message on, until it is killed."""

    def __init__(self, pair: Pair, lap: int) -> None:
        self.cli, self.group = pair.cli, f"doomed-{lap}"
        command = pair.cli.command("consume", "retried", "--group", self.group, "--json")
        log = pair.directory / "doomed.log"
        log.unlink(missing_ok=True)
        super().__init__(log, command)

    def end(self) -> bool:
        """Also deletes the group. Returns whether it had been given messages."""
        if was_alive := self.is_running():
            self.kill()
        delete = ["group", "delete", self.group, "--yes"]
        wait_until(f"{self.group} is deleted", lambda: self.cli.run(*delete).returncode == 0)
        return was_alive and b'"offset"' in self.log.read_bytes()
