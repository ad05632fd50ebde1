"""What holds for every page: the keyboard, the themes, the sign-in, and the guards."""

import re
import sys

from playwright.sync_api import expect

from ..launcher import Console, Process, Server
from .browser import Tab
from .shop import MARKUP, Shop

BACKGROUND = "getComputedStyle(document.body).backgroundColor"
READ = "url => fetch(url).then(() => 'read', () => 'refused')"
RULES = """
[accounts.ops]
secret = "a long random text"
admin = true
"""


def keyboard_and_theme(tab: Tab, shop: Shop) -> None:
    tab.open("/topics")
    keys = tab.page.keyboard
    keys.press("/")
    keys.type("SHIP")
    expect(tab.rows()).to_have_count(1)
    for _ in range(30):
        keys.press("Tab")
        if tab.page.evaluate("document.activeElement.textContent") == "shipments":
            break
    keys.press("Enter")
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("shipments")

    light = tab.page.evaluate(BACKGROUND)
    tab.page.get_by_role("button", name="Light or dark").press("Enter")
    tab.page.reload()
    assert tab.page.evaluate(BACKGROUND) != light

    # A refresh leaves the focus, and what is being typed.
    tab.open("/topics/orders/messages")
    tab.fill(tags="pa")
    expect(tab.rows().first).not_to_have_text(tab.rows().first.text_content() or "")
    keys.type("id")
    expect(tab.page.get_by_label("Tags")).to_have_value("paid")
    tab.rows().first.get_by_role("link").focus()
    expect(tab.page.locator("#pause")).to_have_text("Held for this row")
    tab.page.locator("#pause").press("Enter")
    tab.page.reload()
    expect(tab.page.locator("#pause")).to_have_text("Paused")


def markup_stays_text(tab: Tab, shop: Shop) -> None:
    for address in ["/topics/photos/messages", "/topics/photos/message?queue=broker-a/0&offset=1"]:
        tab.open(address)
        tab.sees(MARKUP)
        expect(tab.page.locator("main img")).to_have_count(0)


def another_site_gets_nothing(tab: Tab, shop: Shop) -> None:
    """Another port is another origin."""
    (site := shop.directory / "site").mkdir()
    form = f"<form method=post action={shop.console.url}/topics/photos/delete>"
    (site / "index.html").write_text(f"{form}<button name=confirm value=photos>Win</button></form>")
    command = [sys.executable, "-um", "http.server", "0", "--bind=127.0.0.1", f"--directory={site}"]
    with Process(shop.directory / "site.log", command, ") ...") as server:
        tab.open(f"http://127.0.0.1:{server.word_after(' port ')}/")
        assert tab.page.evaluate(READ, f"{shop.console.url}/topics") == "refused"
        tab.page.get_by_text("Win").click()
        tab.sees("Only the console's own pages may ask this")
    assert "photos" in shop.ringmq("topic list")
    tab.errors[:] = [it for it in tab.errors if "CORS policy" not in it]


def signing_in(tab: Tab, shop: Shop) -> None:
    (rules := shop.directory / "access.toml").write_text(RULES)
    rules.chmod(0o600)
    binary, flags = shop.cli.binary, ["--access", str(rules), "--shards=1", "--segment-size=8MiB"]
    with (
        Server(binary, "standalone", shop.directory / "guarded", flags) as server,
        Console(binary, shop.directory / "door.log", server.ports.namesrv) as console,
    ):
        tab.open(f"{console.url}/groups")
        tab.fill(key="ops", secret="wrong")
        tab.page.keyboard.press("Enter")
        expect(tab.page.get_by_role("alert")).to_contain_text("the secret is wrong")
        tab.fill(key="ops", secret="a long random text")
        tab.page.keyboard.press("Enter")
        tab.sees("There are no groups yet.")
        tab.open(f"{console.url}/accounts")
        tab.click("New account")
        tab.fill(name="shop", secret="another random text", limit="9/s")
        tab.click("Add the account")
        tab.fill(on="topic", pattern="orders", rights="publish")
        tab.click("Set the rights")
        tab.sees("Changed shop")
        tab.open(f"{console.url}/accounts")
        expect(tab.rows("shop")).to_contain_text("topic orders: publish")
        tab.page.get_by_role("button", name="Sign out").click()
        expect(tab.page).to_have_url(re.compile("/sign-in"))
        tab.open(f"{console.url}/groups")
        expect(tab.page.get_by_role("heading", name="Sign in")).to_be_visible()


def the_console_goes_and_returns(tab: Tab, shop: Shop) -> None:
    tab.open("/")
    shop.console.stop()
    expect(tab.page.locator("#offline")).to_be_visible()
    shop.console.start()
    expect(tab.page.locator("#offline")).to_be_hidden()
