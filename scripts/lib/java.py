"""Steers the Java load driver, tests/compat/load, and other programs that take its commands."""

import json
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from threading import TIMEOUT_MAX, Timer
from typing import NamedTuple

from . import ROOT, Failure
from .launcher import Process

# The ledger's name for a problem that some loads expect.
FAILED_SEND = "a send failed"


def compile_with(function: str) -> str:
    """Calls a function of java.sh, and returns the class path that it prints."""
    script = f"source scripts/lib/process.sh; source scripts/lib/java.sh; {function}"
    return subprocess.check_output(["bash", "-ec", script], cwd=ROOT, text=True).strip()


def compile_driver(user: str) -> str:
    return compile_with(f"compile_load {user}")


class Jvm(Process):
    """A program that serves tests/compat/load/Commands.java."""

    def __init__(self, log: Path, command: Sequence[str], patience: float = TIMEOUT_MAX) -> None:
        super().__init__(log, command, piped=True)
        self.patience = patience

    def ask(self, *words: object) -> list[str]:
        """The lines that the command prints. A JVM that takes too long over it is killed."""
        self.check_alive()
        print(*words, sep="\t", file=self.child.stdin, flush=True)
        watchdog, lines = Timer(self.patience, self.child.kill), list[str]()
        watchdog.start()
        try:
            for line in self.child.stdout or []:
                if line == "done\n":
                    return lines
                lines.append(line.rstrip())
        finally:
            watchdog.cancel()
        heading = f"the Java clients failed or hung at: {' '.join(map(str, words))}"
        raise Failure("\n".join([heading, *lines, self.output()]))


class Report(NamedTuple):
    """The ledger's totals. Latencies are since the last report, and the rest since the start."""

    counts: Counter[str]
    problems: Counter[str]
    # The first of each problem.
    examples: dict[str, str]
    awaited: int
    ack_us: dict[str, int] | None
    end_to_end_us: dict[str, int] | None

    def describe_problems(self) -> dict[str, str]:
        return {
            what: f"{what} ({count:,} times), first: {self.examples[what]}"
            for what, count in self.problems.items()
        }


class Driver(Jvm):
    """The load driver, whose commands are in Driver.java. Its logs go into `directory`."""

    def __init__(
        self,
        directory: Path,
        classpath: str,
        options: Sequence[str],
        patience: float = TIMEOUT_MAX,
        inside: Sequence[str] = (),
    ) -> None:
        command = [*inside, "java", *options, f"-Duser.home={directory}", "-cp", classpath]
        super().__init__(directory / "java.log", [*command, "ringmq.load.Driver"], patience)

    def report(self) -> Report:
        fields = json.loads(self.ask("report")[-1])
        return Report(**fields | {it: Counter(fields[it]) for it in ["counts", "problems"]})
