"""One name server with a thousand brokers and a hundred thousand topics."""

import json
import random
import resource
import sys
import time
from statistics import median

from lib.launcher import Server
from lib.remoting import Connection, frame

from .servers import Rig, peak_resident_mib
from .tables import markdown

BROKERS, TOPICS, BROKERS_OF_A_TOPIC = 1000, 100_000, 3
SECONDS = 5
CLIENTS, WINDOW = 4, 100
DEPARTURES = 20
REGISTER, ROUTE, CLUSTER_INFO, ALL_TOPICS = 103, 105, 106, 206
NO_TOPIC = 17


def broker_name(number: int) -> str:
    return f"broker-{number:04}"


def topic_name(number: int) -> str:
    return f"topic-of-a-team-{number:06}"


def registrations() -> list[bytes]:
    """Besides its share, each broker has the template, and a topic that is named after it."""
    shares, chance = [["TBW102", broker_name(it)] for it in range(BROKERS)], random.Random(1)
    for topic in range(TOPICS):
        for share in chance.sample(shares, BROKERS_OF_A_TOPIC):
            share.append(topic_name(topic))
    requests = []
    for number, share in enumerate(shares):
        config = {"readQueueNums": 8, "writeQueueNums": 8, "perm": 6}
        table = {"topicConfigTable": {it: {"topicName": it, **config} for it in share}}
        body = json.dumps({"topicConfigSerializeWrapper": table}).encode()
        fields = {"brokerName": broker_name(number), "brokerAddr": f"127.0.0.1:{20_000 + number}"}
        requests.append(frame(REGISTER, body, clusterName="perf", brokerId=0, **fields))
    return requests


def look_ups_per_second(address: str, requests: list[bytes]) -> float:
    """Each client has a window under way while the replies to another's are read."""
    clients, done = [Connection(address) for _ in range(CLIENTS)], 0
    windows = [b"".join(requests[at : at + WINDOW]) for at in range(0, TOPICS, WINDOW)]
    start = time.monotonic()
    for client, window in zip(clients, windows, strict=False):
        client.socket.sendall(window)
    while time.monotonic() < start + SECONDS:
        for client in clients:
            for _ in range(WINDOW):
                if client.next_frame()[1].count(b'"brokerAddrs"') != BROKERS_OF_A_TOPIC:
                    sys.exit("a route does not have all its brokers")
            done += WINDOW
            client.socket.sendall(windows[done // WINDOW % len(windows)])
    rate = done / (time.monotonic() - start)
    for client in clients:
        client.close()
    return rate


def timed(name: str, client: Connection, requests: list[bytes]) -> list[str]:
    seconds = []
    for request in requests:
        start = time.perf_counter()
        client.call_all([request])
        seconds.append(time.perf_counter() - start)
    seconds.sort()
    shares = [seconds[int(share * (len(seconds) - 1))] for share in [0.5, 0.99, 1]]
    return [name, f"{len(seconds):,}", *(f"{it * 1000:.3f}" for it in shares)]


def departure(client: Connection, brokers: list[Connection], last_topic: str) -> float:
    """Milliseconds from closing these connections until a topic that only they have is gone."""
    request = frame(ROUTE, topic=last_topic)
    client.call_all([request])
    start = time.perf_counter()
    for broker in brokers:
        broker.close()
    while client.call(request)[0]["code"] != NO_TOPIC:
        pass
    return (time.perf_counter() - start) * 1000


def name_server(rig: Rig) -> str:
    """The times are taken in Python, whose own share is in them."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    announcements = registrations()
    routes = [frame(ROUTE, topic=topic_name(it)) for it in range(TOPICS)]
    random.Random(2).shuffle(routes)
    with (
        rig.scratch() as directory,
        Server(rig.generator, "namesrv", directory / "namesrv") as server,
    ):
        address, pid = server.address, server.pid
        brokers, start = [Connection(address) for _ in range(BROKERS)], time.monotonic()
        for broker, announcement in zip(brokers, announcements, strict=True):
            broker.call_all([announcement])
        registering, memory = time.monotonic() - start, peak_resident_mib(pid)
        rate, client = look_ups_per_second(address, routes), Connection(address)
        rows = [
            timed(f"A route of {BROKERS_OF_A_TOPIC} brokers", client, routes[:20_000]),
            timed("A route of all brokers", client, [frame(ROUTE, topic="TBW102")] * 100),
            timed("The list of brokers", client, [frame(CLUSTER_INFO)] * 100),
            timed("The list of topics", client, [frame(ALL_TOPICS)] * 10),
        ]
        ones = [departure(client, [brokers[it]], broker_name(it)) for it in range(DEPARTURES)]
        rest = departure(client, brokers[DEPARTURES:], "TBW102")
        most_memory = peak_resident_mib(pid)
    return markdown(["One request at a time", "Count", "p50 ms", "p99", "Most"], rows) + (
        f"{BROKERS:,} brokers and {TOPICS:,} topics: registered in {registering:.2f} s; {memory} "
        f"MiB resident then, and {most_memory} at most; {rate:,.0f} look-ups/s from {CLIENTS} "
        f"connections. A broker leaves in {median(ones):.2f} ms (median of {DEPARTURES}, longest "
        f"{max(ones):.2f}), and all the rest at once in {rest:.0f} ms.\n"
    )
