"""Work of each kind that leaves a record in the log, and what a broker must show of it."""

import json
import random
from collections import Counter, defaultdict
from contextlib import closing

from .. import Failure, wait_until
from ..launcher import Cli, Row, Server
from ..remoting import Connection, Header, frame

# The topic of timers, delay levels and transactions.
DELAYED = "delayed"
# The first level is over at once. The second usually outlasts a promotion or a restart.
SHORT_DELAY, LONG_DELAY = "1s", "5s"
DELAY_LEVELS = f"{SHORT_DELAY} {LONG_DELAY}"
KEYS, MESSAGES_PER_KEY = 5, 4
SEND, END_TRANSACTION = 310, 37
PREPARED, COMMIT = 4, 8
RELEASED_FIELDS = ["id", "topic", "broker", "queue", "offset", "tag", "keys", "sent_at"]
RELEASED_FIELDS += ["stored_at", "retries", "properties", "body"]

# What a broker shows, by the command that showed it.
View = dict[str, object]


class Traffic:
    def __init__(self, cli: Cli) -> None:
        self.cli, self.chance, self.rounds = cli, random.Random(1), 0
        self.sent: defaultdict[str, list[str]] = defaultdict(list)
        self.groups: set[str] = set()
        # The body of each half message, and the fields of the reply to its send.
        self.undecided: dict[str, Header] = {}
        for topic in ["plain", "keyed", DELAYED]:
            self.ringmq(f"topic create {topic}")

    def ringmq(self, line: str, text: str = "") -> str:
        return self.cli.output(*line.split(), text=text)

    def bodies(self, count: int, size: int = 40) -> list[str]:
        return [self.chance.randbytes(size // 2).hex() for _ in range(count)]

    def send(self, topic: str, flags: str, bodies: list[str]) -> None:
        self.ringmq(f"produce {topic} {flags}", "\n".join(bodies))
        self.sent[topic] += bodies

    def call_master(self, request: bytes) -> Header:
        master = next(it["address"] for it in self.cli.replicas() if it["role"] == "master")
        with closing(Connection(master)) as connection:
            reply = connection.call(request)[0]
        expect(f"the code of {reply}", 0, reply["code"])
        return dict(reply.get("extFields", {}))

    def send_deferred(self, body: str, flags: int, **properties: object) -> Header:
        """The command line has no delay levels and no transactions."""
        text = "".join(f"{name}\x01{value}\x02" for name, value in properties.items())
        request = frame(SEND, body.encode(), a="producers", b=DELAYED, e=0, f=flags, i=text)
        return self.call_master(request)

    def commit_undecided(self) -> None:
        for body, sent in self.undecided.items():
            place = {"commitLogOffset": int(sent["msgId"][-16:], 16)}
            place["tranStateTableOffset"] = sent["queueOffset"]
            decision = {"producerGroup": "producers", "commitOrRollback": COMMIT}
            self.call_master(frame(END_TRANSACTION, b"", **decision, **place))
            self.sent[DELAYED].append(body)
        self.undecided.clear()

    def consume(self, topic: str, group: str, count: int) -> None:
        self.ringmq(f"consume {topic} --group {group} --count {count}")
        self.groups.add(group)

    def round(self) -> None:
        """Adds to the lasting topics and groups, and makes and deletes others."""
        self.rounds += 1
        name = f"round-{self.rounds}"
        # A queue gets an index file, frames are padded, and every other round fills a segment.
        self.send("plain", "--tag small --property colour=red", self.bodies(300))
        self.send("plain", "--spread", self.bodies(20, 100_000))
        for key in range(KEYS):
            self.send("keyed", f"--key key-{key}", self.bodies(MESSAGES_PER_KEY))
        self.consume("plain", "lasting", 100)

        self.ringmq(f"topic create {name} --queues 2")
        self.send(name, "--spread", self.bodies(10))
        self.consume(name, name, 7)
        self.ringmq(f"topic update {name} --queues 3 --access read-only --yes")
        self.consume("keyed", "reset", 5)
        self.ringmq("group reset reset --to earliest --yes")

        self.ringmq("topic create deleted")
        self.ringmq("produce deleted body")
        self.ringmq("consume deleted --group deleted --count 1")
        delete = ["group", "delete", "deleted", "--yes"]
        wait_until("the group is deleted", lambda: self.cli.run(*delete).returncode == 0)
        self.ringmq("topic delete deleted --yes")

        self.ringmq(f"produce {DELAYED} never-due --delay 24h")
        for level, delay in enumerate([SHORT_DELAY, LONG_DELAY], 1):
            self.send(DELAYED, f"--delay {delay}", self.bodies(3))
            for body in self.bodies(2):
                self.send_deferred(body, 0, DELAY=level)
                self.sent[DELAYED].append(body)
        for body in self.bodies(2):
            half = {"TRAN_MSG": "true", "PGROUP": "producers", "UNIQ_KEY": body}
            self.undecided[body] = self.send_deferred(body, PREPARED, **half)

    def messages(self, *words: str) -> list[Row]:
        """With the fields that the release prints. A later build may add others."""
        return [{key: it[key] for key in RELEASED_FIELDS} for it in self.cli.messages(*words)]

    def view(self) -> View:
        """All that stays as it is until the next round. It must hold just what was sent."""
        topics = json.loads(self.ringmq("topic list --json"))
        groups = json.loads(self.ringmq("group list --json"))
        expect("the topics", sorted(self.sent), sorted(it["topic"] for it in topics))
        expect("the groups", sorted(self.groups), sorted(it["group"] for it in groups))
        view: View = {"topic list": [it for it in topics if it["topic"] != DELAYED]}
        for topic in self.sent.keys() - {DELAYED}:
            messages = self.messages("consume", topic, "--no-wait")
            self.expect_bodies(topic, [it["body"] for it in messages])
            view[f"consume {topic}"] = sorted(messages, key=lambda it: (it["queue"], it["offset"]))
        for key in range(KEYS):
            found = self.messages("message", "get", "keyed", "--key", f"key-{key}")
            expect(f"the count of key-{key}", self.rounds * MESSAGES_PER_KEY, len(found))
            view[f"message get --key key-{key}"] = sorted(found, key=lambda it: it["offset"])
        for group in self.groups:
            queues = json.loads(self.ringmq(f"group describe {group} --json"))["queues"]
            offsets = {(it["topic"], it["queue"]): it["offset"] for it in queues}
            view[f"group describe {group}"] = offsets
            if group == "lasting":
                expect("the messages that a group took", self.rounds * 100, sum(offsets.values()))
        return view

    def expect_bodies(self, topic: str, bodies: list[str]) -> None:
        sent, read = Counter(self.sent[topic]), Counter(bodies)
        if sent != read:
            lacks, extra = (sent - read).total(), (read - sent).total()
            raise Failure(f"the topic {topic} lacks {lacks} messages, and has {extra} too many")

    def check(self, master: Server, before: View) -> None:
        """The master shows what its predecessor did, and takes over its deferred messages."""
        for command, shown in self.view().items():
            expect(f"what `ringmq {command}` shows", before[command], shown)
        self.commit_undecided()

        def delivered() -> list[str]:
            return self.ringmq(f"consume {DELAYED} --no-wait").split()

        wait_until("the delays are over", lambda: set(self.sent[DELAYED]) <= set(delivered()))
        self.expect_bodies(DELAYED, delivered())
        wait_until(
            f"{master.name} has just the {self.rounds} timers that are never due",
            lambda: master.metric("rocketmq_timing_messages") == self.rounds,
        )


def expect(what: str, expected: object, found: object) -> None:
    if expected != found:
        raise Failure(f"{what}: expected {expected!s:.1000}, and found {found!s:.1000}")
