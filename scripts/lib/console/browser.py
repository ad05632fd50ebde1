"""Headless Chromium, which reaches loopback alone, and counts any error in a page as a failure."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from playwright.sync_api import (
    Browser,
    ConsoleMessage,
    Locator,
    ViewportSize,
    expect,
    sync_playwright,
)

from .. import Failure

Theme = Literal["light", "dark"]
DESKTOP, PHONE = 1280, 390
PATIENCE_MS = 60_000
FLAGS = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        raise Failure("chromium is not on PATH; install the package chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Tab:
    """One person's view of the console at `url`."""

    def __init__(
        self, browser: Browser, url: str, width: int = DESKTOP, theme: Theme = "light"
    ) -> None:
        size = ViewportSize(width=width, height=800)
        self.page = browser.new_page(base_url=url, viewport=size, color_scheme=theme)
        self.page.set_default_timeout(PATIENCE_MS)
        self.errors: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: self.errors.append(f"a script ran: {dialog.message}"))
        self.page.on("console", self.note)

    def __enter__(self) -> "Tab":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind:
            print(f"At {self.page.url}:\n{self.page.inner_text('body')}")
        self.page.context.close()
        if self.errors:
            raise Failure("\n".join(["the browser has reported errors:", *self.errors]))

    def note(self, message: ConsoleMessage) -> None:
        # A refusal has a status of its own, which the browser logs. A breach of the policy counts.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def open(self, address: str) -> None:
        self.page.goto(address)

    def card(self, title: str) -> Locator:
        return self.page.get_by_role("region", name=title)

    def tile(self, name: str) -> Locator:
        return self.page.locator(f".tile:has(dt:text-is('{name}')) .figure")

    def rows(self, text: str | None = None, within: Locator | None = None) -> Locator:
        return (within or self.page).locator("tbody tr", has_text=text)

    def click(self, words: str, within: Locator | None = None) -> None:
        """A link or a button of the page itself, with just these words."""
        scope = within or self.page.locator("main")
        scope.locator("a, button").get_by_text(words, exact=True).first.click()

    def fill(self, **fields: str) -> None:
        """By their names in the address."""
        for name, value in fields.items():
            field = self.page.locator(f"[name={name}]:visible").last
            if field.evaluate("it => it.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)

    def sees(self, text: str) -> None:
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)

    def download(self, words: str) -> bytes:
        with self.page.expect_download() as started:
            self.click(words)
        return Path(started.value.path()).read_bytes()
