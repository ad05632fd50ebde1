"""Conducts a run: its laps, and the checks at its end."""

import time
from collections import Counter
from statistics import median

from .. import PATIENCE, Failure, say, wait_until
from ..pair import Pair
from . import gauges, report
from .clients import Bulk, BulkResult, Doomed, Java
from .gauges import Gauges
from .plan import MIB, MOST_DISK_BYTES, Plan
from .verdicts import RATE, Lap, judge

SAMPLE_SECONDS = 1


class Run:
    """A broken promise is noted and the run goes on. Only a `Failure` ends it early."""

    def __init__(self, plan: Plan, pair: Pair, java: Java) -> None:
        self.plan, self.pair, self.java = plan, pair, java
        self.laps: list[Lap] = []
        self.own_counts: Counter[str] = Counter()
        self.own_problems: list[str] = []
        self.processors = gauges.Processors([*pair.servers[1:], java])
        self.started = self.lap_started = time.monotonic()

    def counts(self) -> Counter[str]:
        return self.own_counts + self.java.counts

    def problems(self) -> list[str]:
        return [*self.java.problems.values(), *self.own_problems]

    def go(self) -> None:
        say("p99 is of bulk/java, and the other figures of namesrv/master/slave/java")
        for number in range(1, self.plan.laps + 1):
            known = set(self.java.problems), len(self.own_problems)
            self.laps.append(self.lap(number))
            say(f"lap {number:2}  {report.line(self.laps[-1])}")
            news = [text for what, text in self.java.problems.items() if what not in known[0]]
            for problem in news + self.own_problems[known[1] :]:
                say(f"  {problem}")
        self.own_problems += judge(self.laps[self.plan.settling_laps :])
        self.finish()

    def lap(self, number: int) -> Lap:
        end = self.started + number * self.plan.lap_seconds
        with (
            Bulk(self.pair, max(1, end - time.monotonic())) as bulk,
            Doomed(self.pair, number) as doomed,
        ):
            figures = self.watch(bulk, end + PATIENCE)
            self.own_counts["members killed"] += doomed.end()
        figures |= self.take_stock(number, bulk.result())
        figures |= self.read_gauges()
        return Lap(figures, self.counts())

    def watch(self, bulk: Bulk, deadline: float) -> Gauges:
        """Samples the processes until the bulk load ends, and returns the medians."""
        samples: list[Gauges] = []
        sample_at = time.monotonic()
        while not samples or bulk.is_running():
            if time.monotonic() > deadline:
                raise Failure("`ringmq bench` does not end")
            if time.monotonic() >= sample_at:
                readings = map(gauges.of_process, [*self.pair.servers, self.java])
                samples.append({key: value for it in readings for key, value in it.items()})
                sample_at += SAMPLE_SECONDS
            time.sleep(0.05)
        return {key: median(it[key] for it in samples) for key in samples[0]}

    def take_stock(self, number: int, bulk: BulkResult) -> Gauges:
        self.own_problems += [f"lap {number}: {it}" for it in bulk.problems]
        self.own_counts["bulk"] += bulk.acknowledged
        starts = {it["role"]: it["log_start"] for it in self.pair.await_slave(at_rest=False)}
        for role, start in starts.items():
            self.own_counts[f"segments expired on the {role}"] = start // self.plan.segment_bytes
        before, since = self.java.counts["acknowledged"], self.lap_started
        self.java.sweep(min(starts.values()))
        self.lap_started = time.monotonic()
        java_rate = (self.java.counts["acknowledged"] - before) / (self.lap_started - since)
        return {
            RATE: bulk.rate + java_rate,
            ("bulk", "ack p99 ms"): bulk.p99_ms,
            ("java", "ack p99 ms"): self.java.p99_ms,
        }

    def read_gauges(self) -> Gauges:
        pair = self.pair
        if (used := gauges.disk_bytes(pair.directory)) > MOST_DISK_BYTES:
            raise Failure(f"the run takes {used // MIB:,} MiB of disk: retention does not keep up")
        return {
            **gauges.of_broker(pair.master),
            **gauges.of_broker(pair.slave),
            **self.processors.shares(),
            ("namesrv", "topics"): pair.name_server.metric("ringmq_namesrv_topics"),
            ("all", "disk MiB"): used / MIB,
        }

    def finish(self) -> None:
        self.java.ask("stop")
        self.java.sweep()
        say("the sends have ended")
        # What does not come is soon overdue, and leaves the checker as lost.
        while self.java.awaited:
            time.sleep(0.5)
            self.java.sweep()
        try:
            wait_until("the master holds no timer or half message", self.holds_nothing)
        except Failure as failure:
            self.own_problems.append(str(failure))
        # A message that should never come gets the time to do so.
        time.sleep(2)
        self.java.sweep()
        self.java.kill()
        self.pair.await_slave()
        say("all is accounted for, and the slave has caught up")
        for server in [self.pair.slave, self.pair.master]:
            server.stop()
            self.own_problems += server.damage()
        self.own_problems += self.pair.logged("ERROR")[:10]

    def holds_nothing(self) -> bool:
        names = ["rocketmq_timing_messages", "rocketmq_half_messages"]
        return not any(map(self.pair.master.metric, names))
