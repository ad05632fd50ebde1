"""What the Python client must be able to do. A scenario passes if it returns."""

from collections.abc import Callable

from fixture import Fixture, equal, stored


def produce(fixture: Fixture) -> None:
    producer = fixture.producer()
    message = fixture.message("sync", tag="paid")
    message.set_keys("order-7 user-9")
    message.set_property("city", 'Zürich "old town"')
    result = stored(producer.send_sync(message))
    producer.send_oneway(fixture.message("one-way"))

    got = fixture.member().await_exactly(["sync", "one-way"])["sync"]
    equal("id and offset", (result.msg_id, result.offset), (got.id, got.offset))
    equal("tag and keys", ("paid", "order-7 user-9"), (got.tag, got.keys))
    equal("property", 'Zürich "old town"', got.city)


def batch(fixture: Fixture) -> None:
    bodies = [f"entry-{i}" for i in range(10)]
    messages = [fixture.message(body, tag=f"tag-of-{body}") for body in bodies]
    result = stored(fixture.producer().send_batch(messages))

    got = fixture.member().await_exactly(bodies)
    equal("queues used", 1, len({delivery.queue for delivery in got.values()}))
    for offset, body in enumerate(bodies, result.offset):
        equal(f"offset of {body}", offset, got[body].offset)
        equal(f"tag of {body}", f"tag-of-{body}", got[body].tag)


def push(fixture: Fixture) -> None:
    """A backlog, then messages that wake parked pulls. The client sends no usable tag hashes."""
    producer = fixture.producer()

    def send(label: str) -> list[str]:
        wanted = []
        for i, tag in enumerate(["lost", "paid", "packed"] * 4):
            stored(producer.send_sync(fixture.message(f"{label}-{i}", tag)))
            if tag != "lost":
                wanted.append(f"{label}-{i}")
        return wanted

    backlog = send("backlog")
    member = fixture.member(tags="paid || packed")
    member.await_exactly(backlog)
    member.await_exactly(backlog + send("live"))


def retry(fixture: Fixture) -> None:
    producer = fixture.producer()
    result = stored(producer.send_sync(fixture.message("flaky", tag="paid")))
    stored(producer.send_sync(fixture.message("sound")))

    member = fixture.member(accepts=lambda got: got.body == "sound" or got.retries == 2)
    member.await_exactly(["flaky", "flaky", "flaky", "sound"])
    equal(
        "deliveries",
        [(fixture.topic, result.msg_id, "paid", retries) for retries in range(3)],
        [(d.topic, d.id, d.tag, d.retries) for d in member.deliveries if d.body == "flaky"],
    )


SCENARIOS: dict[str, Callable[[Fixture], None]] = {
    "python-batch": batch,
    "python-produce": produce,
    "python-push": push,
    "python-retry": retry,
}
