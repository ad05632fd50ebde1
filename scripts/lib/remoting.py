"""Just enough of a Remoting client for the requests that the command line does not make."""

import json
import socket
import struct
from typing import Any

from . import Failure

Header = dict[str, Any]
ONE_WAY = 2


def frame(code: int, body: bytes = b"", flags: int = 0, /, **fields: object) -> bytes:
    texts = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "flag": flags, "opaque": 1, "extFields": texts}).encode()
    return struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body


def timer(topic: str, body: bytes, due: int, flags: int = 0) -> bytes:
    text = f"TIMER_DELIVER_MS\x01{due}\x02"
    return frame(310, body, flags, a="perf", b=topic, c="TBW102", d=1, e=0, i=text)


class Connection:
    def __init__(self, address: str, patience: float | None = None) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), patience)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb", buffering=1 << 20)

    @classmethod
    def to_broker(cls, namesrv: str) -> "Connection":
        route = cls(namesrv).call(frame(105, topic="TBW102"))[1].decode()
        return cls("127.0.0.1:" + route.split('"127.0.0.1:')[1].split('"')[0])

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def next_frame(self) -> tuple[bytes, bytes]:
        length, header_length = struct.unpack(">II", self.input.read(8))
        rest = self.input.read(length - 4)
        return rest[:header_length], rest[header_length:]

    def call(self, request: bytes) -> tuple[Header, bytes]:
        self.socket.sendall(request)
        header, body = self.next_frame()
        return json.loads(header), body

    def call_all(self, requests: list[bytes]) -> None:
        """Pipelines requests that must all succeed."""
        self.socket.sendall(b"".join(requests))
        for _ in requests:
            if b'"code":0,' not in (header := self.next_frame()[0]):
                raise Failure(f"a request was refused: {header.decode()}")

    def max_offset(self, topic: str, queue: int = 0) -> int:
        return int(self.call(frame(30, topic=topic, queueId=queue))[0]["extFields"]["offset"])

    def pull(self, topic: str, offset: int) -> bytes:
        """The record at `offset` of queue 0, as soon as there is one."""
        fields = {"consumerGroup": "perf", "topic": topic, "queueId": 0, "queueOffset": offset}
        request = frame(11, b"", sysFlag=6, maxMsgNums=1, suspendTimeoutMillis=20_000, **fields)
        return self.call(request)[1]
