"""The verdicts of scripts/soak, on made-up figures. It needs `scripts` in PYTHONPATH."""

import unittest
from collections import Counter
from collections.abc import Callable

from lib.soak.gauges import AS_MASTER, AS_SLAVE, by_role
from lib.soak.plan import FAILOVERS, LEAST_MINUTES, LIMIT, Plan
from lib.soak.verdicts import LIMITED_RATE, RATE, WORK, Lap, judge

PLAN = Plan(minutes=30, lossy=False)
MEMORY = ("node-1", "resident MiB")
DESCRIPTORS = ("node-1", "descriptors")
OTHER_MEMORY = ("node-2", "resident MiB")
CONTROLLER = ("controller-1", "resident MiB")
CONSOLE = ("console", "resident MiB")
P99 = ("java", "ack p99 ms")
STEADY = {
    MEMORY: 200.0,
    DESCRIPTORS: 40.0,
    OTHER_MEMORY: 200.0,
    ("node-3", "resident MiB"): 150.0,
    CONTROLLER: 20.0,
    CONSOLE: 40.0,
    P99: 4.0,
    RATE: 10_300.0,
    LIMITED_RATE: LIMIT,
}


def leads(lap: int) -> bool:
    """Whether node-1, the lasting node, is the master: from a hand-over to the next freeze."""
    ways = [way for it in range(1, lap + 1) if (way := PLAN.failover_in(it))]
    return ways[-1:] in [[], ["hand-over"]]


def run(gauge: tuple[str, str], value: Callable[[int], float]) -> list[Lap]:
    """Laps that are steady but for one gauge."""
    laps = []
    for lap in range(1, PLAN.laps + 1):
        gauges = {} if PLAN.failover_in(lap) else {**STEADY, gauge: value(lap)}
        gauges = by_role(gauges, "node-1", ["node-2", "node-3"], f"node-{1 if leads(lap) else 2}")
        laps.append(Lap(gauges, Counter(dict.fromkeys(WORK, lap))))
    return laps


class Schedule(unittest.TestCase):
    def test_half_an_hour_has_a_failover_every_three_minutes(self) -> None:
        self.assertEqual((PLAN.settling_laps, PLAN.lap_seconds), (4, 60))
        laps = [it for it in range(1, 31) if PLAN.failover_in(it)]
        self.assertEqual(laps, [2, 3, *range(4, 31, 3)])

    def test_settling_and_both_windows_have_each_failover_once(self) -> None:
        for minutes in range(LEAST_MINUTES, 100):
            plan = Plan(minutes, lossy=False)
            ways = [plan.failover_in(it) for it in range(1, plan.laps + 1)]
            settling, judged = ways[: plan.settling_laps], ways[plan.settling_laps :]
            self.assertGreaterEqual(len(judged), 2 * plan.window_laps)
            self.assertEqual(list(filter(None, settling)), FAILOVERS)
            self.assertEqual(list(filter(None, judged[: plan.window_laps])), FAILOVERS)
            self.assertCountEqual(filter(None, judged[-plan.window_laps :]), FAILOVERS)


class Verdicts(unittest.TestCase):
    def assert_passes(self, laps: list[Lap]) -> None:
        self.assertEqual(judge(laps, PLAN), [])

    def assert_fails(self, laps: list[Lap], *words: str) -> None:
        for problem, expected in zip(judge(laps, PLAN), words, strict=True):
            self.assertIn(expected, problem)

    def test_a_rise_within_the_tolerance_passes(self) -> None:
        self.assert_passes(run(MEMORY, lambda lap: 200 + lap / 2))

    def test_a_master_may_be_larger_than_a_slave(self) -> None:
        self.assert_passes(run(MEMORY, lambda lap: 400 if leads(lap) else 200))

    def test_two_noisy_laps_pass(self) -> None:
        self.assert_passes(run(P99, lambda lap: 500 if lap > 28 else 4))

    def test_a_noisy_start_hides_no_rise(self) -> None:
        laps = run(P99, lambda lap: 500 if lap == 5 else 4 + lap / 2)
        self.assert_fails(laps, "java: ack p99 ms rose")

    def test_leaks_fail(self) -> None:
        self.assert_fails(run(MEMORY, lambda lap: 200 + 1.5 * lap), AS_MASTER, AS_SLAVE)
        self.assert_fails(run(DESCRIPTORS, lambda lap: 40 + lap), AS_MASTER, AS_SLAVE)
        self.assert_fails(run(CONTROLLER, lambda lap: 20 + lap / 2), "controller-1: resident")

    def test_a_leak_in_one_role_fails(self) -> None:
        self.assert_fails(run(MEMORY, lambda lap: 200 + 2 * lap * leads(lap)), AS_MASTER)
        self.assert_fails(run(MEMORY, lambda lap: 200 + 2 * lap * (not leads(lap))), AS_SLAVE)

    def test_the_other_nodes_are_judged_by_their_peak(self) -> None:
        self.assert_passes(run(OTHER_MEMORY, lambda lap: 100 if 5 < lap < 14 else 200))
        self.assert_fails(run(OTHER_MEMORY, lambda lap: 300 if lap == 26 else 200), "other nodes")

    def test_the_console_may_grow_by_its_history_and_no_more(self) -> None:
        self.assert_passes(run(CONSOLE, lambda lap: 40 + 0.6 * lap))
        self.assert_fails(run(CONSOLE, lambda lap: 40 + 1.5 * lap), "console: resident MiB rose")

    def test_a_role_that_a_window_lacks_fails(self) -> None:
        laps = run(MEMORY, lambda _: 200)
        for lap in laps[-PLAN.window_laps :]:
            lap.gauges.pop((AS_MASTER, "resident MiB"), None)
        self.assert_fails(laps, f"no figures of the {AS_MASTER}")

    def test_a_rate_that_sinks_fails(self) -> None:
        self.assert_fails(run(RATE, lambda lap: 10_300 - 20 * lap), "sends a second")

    def test_a_limit_that_is_not_reached_or_not_kept_fails(self) -> None:
        self.assert_fails(run(LIMITED_RATE, lambda _: LIMIT / 2), "with a limit")
        self.assert_fails(run(LIMITED_RATE, lambda lap: LIMIT * (1 + (lap > 15))), "with a limit")

    def test_work_that_has_ceased_fails(self) -> None:
        for work in WORK:
            laps = run(MEMORY, lambda _: 200)
            for lap in laps[20:]:
                lap.counts[work] = 20
            self.assert_fails(laps, work)


if __name__ == "__main__":
    unittest.main()
