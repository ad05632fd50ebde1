"""One scenario's names and clients, and the checks that scenarios make."""

import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rocketmq import client  # type: ignore[import-untyped]

REQUEST_TIMEOUT_MILLIS = 10_000
# The client's own limit is 128 KiB.
MAX_BODY_BYTES = 4 << 20
# The client looks for a route that it lacks every 30 s.
PATIENCE_SECONDS = 60


def equal(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise AssertionError(f"{what}: expected {expected!r}, got {actual!r}")


def eventually(what: str, expected: object, observe: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while observe() != expected and time.monotonic() < deadline:
        time.sleep(0.025)
    equal(what, expected, observe())


@dataclass(frozen=True)
class Delivery:
    """A copy of a message, which the client frees when its callback returns."""

    topic: str
    body: str
    id: str
    tag: str
    keys: str
    city: str
    queue: int
    offset: int
    retries: int


class Refusal(Exception):
    """Asks for a retry.

    The client raises a true exception again inside its C callback, whose result is then undefined.
    """

    def __bool__(self) -> bool:
        return False


class Member:
    """A push consumer that remembers every delivery."""

    def __init__(self, consumer: client.PushConsumer, accepts: Callable[[Delivery], bool]) -> None:
        self.consumer = consumer
        self.deliveries: list[Delivery] = []
        self._accepts = accepts

    def consume(self, message: client.RecvMessage) -> None:
        delivery = Delivery(
            topic=message.topic,
            body=message.body.decode(),
            id=message.id,
            tag=message.tags.decode(),
            keys=message.keys.decode(),
            city=message.get_property("city").decode(),
            queue=message.queue_id,
            offset=message.queue_offset,
            retries=message.reconsume_times,
        )
        self.deliveries.append(delivery)
        if not self._accepts(delivery):
            raise Refusal

    def await_exactly(self, bodies: Iterable[str]) -> dict[str, Delivery]:
        """Waits for these bodies and no others, and returns the last delivery of each."""
        eventually("bodies", sorted(bodies), lambda: sorted(d.body for d in self.deliveries))
        return {delivery.body: delivery for delivery in self.deliveries}


class Fixture:
    """Its clients last as long as the process, since the library is slow to shut them down."""

    def __init__(self, namesrv: str, scenario: str) -> None:
        self._namesrv = namesrv
        self._prefix = f"{scenario}-{uuid.uuid4().hex[:8]}"
        self._clients: list[Any] = []
        self.topic = self.name("topic")

    def name(self, role: str) -> str:
        """A topic or group name that no other scenario or run uses."""
        return f"{self._prefix}-{role}"

    def message(self, body: str, tag: str = "") -> client.Message:
        message = client.Message(self.topic)
        message.set_body(body)
        if tag:
            message.set_tags(tag)
        return message

    def producer(self) -> client.Producer:
        producer = client.Producer(self.name("producers"), timeout=REQUEST_TIMEOUT_MILLIS)
        producer.set_max_message_size(MAX_BODY_BYTES)
        self._start(producer)
        return producer

    def member(
        self, tags: str = "*", accepts: Callable[[Delivery], bool] = lambda _: True
    ) -> Member:
        """Joins the scenario's group. A broker lets a new group read a young topic whole."""
        member = Member(client.PushConsumer(self.name("group")), accepts)
        member.consumer.set_instance_name(self.name(f"client{len(self._clients)}"))
        member.consumer.subscribe(self.topic, member.consume, tags)
        self._start(member.consumer)
        return member

    def _start(self, new: client.Producer | client.PushConsumer) -> None:
        self._clients.append(new)
        new.set_namesrv_addr(self._namesrv)
        new.start()


def stored(result: client.SendResult) -> client.SendResult:
    equal("send status", client.SendStatus.OK, result.status)
    return result
