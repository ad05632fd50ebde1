"""The parts of scripts/chaos."""

import time
from collections.abc import Callable

# It detects hangs, and is no measure of speed.
PATIENCE = 90
START = time.monotonic()


class Failure(Exception):
    """The cluster has broken a promise."""


def say(text: str) -> None:
    """The time of day is there to find the moment in the servers' logs."""
    clock = time.strftime("%H:%M:%S", time.gmtime())
    print(f"{clock} {time.monotonic() - START:6.1f} s  {text}\n", end="", flush=True)


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting until {what}")
        time.sleep(0.1)
