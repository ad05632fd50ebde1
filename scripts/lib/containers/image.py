"""The image by itself, and under the compose file."""

import json
from pathlib import Path

from .. import ROOT, Failure, output_of
from ..chaos.network import Network
from ..launcher import Cli
from .podman import DEFAULT_PROFILE, Podman, await_console, expect, lose_master

RING_CALLS = ["io_uring_setup", "io_uring_enter", "io_uring_register"]
GRPC_SENDS = ["bench", "--protocol=grpc", "--groups=0", "--messages=10", "--warmup=0s"]


def round_trip(cli: Cli, expected: list[str]) -> None:
    """An application sends the last of `expected`, and reads them all."""
    cli.output("produce", "orders", expected[-1])
    if sorted(read := cli.output("consume", "orders", "--no-wait").split()) != expected:
        raise Failure(f"sent {expected}, and read {read}")
    cli.output(*GRPC_SENDS)


def with_defaults(podman: Podman, network: Network) -> None:
    """The image under the default seccomp profile and a quota of one CPU."""
    host = network.add("defaults")
    podman.start("first", host, ["--cpus", "1", "--memory", "256m", "--volume", "data:/data"])
    podman.await_health("first")
    log = podman.log("first")
    expect(log, "using epoll", "seccomp", "1 shard(s), not pinned", "memory 192.0 MiB")
    if log.count("using epoll") != 1:
        raise Failure(f"it warns more than once:\n{log}")
    expect(podman.output("exec", "first", "ringmq", "doctor"), "falls back", "pays for 1 CPU")
    pid = json.loads(podman.output("inspect", "first"))[0]["State"]["Pid"]
    expect(Path(f"/proc/{pid}/status").read_text(), "Uid:\t10911", "Seccomp:\t2")
    round_trip(Cli(podman.binary, "127.0.0.1:9876", host.inside), ["a"])
    podman.stop("first")


def with_io_uring(podman: Podman, network: Network) -> None:
    """The same volume under the profile that docs/containers.md describes."""
    profile, path = json.loads(DEFAULT_PROFILE.read_text()), podman.work / "seccomp.json"
    profile["syscalls"].append({"names": RING_CALLS, "action": "SCMP_ACT_ALLOW"})
    path.write_text(json.dumps(profile))
    host = network.add("io_uring")
    podman.start("second", host, ["--security-opt", f"seccomp={path}", "--volume", "data:/data"])
    podman.await_health("second")
    expect(podman.log("second"), "use io_uring", "shard(s) on cores")
    round_trip(Cli(podman.binary, "127.0.0.1:9876", host.inside), ["a", "b"])
    podman.stop("second")


def composed(podman: Podman, network: Network) -> None:
    """The compose file's services, with their commands, variables and networks, and a failover."""
    compose = ["docker-compose", "--file", str(ROOT / "deploy/docker/compose.yaml")]
    services = json.loads(output_of([*compose, "config", "--format", "json"]))["services"]
    ports = {it["published"] for service in services.values() for it in service.get("ports", [])}
    if ports != {"8081", "8082", "9876", "9880", "10909", "10911", "10919", "10921"}:
        raise Failure(f"it publishes {ports}")
    hosts = {name: network.add(name) for name, it in services.items() if "network_mode" not in it}
    names = [f"--add-host={name}:{host.ip}" for name, host in hosts.items()]
    for name, service in services.items():
        flags = [f"--env={key}={value}" for key, value in service.get("environment", {}).items()]
        host = hosts[service.get("network_mode", name).removeprefix("service:")]
        podman.start(name, host, [*flags, *names], service["command"])
    for name in services.keys() - {"console"}:
        podman.await_health(name)
    # The nodes' ports are on this host's loopback, as they are on that of Docker's host.
    cli = Cli(podman.binary, f"{hosts['namesrv'].ip}:9876", hosts["console"].inside)
    round_trip(cli, ["a"])
    await_console(hosts["console"])
    lose_master(podman, cli, "broker")
    podman.output("start", "broker")
    cli.await_whole(["broker-a"], [], at_rest=False)
    # The console goes first, because a master that has handed over waits for its clients to leave.
    for name in ["console", "broker", "broker-2"]:
        podman.stop(name)
    for name in hosts.keys() - {"console"}:
        podman.stop(name)
