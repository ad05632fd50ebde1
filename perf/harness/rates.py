"""How closely limits on rates are kept, and what a client over its limit does to a neighbour."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

from lib.launcher import Cli

from .backlogs import MESSAGES_EACH, QUEUES, replay
from .servers import Broker, Rig
from .tables import MIB, RATE, markdown

FLOOD = "--topic backlog --size 1KiB --groups 0"
RULES = '[accounts.team]\nsecret = "team"\nadmin = true\nsend-limit = "20000/s"\n'


def kept(rig: Rig) -> str:
    rows, load = [], f"{FLOOD} --warmup 1s --duration 5s"

    def note(what: str, limit: float, got: float, refused: int) -> None:
        rows.append([what, f"{got / limit:.3f}", f"{refused:,}"])

    with rig.ringmq(rig.generator, "RingMQ") as server:
        cli = Cli(rig.generator, server.namesrv)
        rig.load(server, f"{FLOOD} --messages {QUEUES * MESSAGES_EACH * 2}")
        for limit, per_second in [("1000/s", 1000), ("20000/s", 20_000), ("50MiB/s", 50 * 1024)]:
            cli.output("topic", "update", "backlog", "--send-limit", limit)
            run = rig.load(server, load)
            note(f"A topic, {limit}", per_second, run[RATE], run["errors"])
        cursors = [("perf", queue, 0) for queue in range(QUEUES)]
        cli.output("group", "create", "perf", "--read-limit", "20000/s")
        seconds = replay(server, cursors).seconds
        note("A group, 20000/s", 20_000, QUEUES * MESSAGES_EACH / seconds, 0)
        cli.output("group", "update", "perf", "--read-limit", "50MiB/s")
        cost = replay(server, cursors)
        note("A group, 50MiB/s", 50 * MIB, cost.delivered / cost.seconds, 0)
    with rig.scratch() as keys:
        (keys / "rules.toml").write_text(RULES)
        (keys / "team.toml").write_text('access-key = "team"\nsecret = "team"\n')
        with rig.ringmq(rig.generator, "RingMQ", f"--access {keys}/rules.toml") as server:
            run = rig.load(server, f"{load} --credentials {keys}/team.toml")
            note("An account, 20000/s", 20_000, run[RATE], run["errors"])
    return markdown(["Limit", "Rate, as a share of it", "Refused"], rows)


def p99_beside(rig: Rig, server: Broker, limit: str) -> int:
    """Without a `limit`, nobody else sends."""
    with ThreadPoolExecutor() as pool:
        if limit:
            Cli(rig.generator, server.namesrv).output(
                "topic", "update", "backlog", "--send-limit", limit
            )
            flood = pool.submit(rig.load, server, f"{FLOOD} --warmup 1s --duration 7s")
        run = rig.load(server, "--size 1KiB --groups 0 --rate 10k --warmup 2s --duration 5s")
        if limit:
            flood.result()
    return int(run["ack_us"]["p99"])


def rates(rig: Rig) -> str:
    """The neighbour sends 10,000 messages a second, and the other client as fast as it may."""
    p99s: dict[str, list[int]] = {"": [], "20000/s": [], "50MiB/s": [], "none": []}
    with rig.ringmq(rig.generator, "RingMQ", "--retention-size 2GiB") as server:
        rig.load(server, f"{FLOOD} --messages 4M")
        for _ in range(3):
            for limit, runs in p99s.items():
                runs.append(p99_beside(rig, server, limit))
    rows = [
        [limit or "It is idle", f"{median(it):,}", str(it), f"{median(it) / median(p99s['']):.2f}"]
        for limit, it in p99s.items()
    ]
    titles = ["The other client's limit", "A neighbour's p99 µs", "Runs", "Ratio"]
    return f"{kept(rig)}\n{markdown(titles, rows)}"
