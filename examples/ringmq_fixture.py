"""A RingMQ for an application's tests: one process, free ports, and a temporary directory."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

PORTS = "--listen 127.0.0.1:0 --namesrv-listen 127.0.0.1:0 --console off --grpc-listen off"
FLAGS = f"{PORTS} --shards 1 --segment-size 16MiB"


@contextmanager
def ringmq() -> Iterator[str]:
    """Yields the name server's address, which is all that a client needs."""
    with tempfile.TemporaryDirectory() as data:
        command = ["ringmq", "standalone", *FLAGS.split(), "--data-dir", data]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                log = ""
                for line in server.stderr or []:
                    log += line
                    if "name server listening on" in line:
                        yield line.split()[-1]
                        return
                raise RuntimeError(f"RingMQ did not start:\n{log}")
            finally:
                server.kill()


if __name__ == "__main__":
    with ringmq() as address:
        for words in ["produce orders hello", "consume orders --no-wait"]:
            subprocess.run(["ringmq", *words.split(), "--namesrv", address], check=True)
