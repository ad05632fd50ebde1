"""Keeps pages of the console open, and refreshes them as console.js does."""

import threading
import time
from http import HTTPStatus
from http.client import HTTPException
from urllib.request import Request

from .. import PATIENCE
from ..launcher import OPENER, Console
from .cluster import BROKER

REFRESH_SECONDS = 2
# Each page names the broker, once the console has heard from the cluster.
PAGES = ["/", "/latency", "/groups/popped", "/topics/plain/messages"]


class Tab(threading.Thread):
    """It runs for the length of its `with` block."""

    def __init__(self, console: Console) -> None:
        super().__init__(daemon=True)
        self.url, self.closed = console.url, threading.Event()
        self.pages_shown = self.failures_excused = 0
        # A failover excuses the failure of a refresh that begins before this time.
        self.excused_until = 0.0
        self.failures: list[str] = []

    def __enter__(self) -> "Tab":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()

    def run(self) -> None:
        while not self.closed.wait(REFRESH_SECONDS):
            for path in PAGES:
                began = time.monotonic()
                try:
                    self.refresh(path)
                except (OSError, HTTPException) as error:
                    if began < self.excused_until:
                        self.failures_excused += 1
                    else:
                        self.failures.append(f"the console's page {path} failed: {error}")

    def refresh(self, path: str) -> None:
        request = Request(self.url + path, headers={"X-Refresh": "1"})
        with OPENER.open(request, timeout=PATIENCE) as response:
            if BROKER in response.read().decode():
                self.pages_shown += 1
            # With no content, the console says that this page has its turn later.
            elif response.status != HTTPStatus.NO_CONTENT:
                raise HTTPException(f"it lacks `{BROKER}`")

    def take_failures(self) -> list[str]:
        return [self.failures.pop(0) for _ in range(len(self.failures))]
