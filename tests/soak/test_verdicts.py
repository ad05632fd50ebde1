"""The verdicts of scripts/soak, on made-up figures. It needs `scripts` in PYTHONPATH."""

import unittest
from collections import Counter
from collections.abc import Callable

from lib.soak.plan import Plan
from lib.soak.verdicts import RATE, WORK, Lap, judge

MEMORY = ("master", "resident MiB")
DESCRIPTORS = ("slave", "descriptors")
P99 = ("java", "ack p99 ms")
STEADY = {MEMORY: 200.0, DESCRIPTORS: 40.0, P99: 4.0, RATE: 10_300.0}


def run(gauge: tuple[str, str], value: Callable[[int], float]) -> list[Lap]:
    """Laps 5 to 30, which are steady but for one gauge."""
    return [
        Lap({**STEADY, gauge: value(lap)}, Counter(dict.fromkeys(WORK, lap)))
        for lap in range(5, 31)
    ]


class Verdicts(unittest.TestCase):
    def assert_fails(self, laps: list[Lap], words: str) -> None:
        [problem] = judge(laps)
        self.assertIn(words, problem)

    def test_the_fifth_minute_is_the_first_that_counts(self) -> None:
        plan = Plan(minutes=30, lossy=False)
        self.assertEqual((plan.settling_laps, plan.lap_seconds), (4, 60))

    def test_a_rise_within_the_tolerance_passes(self) -> None:
        self.assertEqual(judge(run(MEMORY, lambda lap: 200 + lap / 2)), [])

    def test_two_noisy_laps_pass(self) -> None:
        self.assertEqual(judge(run(P99, lambda lap: 500 if lap > 28 else 4)), [])

    def test_a_noisy_start_hides_no_rise(self) -> None:
        laps = run(P99, lambda lap: 500 if lap == 5 else 4 + lap / 3)
        self.assert_fails(laps, "java: ack p99 ms rose")

    def test_leaks_fail(self) -> None:
        self.assert_fails(run(MEMORY, lambda lap: 200 + 1.5 * lap), "master: resident MiB rose")
        self.assert_fails(run(DESCRIPTORS, lambda lap: 40 + lap // 2), "slave: descriptors rose")

    def test_a_rate_that_sinks_fails(self) -> None:
        self.assert_fails(run(RATE, lambda lap: 10_300 - 20 * lap), "sends a second")

    def test_work_that_has_ceased_fails(self) -> None:
        for work in WORK:
            laps = run(MEMORY, lambda _: 200)
            for lap in laps[16:]:
                lap.counts[work] = 20
            self.assert_fails(laps, work)


if __name__ == "__main__":
    unittest.main()
