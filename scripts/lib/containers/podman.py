"""A container store of its own, with RingMQ's image in it."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import PATIENCE, ROOT, Failure, output_of, run, wait_until
from ..chaos.network import Host
from ..launcher import Cli

IMAGE = "localhost/ringmq"
# Podman's default profile. Like Docker's, it allows a list of system calls that lacks io_uring's.
DEFAULT_PROFILE = Path("/usr/share/containers/seccomp.json")


class Podman:
    def __init__(self, work: Path, binary: Path) -> None:
        self.work, self.binary = work, binary
        # Health checks are run by hand, so they need no timer from systemd.
        self.command = ["env", "DISABLE_HC_SYSTEMD=true", "podman", "--runtime", "runc"]
        self.command += ["--root", str(work / "store"), "--runroot", str(work / "run")]
        self.command += ["--tmpdir", str(work / "tmp"), "--storage-driver", "vfs"]
        self.command += ["--cgroup-manager", "cgroupfs", "--events-backend", "none"]

    def __enter__(self) -> "Podman":
        stage, docker = self.work / "stage", ROOT / "deploy/docker"
        output_of([docker / "make-root", self.binary, stage / "image"])
        flags = ["--format", "docker", "--pull=never", "--build-context", f"build={stage}"]
        self.output("build", *flags, "--tag", IMAGE, str(docker))
        return self

    def __exit__(self, *_: object) -> None:
        self.output("rm", "--all", "--force", "--time", "0")

    def run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return run([*self.command, *words], patience=PATIENCE)

    def output(self, *words: str) -> str:
        return output_of([*self.command, *words], patience=PATIENCE)

    def start(self, name: str, host: Host, flags: Sequence[str], args: Sequence[str] = ()) -> None:
        """Starts a container on `host`, with no capability and nothing to write but its volume."""
        words = ["--name", name, "--network", f"ns:/proc/{host.holder.pid}/ns/net"]
        words += ["--read-only", "--read-only-tmpfs=false", "--cap-drop", "all"]
        # Podman asks for higher limits than it may have itself.
        words += ["--ulimit", "nofile=4096", "--ulimit", "nproc=4096"]
        self.output("run", "--detach", "--pull=never", *words, *flags, IMAGE, *args)

    def log(self, name: str) -> str:
        return self.run("logs", name).stderr

    def await_health(self, name: str) -> None:
        """Runs the image's own health check until it passes."""

        def is_healthy() -> bool:
            if not json.loads(self.output("inspect", name))[0]["State"]["Running"]:
                raise Failure(f"{name} has ended:\n{self.log(name)}")
            return self.run("healthcheck", "run", name).returncode == 0

        wait_until(f"{name} is healthy", is_healthy)

    def stop(self, name: str) -> None:
        self.output("stop", "--time", "60", name)
        if (code := self.output("wait", name).strip()) != "0":
            raise Failure(f"{name} ended with {code} on SIGTERM:\n{self.log(name)}")


def await_console(host: Host) -> None:
    """Until the console on that host's loopback lists the topic `orders`."""
    fetch = "from lib.launcher import http_get; print(http_get('127.0.0.1:9880', '/topics'))"
    command = [*host.inside, "env", f"PYTHONPATH={ROOT}/scripts", sys.executable, "-c", fetch]
    wait_until("the console lists the topic", lambda: "/topics/orders" in run(command).stdout)


def lose_master(podman: Podman, cli: Cli, master: str) -> None:
    """Kills the container of broker-a's master. With no command, a send must then succeed."""
    rows = cli.await_whole(["broker-a"], [], at_rest=False)
    if [it.get("in_sync_set") for it in rows] != [True, True]:
        raise Failure(f"it is no pair under controllers: {rows}")
    heir = next(it["address"] for it in rows if it["role"] == "slave")
    cli.output("produce", "failover", "before")
    podman.output("kill", master)
    wait_until("a send succeeds", lambda: cli.run("produce", "failover", "after").returncode == 0)
    if [it["address"] for it in cli.replicas() if it["role"] == "master"] != [heir]:
        raise Failure(f"{heir} has not taken over: {cli.replicas()}")
    expect(cli.output("consume", "failover", "--no-wait"), "before", "after")


def expect(text: str, *parts: str) -> None:
    for part in parts:
        if part not in text:
            raise Failure(f"{part!r} is not in:\n{text}")
