"""Times the console's pages on a large cluster, and measures what open tabs cost a broker."""

import json
import os
import signal
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import mean, median, stdev
from threading import Event

from lib import wait_until
from lib.launcher import OPENER, Console
from lib.remoting import Connection, frame

from .servers import CPUS, Broker, Rig, peak_resident_mib
from .tables import markdown

TOPICS, GROUPS, LONG_QUEUE = 10_000, 5_000, 100_000_000
TABS, RATE, TURNS, TURN_SECONDS = 100, 100_000, 20, 4
LOAD = f"--topic busy --size 128 --rate {RATE} --warmup 0s --duration"
LISTS = ["/", "/latency", "/topics?sort=-messages&page=100", "/topics?q=99", "/groups?sort=-lag"]
LONG = "/topics/long/messages"
MIDDLE = f"queue=broker-a/0&offset={LONG_QUEUE // 2}"
PAGES = [
    *LISTS,
    "/failures",
    "/topics/topic-77",
    "/topics/topic-77/producers",
    "/groups/group-77",
    "/topics/long",
    LONG,
    f"{LONG}?{MIDDLE}",
    f"{LONG}?since=30s",
    f"{LONG}?tags=absent",
    f"{LONG}?where=absent%3D1",
    f"{LONG}?find=absent",
    f"/topics/long/message?{MIDDLE}",
    "/groups/group-0",
    "/groups/group-0/reset?to=30s",
]


def populate(server: Broker) -> None:
    """Each topic has 8 queues and a message. Each group is behind in two topics."""
    broker = Connection.to_broker(server.namesrv)
    queues = {"readQueueNums": 8, "writeQueueNums": 8, "perm": 6}
    requests = [frame(17, topic=f"topic-{n}", **queues) for n in range(TOPICS)]
    requests += [frame(310, b"m", a="perf", b=f"topic-{n}", e=0) for n in range(TOPICS)]
    for n in range(TOPICS):
        group = f"group-{n % GROUPS}"
        requests.append(frame(200, json.dumps({"groupName": group}).encode()))
        for queue in range(8):
            offset = {"consumerGroup": group, "queueId": queue, "commitOffset": 0}
            requests.append(frame(15, topic=f"topic-{n}", **offset))
    for at in range(0, len(requests), 1000):
        broker.call_all(requests[at : at + 1000])


def fetch(url: str, headers: dict[str, str]) -> int:
    with OPENER.open(urllib.request.Request(url, headers=headers), timeout=60) as response:
        response.read()
        return int(response.status)


def milliseconds(url: str) -> float:
    """Until the page is there, and no longer says that it is loading."""
    start = time.monotonic()
    wait_until(f"{url} has loaded", lambda: fetch(url, {}) == 200, pause=0.02)
    return (time.monotonic() - start) * 1000


@contextmanager
def console_of(rig: Rig, server: Broker) -> Iterator[Console]:
    with rig.scratch() as directory:
        log = directory / "console.log"
        with Console(rig.generator, log, server.namesrv, ["--max-lag=1s"]) as console:
            yield console


def console_pages(rig: Rig) -> str:
    with rig.ringmq(rig.generator, "RingMQ", "--retention-size 20GiB") as server:
        populate(server)
        fill = f"--topic long --queues 1 --size 32 --batch 200 --groups 0 --messages {LONG_QUEUE}"
        rig.load(server, f"{fill} --in-flight 8")
        behind = frame(15, topic="long", consumerGroup="group-0", queueId=0, commitOffset=1000)
        Connection.to_broker(server.namesrv).call_all([behind])
        with console_of(rig, server) as console:
            rows = []
            for page in PAGES:
                times = [milliseconds(console.url + page) for _ in range(7)]
                figures = [times[0], median(times), max(times)]
                rows.append([f"`{page}`", *(f"{it:.0f}" for it in figures)])
            memory = peak_resident_mib(console.pid)
    table = markdown(["Page", "First, ms", "Median", "Longest"], rows)
    return f"{table}The console took at most {memory} MiB.\n"


@contextmanager
def open_tabs(url: str) -> Iterator[None]:
    """Each refreshes as the script does. Most show a view that no other does."""
    own = ["/topics/busy/messages?tags=*&tab={}", "/topics/topic-{}", "/groups/group-{}"]
    views = [*LISTS, "/failures", "/topics/busy/messages?tags=absent&tab={}", *own, *own, *own]
    closed = Event()

    def tab(number: int) -> None:
        view = views[number % len(views)].format(number)
        closed.wait(2 * number / TABS)
        fetch(url + view, {})
        while not closed.wait(1 if view == "/latency" else 2):
            # A console that has been stopped has more waiting than it keeps connections for.
            with suppress(OSError):
                fetch(url + view, {"X-Refresh": "1"})

    with ThreadPoolExecutor(TABS) as pool:
        running = [pool.submit(tab, number) for number in range(TABS)]
        try:
            yield
        finally:
            closed.set()
        for it in running:
            it.result()


def cpu_share(pid: int, seconds: float) -> float:
    """Of one CPU, over the next so many seconds. The ticks in /proc are too coarse for that."""
    # What clock_getcpuclockid gives. It counts threads that have ended too.
    clock = ~pid << 3 | 2
    before, start = time.clock_gettime(clock), time.monotonic()
    time.sleep(seconds)
    return (time.clock_gettime(clock) - before) / (time.monotonic() - start)


def under_load(rig: Rig, server: Broker, console: Console) -> list[float]:
    """The broker's share of its CPU while the console is stopped, and while it runs, in turns."""
    without, beside = [], []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.load, server, f"{LOAD} {2 * TURNS * TURN_SECONDS + 5}s")
        time.sleep(3)
        for _ in range(TURNS):
            console.signal(signal.SIGSTOP)
            without.append(cpu_share(server.pid, TURN_SECONDS))
            console.signal(signal.SIGCONT)
            beside.append(cpu_share(server.pid, TURN_SECONDS))
        running.result()
    print(
        f"Turns without the console have a deviation of {100 * stdev(without):.1f} points.",
        file=sys.stderr,
    )
    return [mean(without), mean(beside)]


def console_cost(rig: Rig) -> str:
    """An idle broker shows the cost by itself, wake-ups included. Under load it is amid noise."""
    with rig.ringmq(rig.generator, "RingMQ") as server:
        populate(server)
        rig.load(server, f"{LOAD} 10s")
        time.sleep(15)
        shares = [cpu_share(server.pid, 15)]
        with console_of(rig, server) as console:
            os.sched_setaffinity(console.pid, CPUS[:1])
            time.sleep(5)
            shares.append(cpu_share(server.pid, 45))
            with open_tabs(console.url):
                time.sleep(10)
                shares.append(cpu_share(server.pid, 120))
                shares += under_load(rig, server, console)
    cells = [f"{100 * it:.2f}%" for it in shares]
    rows = [["Idle", *cells[:3]], [f"{RATE:,} sends a second, consumed", cells[3], "", cells[4]]]
    return markdown(["The broker's share of its CPU", "No console", "No tab", f"{TABS} tabs"], rows)
