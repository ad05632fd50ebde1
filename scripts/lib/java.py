"""Steers the Java load driver, tests/compat/load, and other programs that take its commands."""

import json
import queue
import subprocess
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import ROOT, Failure
from .launcher import Process

# The ledger's name for a problem that some loads expect.
FAILED_SEND = "a send failed"


def compile_driver(user: str) -> str:
    """Returns the class path."""
    script = f"source scripts/lib/process.sh; source scripts/lib/java.sh; compile_load {user}"
    return subprocess.check_output(["bash", "-ec", script], cwd=ROOT, text=True).strip()


class Jvm(Process):
    """A program that serves tests/compat/load/Commands.java. It has `patience` seconds for each."""

    def __init__(self, log: Path, command: Sequence[str], patience: float | None) -> None:
        super().__init__(log, command, piped=True)
        self.patience = patience
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        for line in self.child.stdout or []:
            self.lines.put(line.rstrip())
        self.child.wait()
        self.lines.put(None)

    def ask(self, *words: object) -> list[str]:
        """The lines that the command prints."""
        self.check_alive()
        print(*words, sep="\t", file=self.child.stdin, flush=True)
        lines: list[str] = []
        try:
            while (line := self.lines.get(timeout=self.patience)) != "done":
                if line is None:
                    heading = f"the Java clients failed at: {' '.join(map(str, words))}"
                    raise Failure("\n".join([heading, *lines, self.output()]))
                lines.append(line)
        except queue.Empty:
            raise Failure("the Java clients do not answer") from None
        return lines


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
        patience: float | None,
        inside: Sequence[str] = (),
    ) -> None:
        command = [*inside, "java", *options, f"-Duser.home={directory}", "-cp", classpath]
        super().__init__(directory / "java.log", [*command, "ringmq.load.Driver"], patience)

    def report(self) -> Report:
        fields = json.loads(self.ask("report")[-1])
        return Report(**fields | {it: Counter(fields[it]) for it in ["counts", "problems"]})
