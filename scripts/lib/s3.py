"""A real S3 server on loopback, SeaweedFS, and a proxy that makes it far away, stalled or down."""

import hashlib
import hmac
import json
import os
import secrets
import shutil
import socket
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from . import PATIENCE, Failure, output_of, wait_until
from .launcher import OPENER, Ports, Process

REGION = "us-east-1"
ACCESS_KEY = "ringmq"
ADMIN_KEY = "admin"
CHUNK_BYTES = 256 << 10


def account(name: str, secret: str, actions: list[str]) -> dict[str, object]:
    keys = {"accessKey": name, "secretKey": secret}
    return {"name": name, "credentials": [keys], "actions": actions}


class Seaweed(Process):
    """`weed` from PATH, with its data in `directory`. A `with` block waits until `bucket` works."""

    def __init__(self, directory: Path, bucket: str = "archive") -> None:
        if not (weed := shutil.which("weed")):
            raise Failure("weed is not on PATH: install conda-forge's package seaweedfs")
        self.weed, self.bucket, self.secret = weed, bucket, secrets.token_hex(16)
        directory.mkdir(parents=True, exist_ok=True)
        self.admin_secret = secrets.token_hex(16)
        # An administrator's upload would create a bucket that is missing.
        accounts = [
            account(ACCESS_KEY, self.secret, ["Read", "Write", "List"]),
            account(ADMIN_KEY, self.admin_secret, ["Admin"]),
        ]
        (directory / "s3.json").write_text(json.dumps({"identities": accounts}))

        self.ports = [Ports(), Ports()]
        free = [it for ports in self.ports for it in [ports.vip, ports.namesrv]]
        free += [it for ports in self.ports for it in [ports.broker, ports.http]]
        parts = ["s3", "master", "volume", "filer"]
        names = [f"{part}.port{kind}" for kind in ["", ".grpc"] for part in parts]
        self.port_of = {name: int(it.split(":")[1]) for name, it in zip(names, free, strict=True)}
        self.address = free[0]
        flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
        flags += [f"-{name}={port}" for name, port in self.port_of.items()]
        flags += ["-s3.port.iceberg=0", "-s3.iam=false", "-s3.config=s3.json", "-dir=."]
        flags += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        # Each bucket takes seven volumes. They are sparse, so their size costs nothing.
        flags += ["-volume.max=64", "-volume.minFreeSpace=100MiB", "-master.peers=none"]
        # It would take the caller's AWS_* variables for another account.
        command = ["env", "-i", "-C", str(directory), weed, "-logtostderr", "server", *flags]
        super().__init__(directory.with_suffix(".log"), command)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        # No flag moves these.
        for name, port in self.port_of.items():
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def await_ready(self) -> None:
        def has_bucket() -> bool:
            self.check_alive()
            with suppress(OSError):
                self.request("PUT", self.bucket)
            with suppress(OSError):
                # After its first upload, it holds the others until 15 s after its start.
                for _ in range(2):
                    self.request("PUT", f"{self.bucket}/probe", bytes(4096))
                self.request("DELETE", f"{self.bucket}/probe")
                return True
            return False

        wait_until("SeaweedFS stores objects", has_bucket)
        if others := [it for it in self.listeners() if not it.startswith("0100007F:")]:
            self.child.kill()
            raise Failure(f"SeaweedFS listens beyond loopback: {others}")

    def listeners(self) -> list[str]:
        """Its listening TCP addresses, in the kernel's hexadecimal."""
        process, own = Path(f"/proc/{self.pid}"), set()
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                own.add(os.readlink(descriptor))
        rows = [it.split() for table in process.glob("net/tcp*") for it in table.open()]
        return [it[1] for it in rows if it[3] == "0A" and f"socket:[{it[9]}]" in own]

    def environment(self, address: str = "", secret: str = "") -> list[str]:
        """A command to run a client under, such as a `Server`'s `inside`. `address` is a proxy's.

        Without keys, a client would ask a cloud's metadata service for some.
        """
        inherited = [
            it for it in os.environ if it.startswith("AWS_") or it.upper().endswith("_PROXY")
        ]
        return [
            "env",
            *(f"--unset={name}" for name in inherited),
            f"AWS_ENDPOINT_URL=http://{address or self.address}",
            f"AWS_REGION={REGION}",
            f"AWS_ACCESS_KEY_ID={ACCESS_KEY}",
            f"AWS_SECRET_ACCESS_KEY={secret or self.secret}",
        ]

    def request(self, method: str, path: str, body: bytes = b"", **query: str) -> bytes:
        """Makes a signed request about `BUCKET` or `BUCKET/KEY`. A refusal is an `OSError`."""
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body)
        headers = {"host": self.address, "x-amz-content-sha256": digest.hexdigest()}
        headers["x-amz-date"] = now
        path, terms = quote(f"/{path}"), urlencode(sorted(query.items()), quote_via=quote)
        lines, names = [f"{name}:{value}" for name, value in headers.items()], ";".join(headers)
        canonical = "\n".join([method, path, terms, *lines, "", names, digest.hexdigest()])
        scope, scheme = f"{now[:8]}/{REGION}/s3/aws4_request", "AWS4-HMAC-SHA256"
        signed = "\n".join([scheme, now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        key = f"AWS4{self.admin_secret}".encode()
        for text in [*scope.split("/"), signed]:
            key = hmac.digest(key, text.encode(), "sha256")
        proof = f"Credential={ADMIN_KEY}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        headers |= {"authorization": f"{scheme} {proof}", "content-type": "binary/octet-stream"}
        url = f"http://{self.address}{path}?{terms}"
        request = urllib.request.Request(url, body or None, headers, method=method)
        with OPENER.open(request, timeout=PATIENCE) as response:
            return bytes(response.read())

    def objects(self, place: str) -> dict[str, str]:
        """The ETags of the first 1,000 objects below `BUCKET/PREFIX`, by `BUCKET/KEY`, in order."""
        bucket, prefix = place.split("/", 1)
        listing = ElementTree.fromstring(self.request("GET", bucket, prefix=f"{prefix}/"))
        found = listing.iterfind("{*}Contents")
        pairs = ((f"{bucket}/{it.findtext('{*}Key')}", it.findtext("{*}ETag", "")) for it in found)
        return dict(sorted(it for it in pairs if not it[0].endswith("/")))

    def open_uploads(self, place: str) -> list[str]:
        """The keys of the multipart uploads below `BUCKET/PREFIX` that have not ended."""
        bucket, prefix = place.split("/", 1)
        listing = ElementTree.fromstring(self.request("GET", bucket, uploads=""))
        keys = (it.findtext("{*}Key", "") for it in listing.iterfind("{*}Upload"))
        return [it for it in keys if it.startswith(f"{prefix}/")]

    def shell(self, *lines: str) -> str:
        """Runs commands of `weed shell`."""
        master = f"127.0.0.1:{self.port_of['master.port']}.{self.port_of['master.port.grpc']}"
        command = [self.weed, "-logtostderr", "shell", f"-master={master}"]
        return output_of(command, "".join(f"{it}\n" for it in lines), PATIENCE)


class Proxy:
    """Passes HTTP/1.1 connections from `address` on to `target`, until its `with` block ends.

    Each request waits `delay` seconds, once, and replies pass at full speed. A request is taken to
    begin with the first bytes that follow a reply.
    """

    def __init__(self, target: str, delay: float = 0) -> None:
        host, port = target.rsplit(":", 1)
        self.target, self.delay, self.ports = (host, int(port)), delay, Ports()
        self.address = self.ports.http
        self.requests = 0
        self.is_stalled = False
        self._allowance = float("inf")
        self._changed = threading.Condition()
        self._sockets: set[socket.socket] = set()
        self._listener: socket.socket | None = None
        self.mend()

    def __enter__(self) -> "Proxy":
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def stall(self, after_bytes: int = 0) -> None:
        """Passes so many more bytes of requests, and then holds them and sets `is_stalled`."""
        with self._changed:
            self._allowance = after_bytes

    def cut(self) -> None:
        """Ends every connection, and refuses new ones."""
        with self._changed:
            ending, self._sockets, self._listener = self._sockets, set(), None
            for it in ending:
                with suppress(OSError):
                    it.shutdown(socket.SHUT_RDWR)
            self._changed.notify_all()

    def mend(self) -> None:
        """Undoes `stall` and `cut`."""
        with self._changed:
            self._allowance, self.is_stalled = float("inf"), False
            self._changed.notify_all()
            if not self._listener:
                port = int(self.address.split(":")[1])
                self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
                self._sockets.add(self._listener)
                threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                both = [listener, listener.accept()[0]]
                threading.Thread(target=self._serve, args=both, daemon=True).start()

    def _serve(self, listener: socket.socket, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self.target) as server:
            with self._changed:
                if listener is not self._listener:
                    return
                self._sockets |= {client, server}
            is_answered = True

            def before_request(count: int) -> None:
                nonlocal is_answered
                is_new, is_answered = is_answered, False
                if is_new:
                    time.sleep(self.delay)
                with self._changed:
                    self.requests += is_new
                    while count > self._allowance and client in self._sockets:
                        self.is_stalled = True
                        self._changed.wait()
                    self._allowance -= count

            def before_reply(_: int) -> None:
                nonlocal is_answered
                is_answered = True

            replies = threading.Thread(target=pump, args=[server, client, before_reply])
            replies.start()
            pump(client, server, before_request)
            replies.join()
            with self._changed:
                self._sockets -= {client, server}


def pump(source: socket.socket, sink: socket.socket, before: Callable[[int], None]) -> None:
    """Copies until either side ends, and then ends both. `before` gets the size of each chunk."""
    chunk = memoryview(bytearray(CHUNK_BYTES))
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while count := source.recv_into(chunk):
            before(count)
            sink.sendall(chunk[:count])
    for it in [source, sink]:
        with suppress(OSError):
            it.shutdown(socket.SHUT_RDWR)
