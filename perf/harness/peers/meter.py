"""Takes one measurement of any peer, in the same way for all."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field

from ..servers import Run, cpu_seconds, noting_stolen_share, peak_resident_mib
from ..tables import MIB, RATE
from .cases import Case, Setup, Topic

# The most that a measurement writes, and that each step of its lead-in does.
RUN_BYTES, LEAD_IN_BYTES = 3 << 30, 256 << 20
# More than any of the three stores beside a body.
OVERHEAD_BYTES = 256
LEAD_IN_SECONDS, TRIAL_SECONDS = 0.3, 0.6
# Counts are a multiple of this many requests, so that the connections get equal shares.
REQUESTS = 4
ATTEMPTS = 3


def count_for(case: Case, wanted: float, most_bytes: int) -> int:
    step = REQUESTS * case.batch
    return max(int(min(wanted, most_bytes / (case.size + OVERHEAD_BYTES))) // step, 1) * step


@dataclass
class Meter:
    """The peers' tools take a count and not a time. It follows from the best rate so far."""

    # By peer and case.
    rates: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def measure(self, setup: Setup, seconds: float) -> Run:
        """A run that is far too short had too low a count, and its client's start weighs on it."""
        most = count_for(setup.case, RUN_BYTES, RUN_BYTES)
        for _ in range(ATTEMPTS):
            run = self.attempt(setup, seconds)
            if run["seconds"] >= seconds / 2 or run["messages"] == most:
                break
        return run

    def attempt(self, setup: Setup, seconds: float) -> Run:
        run: Run = {}
        with setup.topic() as topic:
            sent = self.lead_in(setup, topic)
            count = count_for(setup.case, self.rates[str(setup)] * seconds, RUN_BYTES)
            before = cpu_seconds(topic.server_pid)
            with noting_stolen_share(run):
                run |= self.send(setup, topic, count)
            run["broker"] = {
                "cpu_us_per_message": (cpu_seconds(topic.server_pid) - before) * 1e6 / count,
                "peak_resident_bytes": peak_resident_mib(topic.server_pid) * MIB,
            }
            if (stored := topic.stored()) != sent + count:
                sys.exit(f"{setup}: {sent + count} acknowledged, but {stored} stored")
        return run | {"label": setup.peer, "setup": setup.settings, "seconds": count / run[RATE]}

    def fastest(self, setups: list[Setup]) -> Setup:
        if len(setups) == 1:
            return setups[0]
        rates = {setup: self.measure(setup, TRIAL_SECONDS)[RATE] for setup in setups}
        for setup, rate in rates.items():
            print(f"trial, {setup}, {setup.settings}: {rate:,.0f}/s", file=sys.stderr)
        return max(rates, key=rates.__getitem__)

    def lead_in(self, setup: Setup, topic: Topic) -> int:
        """Sends ever more, until the client's start no longer hides the rate. Returns how many."""
        sent, last = 0, 0
        while True:
            best = self.rates[str(setup)]
            count = count_for(setup.case, max(best * LEAD_IN_SECONDS, 4 * last), LEAD_IN_BYTES)
            rate = self.send(setup, topic, count)[RATE]
            sent += count
            if count == last or (rate < 1.5 * best and count / rate > LEAD_IN_SECONDS / 2):
                return sent
            last = count

    def send(self, setup: Setup, topic: Topic, count: int) -> Run:
        run = topic.send(count)
        if run["messages"] != count:
            sys.exit(f"{setup}: {count} sent, but {run['messages']} acknowledged")
        self.rates[str(setup)] = max(run[RATE], self.rates[str(setup)])
        return run
