"""The peak under controllers: what they cost it, and whether it upsets them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median

from lib import Failure, say
from lib.launcher import Cli, Ports, Server

from .. import tables
from ..scenarios import SCENARIOS

FLAGS = "--replication sync --retention-size 2GiB --segment-size 256MiB"
SECONDS = 5
LEAST_SHARE = 0.97


@contextmanager
def cluster(binary: Path, directory: Path, nodes: int, has_controllers: bool) -> Iterator[Cli]:
    """Every server has its default placement, and all share the CPUs with the generator."""
    directory.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory)
        name_server = stack.enter_context(Server(binary, "namesrv", directory / "namesrv"))
        ports = [Ports() for _ in range(3 * has_controllers)]
        group = ["--controllers", ";".join(it.namesrv for it in ports)]
        for at, it in enumerate(ports):
            data = directory / f"controller-{at}"
            stack.enter_context(Server(binary, "controller", data, group, address=it.namesrv))
        servers = []
        for at in range(nodes):
            flags = [*FLAGS.split(), "--namesrv", name_server.address, "--name", "a"]
            flags += group if has_controllers else ["--id", str(at)]
            servers.append(Server(binary, "broker", directory / f"node-{at}", flags))
            stack.enter_context(servers[-1])
        cli = Cli(binary, name_server.address, patience=24 * 3600)
        cli.await_whole(["a"], servers, at_rest=True)
        yield cli


def peak(cli: Cli, seconds: int) -> float:
    flags = f"{SCENARIOS['peak-128']} --warmup 1s --duration {seconds}s --json"
    return float(json.loads(cli.output("bench", *flags.split()))["messages_per_second"])


def compare(binary: Path, directory: Path, runs: int) -> str:
    rates: dict[bool, list[float]] = {False: [], True: []}
    for run in range(runs):
        for has_controllers in [run % 2 == 0, run % 2 == 1]:
            with cluster(binary, directory / "pair", 2, has_controllers) as cli:
                rates[has_controllers].append(peak(cli, SECONDS))
        say(f"manual {rates[False][-1]:,.0f}/s, under controllers {rates[True][-1]:,.0f}/s")
    share = mean(rates[True]) / mean(rates[False])
    rows = [
        [name, *(f"{rate:,.0f}" for rate in [mean(it), median(it), min(it), max(it)])]
        for name, it in [("Manual", rates[False]), ("Under controllers", rates[True])]
    ]
    verdict = "met" if share >= LEAST_SHARE else "**missed**"
    text = tables.markdown(["Sends a second", "Mean", "Median", "Least", "Most"], rows)
    return f"{text}\nThe ratio of the means is {share:.3f}. The goal of {LEAST_SHARE} is {verdict}."


def stay_calm(binary: Path, directory: Path, minutes: float) -> str:
    with cluster(binary, directory / "three", 3, has_controllers=True) as cli:
        rate = peak(cli, round(minutes * 60))
        terms = {it["term"] for it in cli.replicas()}
        logs = [it.read_text() for it in (directory / "three").glob("controller-*.log")]
        if terms != {1}:
            raise Failure("\n".join([f"there was an election, and the terms are {terms}", *logs]))
    # Two changes fill the set at the start.
    changes = sum(it.count("the sync set is") for it in logs) - 2
    leaders = max(it.count(" leads") for it in logs) - 1
    return (
        f"{minutes:g} minutes at {rate:,.0f} sends a second brought no election, "
        f"{changes} changes of the sync set, and {leaders} of the controllers' leader."
    )
