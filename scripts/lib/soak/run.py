"""Conducts a run, lap by lap."""

import math
import time
from collections import Counter
from statistics import median

from .. import PATIENCE, Failure, say, wait_until
from . import ending, gauges, report
from .clients import Bulk, BulkResult, Doomed, Java
from .cluster import Cluster
from .failovers import fail_over
from .gauges import Gauges
from .plan import MIB, MOST_DISK_BYTES, Plan
from .tab import Tab
from .verdicts import EXCUSED, LIMITED_RATE, RATE, Lap, judge

SAMPLE_SECONDS = 1
# The bulk load runs for this long before a failover is announced, and Java's rush after that.
LEAD_SECONDS = 0.5
# `ringmq bench` keeps to the master that it has found, so the run that meets a failover is short.
FAILOVER_BULK_SECONDS = 6
# Requests may still fail for this long after the broker is whole again.
GRACE_SECONDS = 5


class Run:
    """A broken promise is noted and the run goes on. Only a `Failure` ends it early."""

    def __init__(self, plan: Plan, cluster: Cluster, java: Java, tab: Tab) -> None:
        self.plan, self.cluster, self.java, self.tab = plan, cluster, java, tab
        self.laps: list[Lap] = []
        self.own_counts: Counter[str] = Counter()
        self.own_problems: list[str] = []
        self.processors = gauges.Processors([*cluster.nodes, cluster.console, java])
        self.started = self.swept_at = time.monotonic()

    def counts(self) -> Counter[str]:
        return self.own_counts + self.java.counts

    def problems(self) -> list[str]:
        return [*self.java.problems.values(), *self.own_problems]

    def go(self) -> None:
        say(report.LEGEND)
        for number in range(1, self.plan.laps + 1):
            known = set(self.java.problems), len(self.own_problems)
            self.lap(number)
            news = [text for what, text in self.java.problems.items() if what not in known[0]]
            for problem in news + self.own_problems[known[1] :]:
                say(f"  {problem}")
        self.own_problems += judge(self.laps, self.plan)
        self.own_problems += ending.check(self.cluster, self.java)

    def lap(self, number: int) -> None:
        cluster, seconds = self.cluster, self.plan.lap_seconds
        # A failover may overrun its lap, and the next lap must still be long enough to measure.
        end = max(self.started + number * seconds, time.monotonic() + seconds / 2)
        with Doomed(cluster, number) as doomed:
            if way := self.plan.failover_in(number):
                figures, text = Gauges(), self.failover_lap(way, end)
            else:
                figures = self.quiet_lap(end)
                text = report.line(figures, cluster)
            self.own_counts["members killed"] += doomed.end()
        self.own_counts["console pages"] = self.tab.pages_shown
        self.own_counts[f"{EXCUSED}a page failed"] = self.tab.failures_excused
        self.note(self.tab.take_failures()[:1])
        self.own_counts["segments expired"] = cluster.log_start() // self.plan.segment_bytes
        others = [it.name for it in cluster.others]
        figures = gauges.by_role(figures, cluster.lasting.name, others, cluster.master.name)
        self.laps.append(Lap(figures, self.counts()))
        say(f"lap {number:2}  {text}")

    def failover_lap(self, way: str, end: float) -> str:
        """Takes no figures, and returns what has happened."""
        with Bulk(self.cluster, FAILOVER_BULK_SECONDS) as bulk:
            time.sleep(LEAD_SECONDS)
            self.java.ask("failover-begins")
            self.tab.excused_until = math.inf
            time.sleep(LEAD_SECONDS)
            text = fail_over(self.cluster, way)
            self.java.ask("failover-ends", GRACE_SECONDS * 1000)
            self.tab.excused_until = time.monotonic() + GRACE_SECONDS
            wait_until("`ringmq bench` ends", lambda: not bulk.is_running())
        # A master that is killed, or is cutting its log, cannot answer the bench's audit.
        if way == "hand-over" or bulk.path.exists():
            self.enter(bulk.result(has_met_failover=True))
        self.own_counts[f"failovers by {way}"] += 1
        self.work_until(max(end, self.tab.excused_until))
        self.sweep()
        self.processors.shares()
        return text

    def quiet_lap(self, end: float) -> Gauges:
        master, slowed = self.cluster.master, "ringmq_limit_slowed_total"
        slowed_before = master.metric(slowed)
        figures = self.work_until(end)
        self.own_counts["sends slowed by the limit"] += round(master.metric(slowed) - slowed_before)
        rates = self.sweep()
        figures[RATE] += rates["acknowledged"]
        figures[LIMITED_RATE] = rates["limited"]
        figures["java", "ack p99 ms"] = self.java.p99_ms
        return figures | self.read_gauges()

    def work_until(self, end: float) -> Gauges:
        """Runs the bulk load on a broker that is whole, and must keep its master."""
        term = self.cluster.term
        with Bulk(self.cluster, max(1, end - time.monotonic())) as bulk:
            figures = self.watch(bulk, end + PATIENCE)
        self.enter(result := bulk.result())
        self.cluster.await_whole()
        if self.cluster.term != term:
            self.note([f"an election that nobody caused has begun term {self.cluster.term}"])
        if (used := gauges.disk_bytes(self.cluster.directory)) > MOST_DISK_BYTES:
            raise Failure(f"the run takes {used // MIB:,} MiB of disk: retention does not keep up")
        figures["all", "disk MiB"] = used / MIB
        return figures | {RATE: result.rate, ("bulk", "ack p99 ms"): result.p99_ms}

    def watch(self, bulk: Bulk, deadline: float) -> Gauges:
        """Samples the processes until the bulk load ends, and returns the medians."""
        processes = [*self.cluster.servers, self.cluster.console, self.java]
        samples: list[Gauges] = []
        sample_at = time.monotonic()
        while not samples or bulk.is_running():
            if time.monotonic() > deadline:
                raise Failure("`ringmq bench` does not end")
            if time.monotonic() >= sample_at:
                readings = map(gauges.of_process, processes)
                samples.append({key: value for it in readings for key, value in it.items()})
                sample_at += SAMPLE_SECONDS
            time.sleep(0.05)
        return {key: median(it[key] for it in samples) for key in samples[0]}

    def note(self, problems: list[str]) -> None:
        self.own_problems += [f"lap {len(self.laps) + 1}: {it}" for it in problems]

    def enter(self, bulk: BulkResult) -> None:
        self.note(bulk.problems)
        self.own_counts["bulk"] += bulk.acknowledged
        if not bulk.problems:
            self.own_counts[f"{EXCUSED}a bulk request failed"] += bulk.errors

    def sweep(self) -> dict[str, float]:
        """Takes Java's report, and returns how much of each work it has done a second."""
        before, since = self.java.counts, self.swept_at
        self.java.sweep(self.cluster.log_start())
        self.swept_at, done = time.monotonic(), self.java.counts - before
        return {it: done[it] / (self.swept_at - since) for it in ["acknowledged", "limited"]}

    def read_gauges(self) -> Gauges:
        figures = self.processors.shares()
        for node in self.cluster.nodes:
            figures |= gauges.of_broker(node)
        figures["namesrv", "topics"] = self.cluster.name_server.metric("ringmq_namesrv_topics")
        return figures
