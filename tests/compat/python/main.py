"""Drives a broker with the Python client, which logs under $HOME.

    main.py --list
    main.py NAMESRV LABEL SCENARIO...
    main.py --send NAMESRV TOPIC
    main.py --receive NAMESRV TOPIC COUNT

Scenarios run side by side, and each prints a line that starts with "ok" or "FAIL". Each has a
process of its own, because a failure in the client's C++ library can abort it.
"""

import os
import subprocess
import sys
import textwrap
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fixture import Fixture, eventually, stored
from scenarios import SCENARIOS

LIMIT_SECONDS = 120


def run_in_child(namesrv: str, label: str, name: str) -> bool:
    start = time.monotonic()
    command = [sys.executable, __file__, "--one", namesrv, name]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT_SECONDS)
        failure = f"exit status {child.returncode}\n{child.stderr}" if child.returncode else ""
    except subprocess.TimeoutExpired:
        failure = f"still running after {LIMIT_SECONDS} s\n"
    line = f"{'FAIL' if failure else 'ok':5} {label:6} {name:26} {time.monotonic() - start:5.1f} s"
    sys.stdout.write(f"{line}\n{textwrap.indent(failure, ' ' * 6)}")
    return not failure


def send_lines(fixture: Fixture, topic: str) -> None:
    """Sends each line of standard input. The client compresses those of 4 KiB or more."""
    fixture.topic = topic
    producer = fixture.producer()
    for line in sys.stdin.read().splitlines():
        stored(producer.send_sync(fixture.message(line)))


def print_bodies(fixture: Fixture, topic: str, count: int) -> None:
    fixture.topic = topic
    deliveries = fixture.member().deliveries
    eventually("messages received", count, lambda: len(deliveries))
    for delivery in deliveries:
        print(delivery.body)


def main() -> None:
    status = 0
    try:
        match sys.argv[1:]:
            case ["--list"]:
                print("\n".join(SCENARIOS))
            case ["--send", namesrv, topic]:
                send_lines(fixture := Fixture(namesrv, "python-sender"), topic)
            case ["--receive", namesrv, topic, count]:
                print_bodies(fixture := Fixture(namesrv, "python-receiver"), topic, int(count))
            case ["--one", namesrv, name]:
                fixture = Fixture(namesrv, name)
                SCENARIOS[name](fixture)
            case [namesrv, label, *names] if names:
                with ThreadPoolExecutor(len(names)) as pool:
                    passed = list(pool.map(partial(run_in_child, namesrv, label), names))
                status = 0 if all(passed) else 1
            case _:
                sys.exit(__doc__)
    except Exception:
        traceback.print_exc()
        status = 1
    # While `fixture` still holds its clients: their destructors would wait for the parked pulls.
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
