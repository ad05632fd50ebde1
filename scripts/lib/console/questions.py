"""The questions that people bring, asked as a person asks them."""

import json
import re

from playwright.sync_api import Locator, expect

from .. import wait_until
from .browser import Tab
from .shop import DEAD_LETTERS, INVOICE, PHOTO, REVIEWS, Shop

ABOVE_ZERO = re.compile(r"^[1-9]")


def problem(tab: Tab, kind: str, words: str) -> Locator:
    return tab.page.locator(f".problem[data-kind={kind}]", has_text=words)


def is_all_well(tab: Tab, shop: Shop) -> None:
    tab.open("/")
    expect(tab.tile("Nodes")).to_have_text("4 of 4")
    for (broker, id), node in shop.nodes.items():
        role, lag = ("slave 1", r"(none|[\d.]+ \w*B.*)") if id else ("master", "–")
        cells = rf"{broker}\s+{role}\s+up\s+{node.address}\s+0\s+{lag}\s.*\d+%\s+RingMQ \d"
        expect(tab.rows(node.address)).to_contain_text(re.compile(cells, re.S), use_inner_text=True)
    expect(tab.tile("In")).to_have_text(ABOVE_ZERO)
    expect(tab.tile("Out")).to_have_text(ABOVE_ZERO)
    for kind, cause in {
        "dead_letters": f"ledger: it has given up on {DEAD_LETTERS} messages",
        "disagreeing": "mailer: its members' subscriptions disagree",
        "unread": "search-index: no member reads queue broker-a/0 of page-views",
        "stuck": "shipping-1 has been on the message",
        "offline": "audit: it has no members, and is 100 messages behind",
    }.items():
        expect(problem(tab, kind, cause)).to_be_visible()
    tab.click("See why", problem(tab, "disagreeing", "mailer"))
    expect(tab.rows("mailer-2", tab.card("Members"))).to_contain_text("shipped")
    expect(tab.rows("mailer-1", tab.card("Members"))).not_to_contain_text("shipped")


def a_lag_grows(tab: Tab, shop: Shop) -> None:
    """Long before any message is late, and on the console that offers no change."""
    tab.open(shop.patient.url)
    expect(problem(tab, "growing", "search-index")).to_contain_text("has grown by")
    tab.sees("Read-only")
    expect(tab.page.get_by_role("link", name="Promote")).to_have_count(0)


def drag(tab: Tab, start: float, end: float) -> None:
    """Across the heat map, by shares of its width."""
    box = tab.page.locator("#heat-map .grid").first.bounding_box()
    assert box
    with tab.page.expect_navigation():
        tab.page.mouse.move(box["x"] + start * box["width"], box["y"] - 40)
        tab.page.mouse.down()
        tab.page.mouse.move(box["x"] + end * box["width"], box["y"] - 40)
        tab.page.mouse.up()


def where_does_the_p99_come_from(tab: Tab, shop: Shop) -> None:
    tab.open("/latency?window=12s")
    cells = tab.page.locator("#heat-map .cells:not([d=''])").first
    expect(cells).not_to_have_attribute("d", cells.get_attribute("d") or "")
    expect(tab.page.locator("#verdict")).to_contain_text("Its longest stage is")
    for stage in ["Parse", "Ring", "Write", "Slave", "Reply"]:
        expect(tab.card("By stage").get_by_role("link", name=stage)).to_be_visible()
    expect(tab.card("Percentiles of send").locator(".line")).to_have_count(6)
    expect(tab.rows("shard-", tab.card("Send by core")).first).to_be_visible()

    expect(tab.page.locator("#heat-map .hit").nth(10)).to_be_attached()
    drag(tab, 0.7, 0.9)
    tab.page.keyboard.down("Shift")
    drag(tab, 0.4, 0.6)
    tab.page.keyboard.up("Shift")
    chosen = tab.card("By stage").locator(".legend").inner_text()
    tab.page.reload()
    expect(tab.card("By stage").locator(".legend")).to_have_text(chosen, use_inner_text=True)
    expect(tab.rows(within=tab.card("By stage")).first).to_contain_text(re.compile("×|the same"))
    expect(tab.card("Percentiles of send").locator(".line")).to_have_count(2)

    tab.fill(stage="write")
    expect(tab.card("Write over time")).to_be_visible()

    log = tab.download("Save as .hlog").decode()
    assert re.search(r"^Tag=\S*send,", log, re.M), log[:400]


def what_became_of_this_message(tab: Tab, shop: Shop) -> None:
    tab.open("/topics/orders/messages")
    expect(tab.rows().first).not_to_have_text(tab.rows().first.text_content() or "")

    tab.open("/topics/reviews/messages")
    expect(tab.rows().first).to_contain_text(f"review {REVIEWS - 1}")
    tab.click("Older")
    expect(tab.rows().first).to_contain_text(f"review {REVIEWS - 51}")
    for fields, count, first in [
        ({"queue": "broker-a/0", "offset": "100"}, REVIEWS - 100, "review 100"),
        ({"offset": "", "since": "1h", "tags": "glowing"}, REVIEWS // 10, "review 0"),
        ({"tags": "", "where": "stars > 4"}, REVIEWS // 5, "review 4"),
    ]:
        tab.fill(**fields)
        tab.click("Show")
        expect(tab.rows()).to_have_count(count)
        expect(tab.rows().first).to_contain_text(first)
    tab.fill(where="stars >")
    tab.click("Show")
    expect(tab.page.locator(".cause")).to_be_visible()

    for wanted in ["invoice-417", shop.invoice_id]:
        tab.open("/topics/payments/messages")
        tab.fill(find=wanted)
        tab.page.keyboard.press("Enter")
        expect(tab.rows()).to_have_count(1)
    tab.rows().get_by_role("link").click()
    tab.sees("decompressed from")
    expect(tab.page.locator("#body")).to_contain_text('"invoice": "2026-0417"')
    assert json.loads(tab.download("Download")) == INVOICE
    expect(tab.card("Properties")).to_contain_text("invoice-417")
    expect(tab.rows("ledger", tab.card("Groups"))).to_contain_text("passed")
    expect(tab.rows("checkout", tab.card("Trace"))).to_be_visible()
    expect(tab.rows("ledger", tab.card("Trace"))).to_be_visible()
    tab.click("Hex")
    expect(tab.page.locator("#body")).to_contain_text("00000000  7b 22 69 6e")

    tab.open("/topics/photos/message?queue=broker-a/0&offset=0")
    expect(tab.page.locator("#body")).to_contain_text("89 50 4e 47")
    assert tab.download("Download") == PHOTO


def why_is_this_group_behind(tab: Tab, shop: Shop) -> None:
    tab.open("/groups")
    tab.click("Lag")
    tab.click("shipping")
    expect(tab.tile("Lag")).to_have_text("10")
    expect(tab.tile("Behind")).to_have_text(ABOVE_ZERO)
    expect(tab.card("Lag over time").locator(".line")).to_have_attribute("d", re.compile("L"))
    expect(tab.rows("shipping-1", tab.card("Members"))).to_contain_text("JAVA 5.5.0shipments")
    expect(tab.rows(within=tab.card("Queues")).first).to_contain_text("broker-a/0")
    expect(tab.rows(within=tab.card("Stuck in 1 queue"))).to_contain_text("bad-address")
    tab.click("Skip")
    tab.sees("repeat 0 messages and skip 1 message")
    tab.fill(confirm="shipping")
    tab.click("Move the group")
    wait_until("the group goes on", lambda: shop.consumed("shipping-1", "parcel-8"))
    expect(tab.tile("Lag")).to_have_text("0")

    tab.open("/groups/audit/reset")
    tab.click("An hour ago")
    tab.sees("repeat 20 messages and skip 0")
    tab.fill(to="", queue="broker-a/0", offset="50")
    expect(tab.page.get_by_role("button", name="Move the group")).to_have_count(0)
    tab.click("Preview")
    tab.sees("repeat 0 messages and skip 30")
    tab.fill(confirm="audit")
    tab.click("Move the group")
    expect(tab.tile("Lag")).to_have_text("70")
    assert shop.ringmq("consume reviews --group audit --count 1") == "review 50\n"


def what_failed(tab: Tab, shop: Shop) -> None:
    for card, row in [("Pending timers", "reminder-7"), ("Undecided transactions", "refund-88")]:
        tab.open("/failures")
        tab.click("payments", tab.card(card))
        expect(tab.rows(row)).to_be_visible()
    tab.open("/failures")
    tab.click("ledger")
    tab.rows("bad-card-0").get_by_role("link").first.click()
    expect(tab.page.locator("#body")).to_contain_text("expired")
    tab.sees("ledger has given up on this message.")
    tab.page.go_back()
    tab.click("Export")
    tab.page.get_by_label("This page").check()
    exported = [json.loads(line) for line in tab.download("Export").splitlines()]
    assert sorted(it["keys"] for it in exported) == [[f"bad-card-{n}"] for n in range(DEAD_LETTERS)]

    shop.clients.ask("mend", "ledger-1")
    tab.click("Send again", tab.rows("bad-card-0"))
    tab.sees("This will send 1 dead letter")
    tab.click("Send again", tab.page.locator("form"))
    expect(tab.rows()).to_have_count(DEAD_LETTERS - 1)
    tab.page.get_by_label("All pages").check()
    tab.click("Send again")
    tab.sees(f"This will send {DEAD_LETTERS - 1} dead letters")
    tab.click("Send again", tab.page.locator("form"))
    tab.sees("It has no dead letters.")
    keys = [f"bad-card-{n}" for n in range(DEAD_LETTERS)]
    wait_until("each is consumed", lambda: all(shop.consumed("ledger-1", it) == 1 for it in keys))
