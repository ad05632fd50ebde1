"""What the Python programs in scripts and perf share."""

import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Seconds that detect a hang, and are no measure of speed.
PATIENCE = 90
START = time.monotonic()


class Failure(SystemExit):
    """A check has failed. Unless it is caught, the script ends with its message and code 1."""


def say(text: str) -> None:
    """The time of day is there to find the moment in the servers' logs."""
    clock = time.strftime("%H:%M:%S", time.gmtime())
    print(f"{clock} {time.monotonic() - START:6.1f} s  {text}\n", end="", flush=True)


def wait_until(
    what: str, condition: Callable[[], object], seconds: float = PATIENCE, pause: float = 0.1
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting until {what}")
        time.sleep(pause)
