"""What the console changes, as the command line then sees it."""

import json

from playwright.sync_api import expect

from .browser import Tab
from .questions import problem
from .shop import Shop


def delete(tab: Tab, shop: Shop, kind: str, name: str, loss: str) -> None:
    tab.click("Settings")
    tab.sees(loss)
    tab.fill(confirm="another")
    tab.click(f"Delete the {kind}")
    expect(tab.card("Delete").get_by_role("alert")).to_contain_text(f"type {name} to go ahead")
    assert name in shop.ringmq(f"{kind} list")
    tab.fill(confirm=name)
    tab.click(f"Delete the {kind}")
    expect(tab.page.get_by_role("status")).to_contain_text(f"Deleted {name}")
    assert name not in shop.ringmq(f"{kind} list")
    expect(tab.rows(name)).to_have_count(0)


def topics(tab: Tab, shop: Shop) -> None:
    tab.open("/topics/orders")
    expect(tab.rows("broker-b", tab.card("Route"))).to_contain_text(
        shop.nodes["broker-b", 1].address
    )
    expect(tab.rows(within=tab.card("Queues"))).to_have_count(4)
    tab.click("Producers")
    expect(tab.rows().first).to_contain_text("storefront-1")

    tab.open("/topics")
    tab.click("New topic")
    tab.fill(name="gift cards", queues="3")
    tab.click("Create the topic")
    expect(tab.page.locator("main").get_by_role("alert")).to_be_visible()
    tab.fill(name="gift-cards")
    tab.click("Create the topic")
    expect(tab.tile("Queues")).to_have_text("6")

    tab.click("Send")
    tab.fill(body="für dich\n礼物", tag="gift", keys="g-1", properties="region=eu")
    tab.click("Send", tab.page.locator("form"))
    expect(tab.page.locator("#body")).to_contain_text("礼物")
    sent = json.loads(shop.ringmq("consume gift-cards --no-wait --json"))
    assert (sent["body"], sent["tag"], sent["keys"]) == ("für dich\n礼物", "gift", ["g-1"]), sent
    assert sent["properties"]["region"] == "eu"

    tab.click("Settings")
    tab.fill(queues="4", access="read-only")
    tab.click("Save")
    expect(tab.tile("Queues")).to_have_text("8")
    assert shop.cli.run("produce", "gift-cards", "refused").returncode != 0
    delete(tab, shop, "topic", "gift-cards", "This will delete gift-cards, its 1 message")


def groups(tab: Tab, shop: Shop) -> None:
    tab.open("/groups")
    tab.click("New group")
    tab.fill(name="loyalty", retries="3")
    tab.click("Create the group")
    tab.sees("No member is connected.")
    tab.click("Settings")
    expect(tab.page.get_by_label("Retries")).to_have_value("3")
    tab.page.get_by_label("Its members may consume").uncheck()
    tab.click("Save")
    tab.sees("Updated loyalty.")
    expect(tab.page.get_by_label("Its members may consume")).not_to_be_checked()
    delete(tab, shop, "group", "loyalty", "This will delete loyalty with its offsets")


def outage_and_promotion(tab: Tab, shop: Shop) -> None:
    tab.open("/")
    shop.nodes["broker-a", 0].kill()
    tab.click("Promote a slave", problem(tab, "no_master", "broker-a"))
    tab.fill(confirm="broker-a")
    tab.click("Promote")
    promoted = shop.nodes["broker-a", 1].address
    expect(tab.page.get_by_role("status")).to_contain_text(f"{promoted} is the master of broker-a")
    expect(tab.rows(promoted)).to_contain_text("master")
    expect(problem(tab, "no_slave", "broker-a")).to_be_visible()

    tab.open("/topics/orders/messages")
    shop.nodes["broker-b", 0].kill()
    shop.nodes["broker-b", 1].kill()
    tab.sees("This is partial. No node of broker-b answers")
    expect(tab.rows()).to_have_count(50)
    for address in ["/", "/topics", "/groups", "/failures", "/topics/orders", "/groups/billing"]:
        tab.open(address)
        tab.sees("This is partial. No node of broker-b answers")
        expect(tab.rows().first).to_be_visible()
