"""The programs that make the work: Apache's Java clients, `ringmq bench` and `ringmq consume`."""

import json
import queue
import threading
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from ..chaos import PATIENCE, Failure, wait_until
from .cluster import Cluster, Process
from .plan import BULK_BODY_BYTES, BULK_RATE, LEVEL_MILLIS, Plan

TOPICS = ["plain", "keyed", "delayed", "transactions", "retried"]
# The heap is taken at once, so that the JVM's own growth moves no figure.
JVM = "-Xms768m -Xmx768m -Xmn96m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:TieredStopAtLevel=1"
JVM += " -XX:+ExitOnOutOfMemoryError -XX:-UsePerfData"
JVM += " -Drocketmq.log.level=WARN -Drocketmq.log.file.maxIndex=1"


class Java(Process):
    """tests/compat/soak, and its latest report."""

    def __init__(self, cluster: Cluster, classpath: str, plan: Plan, stack: ExitStack) -> None:
        for topic in TOPICS:
            cluster.output("topic", "create", topic)
        properties = {
            "user.home": cluster.directory,
            "soak.namesrv": cluster.namesrv,
            "soak.master": cluster.master_address,
            "soak.retainedMillis": round(plan.retained_seconds * 1000),
            "soak.levelMillis": LEVEL_MILLIS,
            "soak.runMillis": plan.minutes * 60_000,
        }
        command = ["java", *JVM.split(), *(f"-D{key}={it}" for key, it in properties.items())]
        command += ["-cp", classpath, "ringmq.soak.Load"]
        super().__init__(cluster.directory / "java.log", command, stack, piped=True)
        self.counts: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        self.p99_ms, self.awaited = 0.0, 0
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()
        self.ask(0)

    def read(self) -> None:
        for line in self.child.stdout or []:
            self.lines.put(line.rstrip("\n"))
        self.child.wait()
        self.lines.put(None)

    def ask(self, line: int | str) -> None:
        self.check_alive()
        print(line, file=self.child.stdin, flush=True)
        while True:
            try:
                answer = self.lines.get(timeout=2 * PATIENCE)
            except queue.Empty:
                raise Failure("the Java clients do not answer") from None
            self.check_alive()
            match (answer or "").split("\t", 3):
                case ["count", what, count]:
                    self.counts[what] = int(count)
                case ["problem", what, count, example]:
                    self.problems[what] = f"{what} ({int(count):,} times), first: {example}"
                case ["end", p99_us, awaited]:
                    self.p99_ms, self.awaited = int(p99_us) / 1000, int(awaited)
                    return


class BulkResult(NamedTuple):
    acknowledged: int
    rate: float
    p99_ms: float
    problems: list[str]


class Bulk(Process):
    """One lap of `ringmq bench`, on a topic that lasts. It audits its own messages."""

    def __init__(self, cluster: Cluster, seconds: float, stack: ExitStack) -> None:
        self.prefix = cluster.directory / "bulk"
        self.prefix.with_suffix(".json").unlink(missing_ok=True)
        flags = f"--topic bulk --rate {BULK_RATE} --size {BULK_BODY_BYTES} --warmup 0s"
        flags += f" --duration {round(seconds * 1000)}ms"
        command = cluster.command("bench", *flags.split(), "--output", str(self.prefix))
        super().__init__(self.prefix.with_suffix(".log"), command, stack)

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

    def __init__(self, cluster: Cluster, lap: int, stack: ExitStack) -> None:
        self.cluster, self.group = cluster, f"doomed-{lap}"
        command = cluster.command("consume", "retried", "--group", self.group, "--json")
        log = cluster.directory / "doomed.log"
        log.unlink(missing_ok=True)
        super().__init__(log, command, stack)

    def end(self) -> bool:
        """Also deletes the group. Returns whether it had been given messages."""
        was_alive = self.child.poll() is None
        self.kill()
        delete = ["group", "delete", self.group, "--yes"]
        wait_until(f"{self.group} is deleted", lambda: self.cluster.run(*delete).returncode == 0)
        return was_alive and b'"offset"' in self.log.read_bytes()
