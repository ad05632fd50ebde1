"""A name server, a master and its synchronous slave, on loopback."""

import json
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..chaos import PATIENCE, Failure, wait_until
from .plan import Plan

PORTS = 8
# A proxy in the environment must not get these requests.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Row = dict[str, Any]


class Process:
    """A child that logs to a file. It ends with `stack`, or with this script if that is killed."""

    def __init__(
        self, log: Path, command: list[str], stack: ExitStack, piped: bool = False
    ) -> None:
        self.name, self.log = log.stem, log
        with log.open("a") as file:
            self.child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else file,
                stderr=file,
                text=True,
            )
        stack.callback(self.kill)

    def check_alive(self) -> None:
        if (code := self.child.poll()) is not None:
            last = self.log.read_text(errors="replace").splitlines()[-5:]
            raise Failure("\n".join([f"{self.name} has ended by itself, with {code}:", *last]))

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Server(Process):
    def __init__(self, data: Path, command: list[str], http: str, stack: ExitStack) -> None:
        self.data, self.http = data, http
        command = [*command, "--data-dir", str(data), "--http", http]
        super().__init__(data.with_suffix(".log"), command, stack)
        wait_until(f"the {self.name} is ready", self.is_ready)

    def is_ready(self) -> bool:
        self.check_alive()
        return "is ready" in self.log.read_text()

    def metrics(self) -> dict[str, float]:
        """Each series, by its name and labels."""
        with OPENER.open(f"http://{self.http}/metrics", timeout=PATIENCE) as response:
            lines = response.read().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if line and not line.startswith("#"))
        return {series: float(value) for series, value in pairs}

    def metric(self, name: str) -> float:
        values = [value for it, value in self.metrics().items() if it.split("{")[0] == name]
        if not values:
            raise Failure(f"the {self.name} does not report {name}")
        return sum(values)

    def stop(self) -> None:
        self.check_alive()
        self.child.terminate()
        wait_until(f"the {self.name} obeys SIGTERM", lambda: self.child.poll() is not None)
        if self.child.returncode != 0:
            raise Failure(f"the {self.name} ended with {self.child.returncode} on SIGTERM")


class Cluster:
    def __init__(
        self, binary: str, directory: Path, port: int, plan: Plan, stack: ExitStack
    ) -> None:
        self.binary, self.directory = binary, directory
        # Each broker also takes the port 2 below its own.
        addresses = [f"127.0.0.1:{port + it}" for it in range(PORTS)]
        self.namesrv, _, _, self.master_address, slave_address, *http = addresses

        def start(name: str, *words: str) -> Server:
            return Server(directory / name, [binary, *words], http.pop(), stack)

        broker = ["broker", "--namesrv", self.namesrv, *plan.broker_flags()]
        self.name_server = start("namesrv", "namesrv", "--listen", self.namesrv)
        self.master = start("master", *broker, "--listen", self.master_address)
        self.slave = start("slave", *broker, "--listen", slave_address, "--id", "1")
        self.servers = [self.name_server, self.master, self.slave]
        self.await_slave()

    def command(self, *words: str) -> list[str]:
        return [self.binary, *words, "--namesrv", self.namesrv]

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = self.command(*words)
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    def output(self, *words: str) -> str:
        if (done := self.run(*words)).returncode != 0:
            raise Failure(f"`ringmq {' '.join(words)}` failed: {done.stderr}")
        return done.stdout

    def await_replicas(self, what: str, at_rest: bool) -> dict[str, Row]:
        """By role, once both answer without a problem. At rest, their logs must end alike."""
        rows: dict[str, Row] = {}

        def is_whole() -> bool:
            for server in self.servers:
                server.check_alive()
            listed = json.loads(self.run("cluster", "replicas", "--json").stdout or "[]")
            rows.clear()
            rows.update({it["role"]: it for it in listed if not it["problem"]})
            if set(rows) != {"master", "slave"} or rows["slave"]["lag_bytes"] is None:
                return False
            return not at_rest or rows["master"]["log_end"] == rows["slave"]["log_end"]

        wait_until(what, is_whole)
        return rows

    def await_slave(self) -> None:
        self.await_replicas("the slave has caught up", at_rest=True)

    def log_starts(self) -> dict[str, int]:
        rows = self.await_replicas("the slave follows the master", at_rest=False)
        return {role: row["log_start"] for role, row in rows.items()}

    def stop_and_verify(self) -> list[str]:
        """Returns what is wrong with the stores."""
        problems = []
        for server in [self.slave, self.master]:
            server.stop()
            command = [self.binary, "store", "verify", "--data-dir", str(server.data)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode != 0:
                problems.append(f"the {server.name} is damaged:\n{done.stdout}{done.stderr}")
        return problems

    def logged(self, level: str) -> list[str]:
        return [
            f"{server.name}: {line}"
            for server in self.servers
            for line in server.log.read_text().splitlines()
            if line.split()[1:2] == [level]
        ]
