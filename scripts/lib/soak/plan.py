"""The load and the brokers' settings, for a run of a given length."""

import math
from dataclasses import dataclass

MIB = 1 << 20
# Java's clients add some 500, which is few because they take far more CPU time for each.
BULK_RATE = 10_000
BULK_BODY_BYTES = 256
LEAST_RATE = 10_000
# About what all the work together writes.
LOG_BYTES_PER_SECOND = 5 * MIB
MOST_DISK_BYTES = 4 << 30
# The send limit of the topic `limited`, in messages a second.
LIMIT = 50
LEVEL_MILLIS = 1000
LEVELS = 6
# A shorter run has a smaller log and less memory, so that both are full early enough.
FULL_SIZE_MINUTES = 5
LEAST_MINUTES = 3
# A failover needs a lap of some ten seconds, so a run that is shorter than this has fewer laps.
FULL_LAPS_MINUTES = 10
FULL_LAPS, FEWER_LAPS = 30, 18
# These take turns. The freeze moves the master off the lasting node, so that the kill spares it.
FAILOVERS = ["freeze", "kill", "hand-over"]


@dataclass(frozen=True)
class Plan:
    minutes: int
    lossy: bool

    @property
    def laps(self) -> int:
        """Figures are taken by the lap, which is a minute unless the run is short."""
        return max(FULL_LAPS, self.minutes) if self.minutes >= FULL_LAPS_MINUTES else FEWER_LAPS

    @property
    def lap_seconds(self) -> float:
        return self.minutes * 60 / self.laps

    def scaled(self, mib: int) -> int:
        return mib * min(self.minutes, FULL_SIZE_MINUTES) // FULL_SIZE_MINUTES * MIB

    @property
    def segment_bytes(self) -> int:
        return self.scaled(32)

    @property
    def retention_bytes(self) -> int:
        return self.scaled(384)

    @property
    def retained_seconds(self) -> float:
        return self.retention_bytes / LOG_BYTES_PER_SECOND

    @property
    def settling_laps(self) -> int:
        """Those that are not judged: four, or in a short run all until segments expire."""
        return max(4, math.ceil(1.25 * self.retained_seconds / self.lap_seconds))

    @property
    def laps_per_failover(self) -> int:
        return 3 if self.minutes >= FULL_LAPS_MINUTES else 2

    @property
    def window_laps(self) -> int:
        """A window has one failover of each kind, and so the lasting node in both roles."""
        return len(FAILOVERS) * self.laps_per_failover

    def failover_in(self, lap: int) -> str | None:
        """The last laps of settling have one of each, so that no first use looks like a leak."""
        judged = lap - self.settling_laps
        turn, rest = divmod(judged, self.laps_per_failover) if judged > 0 else (judged, 0)
        return None if rest or turn <= -len(FAILOVERS) else FAILOVERS[(turn - 1) % len(FAILOVERS)]

    def broker_flags(self) -> list[str]:
        """Those of a lossy run break what the clients count on."""
        level_millis = LEVEL_MILLIS // 2 if self.lossy else LEVEL_MILLIS
        flags = {
            "--memory": self.scaled(512),
            "--segment-size": self.segment_bytes,
            "--retention-size": MIB if self.lossy else self.retention_bytes,
            "--delay-levels": " ".join(f"{(n + 1) * level_millis}ms" for n in range(LEVELS)),
            "--transaction-timeout": "2s",
            "--transaction-check-interval": "2s",
            "--transaction-checks": 1 if self.lossy else 15,
        }
        return [str(word) for pair in flags.items() for word in pair]
