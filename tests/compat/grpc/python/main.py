"""Runs one scenario with Apache's Python client for gRPC. See scripts/lib/grpc.sh."""

import os
import queue
import re
import sys
import time
import traceback
from pathlib import Path

import rocketmq as mq
from rocketmq.v5.util.misc import Misc

# The client would find its own address by connecting a socket to a public one.
Misc._Misc__LOCAL_IP = "127.0.0.1"

SCENARIO, ENDPOINT, TOPIC, GROUP, *ACCOUNT = sys.argv[1:]
CONFIG = mq.ClientConfiguration(ENDPOINT, mq.Credentials(*ACCOUNT), request_timeout=10)
ALL = {TOPIC: mq.FilterExpression()}
PATIENCE_SECONDS = 40


def started(client):
    client.startup()
    return client


def message(body, **fields):
    made = mq.Message()
    made.topic, made.body = TOPIC, body.encode()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def simple_consumer():
    consumer = started(mq.SimpleConsumer(CONFIG, GROUP, ALL, await_duration=5))
    # Apache's proxy serves no receive before the Settings, which this client does not wait for.
    time.sleep(1)
    return consumer


def receive(consumer, count):
    got, deadline = [], time.monotonic() + PATIENCE_SECONDS
    while len(got) < count and time.monotonic() < deadline:
        got += consumer.receive(32, 60) or []
    assert len(got) == count and not any(it.corrupted for it in got), got
    return got


def pushed(count, accepts):
    """Each delivery's body and attempt, in their order."""
    seen = queue.Queue()

    class Listener(mq.MessageListener):
        def consume(self, it):
            delivery = f"{it.body.decode()} {it.delivery_attempt}"
            seen.put(delivery)
            return mq.ConsumeResult.SUCCESS if accepts(delivery) else mq.ConsumeResult.FAILURE

    started(mq.PushConsumer(CONFIG, GROUP, Listener(), ALL))
    return [seen.get(timeout=PATIENCE_SECONDS) for _ in range(count)]


def simple():
    sent = message("paid", tag="order", keys="a")
    sent.add_property("city", "Zürich")
    receipt, consumer = started(mq.Producer(CONFIG, [TOPIC])).send(sent), simple_consumer()
    [got] = receive(consumer, 1)
    assert (got.message_id, got.body, got.tag) == (receipt.message_id, b"paid", "order")
    assert (got.keys, got.properties) == ({"a"}, {"city": "Zürich"})
    consumer.change_invisible_duration(got, 1)
    [again] = receive(consumer, 1)
    assert again.delivery_attempt == 2
    consumer.ack(again)


def push():
    started(mq.Producer(CONFIG, [TOPIC])).send(message("flaky"))
    assert pushed(2, lambda it: it == "flaky 2") == ["flaky 1", "flaky 2"]


def fifo():
    producer = started(mq.Producer(CONFIG, [TOPIC]))
    for number in range(40):
        producer.send(message(str(number), message_group="user"))
    assert pushed(40, lambda _: True) == [f"{number} 1" for number in range(40)]


def delay():
    consumer, producer = simple_consumer(), started(mq.Producer(CONFIG, [TOPIC]))
    due = int(time.time()) + 5
    recalled = producer.send(message("no", delivery_timestamp=due))
    assert producer.recall_message(TOPIC, recalled.recall_handle) == recalled.message_id
    producer.send(message("yes", delivery_timestamp=due + 1))
    assert receive(consumer, 1)[0].body == b"yes" and time.time() >= due


def transaction():
    class Checker(mq.TransactionChecker):
        def check(self, it):
            is_kept = it.body != b"rolled back"
            return mq.TransactionResolution.Value("COMMIT" if is_kept else "ROLLBACK")

    consumer, producer = simple_consumer(), started(mq.Producer(CONFIG, [TOPIC], Checker()))
    open_ones = {it: producer.begin_transaction() for it in ["rolled back", "checked", "committed"]}
    for body, it in open_ones.items():
        producer.send(message(body), it)
    open_ones["rolled back"].rollback()
    open_ones["committed"].commit()
    assert sorted(it.body for it in receive(consumer, 2)) == [b"checked", b"committed"]


def compressed():
    assert receive(simple_consumer(), 1)[0].body == b"x" * 10240


def readme():
    """The quick start's program for this client, on this endpoint."""
    text = (Path(__file__).parents[4] / "docs/quick-start.md").read_text()
    [program] = re.findall(r"### Python with gRPC\n.*?```python\n(.*?)```", text, re.DOTALL)
    printed = []
    program = program.replace("127.0.0.1:8081", ENDPOINT).replace('"hello-python"', repr(TOPIC))
    exec(program, {"print": printed.append})
    assert printed == ["hello"], printed


try:
    globals()[SCENARIO]()
except Exception:
    traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)
# A push consumer would wait for its open receive to end.
os._exit(0)
