"""Every page, in light and dark and on a phone."""

from pathlib import Path

from playwright.sync_api import Browser, expect

from .. import Failure
from .browser import DESKTOP, PHONE, Tab, Theme

LOOKS: dict[str, tuple[int, Theme]] = {
    "light": (DESKTOP, "light"),
    "dark": (DESKTOP, "dark"),
    "phone": (PHONE, "light"),
}
PAGES = {
    "overview": "/",
    "latency": "/latency",
    "comparison": "/latency?from=8s&other_from=20s&other_to=12s",
    "topics": "/topics",
    "new-topic": "/new-topic",
    "topic": "/topics/orders",
    "messages": "/topics/orders/messages",
    "message": "/topics/payments/message?queue=broker-a/0&offset=0",
    "producers": "/topics/orders/producers",
    "timers": "/topics/payments/timers",
    "transactions": "/topics/payments/transactions",
    "send": "/topics/orders/send",
    "topic-settings": "/topics/orders/settings",
    "groups": "/groups",
    "new-group": "/new-group",
    "group": "/groups/shipping",
    "dead-letters": "/groups/ledger/dead-letters",
    "discard": "/groups/ledger/dispose?how=discard&all=on",
    "reset": "/groups/billing/reset?to=10s",
    "group-settings": "/groups/audit/settings",
    "failures": "/failures",
    "promote": "/promote?broker=broker-a",
    "sign-in": "/sign-in",
}
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"
UNLABELLED = """[...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
    .filter(it => !it.labels.length && !it.ariaLabel).map(it => it.name)"""


def tour(browser: Browser, url: str, screenshots: Path | None) -> None:
    """Each page fits its window, and each of its fields has a label."""
    for look, (width, theme) in LOOKS.items():
        if look == "dark" and not screenshots:
            continue
        with Tab(browser, url, width, theme) as tab:
            for name, address in PAGES.items():
                response = tab.page.goto(address)
                expect(tab.page.get_by_role("heading", level=1)).to_be_visible()
                if screenshots:
                    tab.page.screenshot(path=screenshots / f"{name}-{look}.png", full_page=True)
                if not response or response.status != 200:
                    raise Failure(f"{address} cannot be shown")
                if (pixels := tab.page.evaluate(OVERFLOW)) > 0:
                    raise Failure(f"{address} is {pixels} pixels wider than a window of {width}")
                if fields := tab.page.evaluate(UNLABELLED):
                    raise Failure(f"{address} has fields without a label: {fields}")
