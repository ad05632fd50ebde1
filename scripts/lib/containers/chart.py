"""The Helm chart: what it refuses, and its pods, each run as a kubelet would run it."""

import re
from pathlib import Path
from typing import Any

import yaml

from .. import ROOT, Failure, output_of, run
from ..chaos.network import Network
from ..launcher import Cli
from .image import GRPC_SENDS
from .podman import Podman, await_console, expect, lose_master

CHART = str(ROOT / "deploy/helm/ringmq")
TEMPLATE = ["helm", "template", "mq", CHART, "--namespace", "shop", "--kube-version", "1.28.0"]
LINT = ["helm", "lint", "--strict", "--kube-version", "1.28.0", CHART]
VALUES = "broker.names={a,b},broker.flags.replication=sync,broker.flags.segment-size=16777216"
REFUSED = ["broker.slave=2", "broker.flags.id=3", "broker.names={A}", "namesrv.replicas=0"]
CONTROLLED = "controller.replicas=3,namesrv.replicas=1,console.enabled=false"
CONTROLLED += ",broker.flags.segment-size=16777216"
REFUSED_WITH_CONTROLLERS = {
    "controller.replicas=2": "schema",
    "broker.names={controller}": "rename the broker",
    "broker.flags.replication=async": "remove broker.flags.replication",
    "broker.flags.controllers=other:9878": "its own controllers",
}

CONSOLE = "mq-console-0"

Manifest = dict[str, Any]


def start_pod(
    podman: Podman, network: Network, pod: str, container: Manifest, hosts: list[str]
) -> None:
    fields = {
        "metadata.name": pod,
        "metadata.labels['apps.kubernetes.io/pod-index']": pod.rpartition("-")[2],
    }
    variables = {
        it["name"]: it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
        for it in container["env"]
    }
    args = [re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], arg) for arg in container["args"]]
    flags = [f"--env={key}={value}" for key, value in variables.items()]
    host = next(it for it in reversed(network.hosts) if it.name == pod)
    podman.start(pod, host, [*flags, *hosts], args)


def render(values: str) -> list[Manifest]:
    return [it for it in yaml.safe_load_all(output_of([*TEMPLATE, "--set", values])) if it]


def start_pods(
    podman: Podman, network: Network, manifests: list[Manifest]
) -> tuple[Cli, list[str]]:
    """Returns the command line in a name server's pod, and the pods, once they are healthy."""
    pods, hosts = {}, []
    for spec, name in ((it["spec"], it["metadata"]["name"]) for it in manifests):
        for pod in (f"{name}-{index}" for index in range(spec.get("replicas", 0))):
            pods[pod] = spec["template"]["spec"]["containers"][0]
            full_name = f"{pod}.{spec.get('serviceName')}.shop.svc.cluster.local"
            hosts.append(f"--add-host={full_name}:{network.add(pod).ip}")
    for pod, container in pods.items():
        start_pod(podman, network, pod, container, hosts)
    for pod in pods.keys() - {CONSOLE}:
        podman.await_health(pod)
    variables = pods["mq-namesrv-0"]["env"]
    name_servers = next(it["value"] for it in variables if it["name"] == "NAMESRV_ADDR")
    inside = [*podman.command, "exec", "mq-namesrv-0"]
    return Cli(Path("/usr/bin/ringmq"), name_servers, inside), list(pods)


def check_archive_settings() -> None:
    """The Secret with the keys to S3 reaches the brokers, and no other pod."""
    manifests = render("broker.flags.archive=s3://bucket/prefix,broker.envSecretName=keys")
    pods = [it["spec"]["template"]["spec"] for it in manifests if "template" in it["spec"]]
    given = [pod["containers"][0] for pod in pods if "envFrom" in pod["containers"][0]]
    sources = [(it["name"], it["envFrom"]) for it in given]
    if sources != [("broker", [{"secretRef": {"name": "keys"}}])]:
        raise Failure(f"the chart takes variables from {sources}")
    expect(" ".join(given[0]["args"]), "--archive=s3://bucket/prefix")


def installed(podman: Podman, network: Network) -> None:
    """The chart's pods for two synchronous pairs, each on a host of its own."""
    output_of(LINT)
    for value in REFUSED:
        expect(run([*TEMPLATE, "--set", value]).stderr, "schema")
    manifests = render(f"{VALUES},serviceMonitor.enabled=true")
    kinds = {it["kind"] for it in manifests}
    if kinds != {"Deployment", "PodDisruptionBudget", "Service", "ServiceMonitor", "StatefulSet"}:
        raise Failure(f"the chart has {kinds}")
    if "controller" in str(manifests):
        raise Failure("the chart has controllers that its values do not ask for")
    check_archive_settings()

    cli, pods = start_pods(podman, network, manifests)
    cli.await_whole(["a", "b"], [], at_rest=False)
    cli.output("produce", "orders", "hello")
    expect(cli.output("consume", "orders", "--no-wait"), "hello")
    cli.output(*GRPC_SENDS)
    await_console(next(it for it in network.hosts if it.name == CONSOLE))
    podman.output("rm", "--force", "--time", "0", *pods)


def with_controllers(podman: Podman, network: Network) -> None:
    """The chart's pods for a pair under three controllers, and a failover."""
    output_of([*LINT, "--set", CONTROLLED])
    for value, cause in REFUSED_WITH_CONTROLLERS.items():
        expect(run([*TEMPLATE, "--set", f"{CONTROLLED},{value}"]).stderr, cause)
    cli, _ = start_pods(podman, network, render(CONTROLLED))
    lose_master(podman, cli, "mq-broker-a-0")
