"""What the Python programs in scripts and perf share."""

import subprocess
import time
from collections.abc import Callable, Sequence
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


def run(
    command: Sequence[str | Path], text: str = "", patience: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, with `text` as its input."""
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=patience)
    except subprocess.TimeoutExpired:
        raise Failure(f"`{' '.join(map(str, command))}` hangs") from None


def output_of(command: Sequence[str | Path], text: str = "", patience: float | None = None) -> str:
    if (done := run(command, text, patience)).returncode != 0:
        printed = done.stdout[-2000:] + done.stderr
        raise Failure(f"`{' '.join(map(str, command))}` failed:\n{printed}")
    return done.stdout
