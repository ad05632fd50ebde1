"""Gives commands to a program in perf/java, whose JVM stays warm between them."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

# Both CPUs are shared with a broker, and this collector takes the least of them.
OPTIONS = ["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+AlwaysPreTouch"]


@dataclass(frozen=True)
class Jvm:
    commands: IO[str]
    answers: IO[str]

    def ask(self, *words: object) -> list[str]:
        """The lines that the command prints."""
        print(*words, sep="\t", file=self.commands, flush=True)
        lines: list[str] = []
        for line in self.answers:
            if line == "done\n":
                return lines
            lines.append(line.rstrip())
        sys.exit("\n".join([*lines, f"the Java client failed at: {' '.join(map(str, words))}"]))


@contextmanager
def running(classpath: str, *arguments: str) -> Iterator[Jvm]:
    command, pipe = ["java", *OPTIONS, "-cp", classpath, *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        try:
            yield Jvm(process.stdin, process.stdout)
        finally:
            process.kill()
