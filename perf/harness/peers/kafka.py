"""One Kafka node, broker and controller, under ProducerPerformance. See perf/java/kafka."""

import json
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lib import output_of
from lib.java import Jvm
from lib.launcher import Ports, Process

from ..servers import CLIENTS_JVM, Rig, Run
from .cases import BATCH_BYTES, Case, Sends, Setup, together

# Those of kafka-server-start.sh, without JMX.
SERVER_OPTIONS = ["-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
SERVER_OPTIONS += ["-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"]
SERVER_OPTIONS += ["-XX:MaxInlineLevel=15"]
LOG_LEVEL = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
LOG_START = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
# The last two free the disk soon after a topic is deleted.
PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{broker},CONTROLLER://{controller}
advertised.listeners=PLAINTEXT://{broker},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller}
log.dirs={store}
auto.create.topics.enable=false
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
log.initial.task.delay.ms=100
log.segment.delete.delay.ms=100
"""
SUMMARY = re.compile(r"(\d+) records sent, ([\d.]+) records/sec.* (\d+) ms 50th.* (\d+) ms 99th")
DELETE_SECONDS = 60
# Producers and partitions.
SHAPES = [(1, 16), (4, 4), (4, 16)]
# The others detect no duplicates either, and it would delay each producer's start.
NO_IDEMPOTENCE = "enable.idempotence=false"


@dataclass(frozen=True)
class Plan:
    case: Case
    producers: int
    partitions: int

    @property
    def topic_settings(self) -> list[str]:
        return ["flush.messages=1"] if self.case.durable else []

    @property
    def settings(self) -> list[str]:
        size, linger = (BATCH_BYTES, 5) if self.case.sends is Sends.BATCHED else (0, 0)
        return ["acks=all", "compression.type=none", f"batch.size={size}", f"linger.ms={linger}"]

    def __str__(self) -> str:
        words = " ".join([*self.topic_settings, *self.settings])
        return f"`{words}`, producers: {self.producers}, partitions: {self.partitions}"


@dataclass(frozen=True)
class Kafka:
    version: str
    server_pid: int
    address: str
    directory: Path
    driver: Jvm
    name = "Kafka"

    def setups(self, case: Case) -> list[Setup]:
        plans = [Plan(case, *it) for it in ([(1, 1)] if case.sends is Sends.SINGLE else SHAPES)]
        return [Setup(self.name, case, str(plan), partial(self.topic, plan)) for plan in plans]

    @contextmanager
    def topic(self, plan: Plan) -> Iterator["Topic"]:
        name = f"peers-{secrets.token_hex(4)}"
        self.driver.ask("create", name, plan.partitions, *plan.topic_settings)
        yield Topic(self, name, plan)
        self.driver.ask("delete", name)
        deadline = time.monotonic() + DELETE_SECONDS
        while any(self.directory.glob(f"store/{name}-*")):
            if time.monotonic() > deadline:
                sys.exit(f"Kafka did not remove the files of a topic within {DELETE_SECONDS} s")
            time.sleep(0.05)
        os.sync()


@dataclass(frozen=True)
class Topic:
    kafka: Kafka
    name: str
    plan: Plan

    @property
    def server_pid(self) -> int:
        return self.kafka.server_pid

    def send(self, count: int) -> Run:
        producers, size, ask = self.plan.producers, self.plan.case.size, self.kafka.driver.ask
        settings = [*self.plan.settings, NO_IDEMPOTENCE]
        if self.plan.case.sends is Sends.SINGLE:
            return dict(json.loads(ask("one-at-a-time", self.name, count, size, *settings)[-1]))
        # With --record-size, the tool would spend its time on a random number for each byte.
        payload = self.kafka.directory / "payload"
        payload.write_text(secrets.token_hex(size // 2))
        flags = f"--bootstrap-server {self.kafka.address} --topic {self.name} --throughput -1"
        # With --print-metrics, its clock stops before it closes the producer.
        flags += f" --num-records {count // producers} --print-metrics --command-property"
        lines = ask("produce", producers, "--payload-file", payload, *flags.split(), *settings)
        totals = SUMMARY.findall("\n".join(lines))
        if len(totals) != producers:
            sys.exit("\n".join([f"expected the totals of {producers} producers in:", *lines]))
        return together(
            [
                {
                    "messages": int(sent),
                    "messages_per_second": float(rate),
                    "ack_us": {"p50": int(p50) * 1000, "p99": int(p99) * 1000},
                }
                for sent, rate, p50, p99 in totals
            ]
        )

    def stored(self) -> int:
        return int(self.kafka.driver.ask("count", self.name, self.plan.partitions)[-1])


@contextmanager
def running(rig: Rig, classpath: str) -> Iterator[Kafka]:
    """One server and one JVM of clients for all runs, so that both stay warm."""
    with rig.scratch() as directory:
        ports, config, store = Ports(), directory / "server.properties", directory / "store"
        broker, controller = ports.broker, ports.namesrv
        config.write_text(PROPERTIES.format(broker=broker, controller=controller, store=store))
        java = ["java", *SERVER_OPTIONS, LOG_LEVEL, LOG_START, "-cp", classpath]
        cluster = f"--cluster-id={secrets.token_urlsafe(16)}"
        output_of([*java, "kafka.tools.StorageTool", "format", cluster, f"--config={config}"])
        # The tool's totals are parsed, so they must not follow the user's locale.
        driver = ["java", *CLIENTS_JVM, LOG_LEVEL, "-Duser.language=en", "-Duser.country=US"]
        driver += ["-cp", classpath, "ringmq.perf.Driver", broker]
        server = [*java, "kafka.Kafka", str(config)]
        with (
            Process(directory / "kafka.log", server, "Server started") as kafka,
            Jvm(directory / "java.log", driver) as clients,
        ):
            yield Kafka(clients.ask("version")[-1], kafka.pid, broker, directory, clients)
