//! Signing in, and what each account may then do.

use rustix::process::Signal;
use tempfile::NamedTempFile;

use super::*;

const RULES: &str = r#"
[accounts.root]
secret = "root-secret"
admin = true

[accounts.shop]
secret = "shop-secret"
topics.T = ["publish", "subscribe"]
groups.G = ["subscribe"]
"#;

/// A standalone server under the rules. `T` and `Private` each have a message, and `G` an offset.
fn guarded() -> (NamedTempFile, Server, Browser) {
    let rules = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&rules, RULES).unwrap();
    let launch = Launch::standalone().watched().with("--console 127.0.0.1:0");
    let server = launch.set("--access", rules.path().display()).start();
    let mut root = server.broker().signing("root", "root-secret");
    for topic in ["T", "Private"] {
        root.ok(put_topic(topic, 1));
        root.ok(send(topic, 0, format!("in {topic}")));
    }
    root.ok(commit_offset("G", "T", 0, 0));
    let browser = Browser::of(&server.process);
    (rules, server, browser)
}

fn signed_in(browser: &Browser, key: &str) -> Browser {
    let answer = browser.post("/sign-in", &format!("key={key}&secret={key}-secret"));
    let cookie = answer.header("set-cookie");
    assert_mentions(cookie, &["HttpOnly", "SameSite"]);
    Browser { cookie: cookie.split(';').next().unwrap().into(), ..browser.clone() }
}

fn must_sign_in(browser: &Browser) -> bool {
    let answer = browser.get("/topics/T/messages");
    answer.status == 303 && answer.header("location").starts_with("/sign-in?next=%2Ftopics")
}

#[test]
fn a_stranger_sees_nothing_until_a_key_is_right() {
    let (_rules, server, own) = guarded();
    let (_process, apart) = console(server.launch.name_server_address(), "");
    for stranger in [own, apart] {
        assert!(must_sign_in(&stranger));
        for address in ["/", "/latency.hlog", "/topics/T/body?queue=broker-a/0&offset=0"] {
            assert_eq!(stranger.get(address).expect(303, &[]).body, "");
        }
        stranger.post("/topics/T/delete", "confirm=T").expect(303, &[]);
        stranger.post("/sign-in", "key=root&secret=guess").expect(403, &["secret is wrong"]);
        let away = stranger.post("/sign-in", "key=shop&secret=shop-secret&next=//other.example");
        assert_eq!(away.header("location"), "/");

        let root = signed_in(&stranger, "root");
        root.sees("/topics", &["2 topics"]);
        root.sees("/latency", &["By stage"]);
        root.post("/sign-out", "").expect(303, &[]);
        assert!(must_sign_in(&root));
    }
    // Only the two guesses count, at the name server. The consoles' own probes do not.
    assert_eq!(server.launch.http().scrape().one("ringmq_denied_requests_total", ""), 2.0);
}

#[test]
fn an_account_has_its_rights_and_no_more_even_beside_an_administrator() {
    let (_rules, server, stranger) = guarded();
    let (root, shop) = (signed_in(&stranger, "root"), signed_in(&stranger, "shop"));
    let refresh = |who: &Browser| who.ask("GET /topics/Private/messages", "X-Refresh: 1\r\n", "");
    root.sees("/topics", &["Private"]);
    refresh(&root).expect(200, &["in Private"]);
    assert!(!refresh(&shop).text().contains("in Private"));

    shop.sees("/topics/T/messages", &["in T"]);
    shop.get("/topics/T").expect(200, &["broker-a/0"]);
    shop.get("/groups/G").expect(200, &["broker-a/0"]);
    shop.change("/topics/T/send", "body=hello").expect(200, &["Sent the message", "hello"]);
    assert!(!shop.get("/topics").expect(200, &["Only an administrator"]).body.contains("Private"));
    for address in ["/latency", "/failures", "/topics/Private/body?queue=broker-a/0&offset=0"] {
        shop.get(address).expect(403, &[]);
    }
    for (address, form) in [
        ("/topics/Private/send", "body=hello"),
        ("/topics/T/delete", "confirm=T"),
        ("/new-topic", "name=U"),
        ("/groups/G/reset", "to=latest&confirm=G"),
        ("/promote", "broker=broker-a&confirm=broker-a"),
    ] {
        shop.post(address, form).expect(403, &[]);
    }
    server.process.await_line(&["shop at the console: Sent the message"]);
}

#[test]
fn a_changed_secret_ends_its_sign_ins() {
    let (rules, server, stranger) = guarded();
    let (root, shop) = (signed_in(&stranger, "root"), signed_in(&stranger, "shop"));
    root.sees("/topics", &["Private"]);
    std::fs::write(&rules, RULES.replace("root-secret", "another")).unwrap();
    server.process.signal(Signal::HUP);
    eventually("the administrator must sign in again", || must_sign_in(&root));
    shop.sees("/topics/T/messages", &["in T"]);
}

#[test]
fn an_administrator_edits_accounts_retentions_and_limits_and_no_page_or_line_has_a_secret() {
    let (_rules, server, browser) = guarded();
    let (root, account) = (signed_in(&browser, "root"), "/account?name=a%2F%3Cb%3E");
    let change = |action: &str, form: &str| root.change(&format!("{account}&do={action}"), form);
    root.change("/new-account", "name=a%2F%3Cb%3E&secret=first-secret&limit=9%2Fs");
    change("grant", "on=topic&pattern=T&rights=publish");
    change("rotate", "secret=second-secret&overlap=1h");
    for secret in ["first-secret", "second-secret"] {
        server.broker().signing("a/<b>", secret).ok(send("T", 0, "x"));
    }
    let pages = [
        root.sees(
            "/accounts",
            &["topic T: publish", "9/s", "in the rules file", "Old secret until"],
        ),
        root.sees(account, &["It is 9/s"]),
    ];
    for text in pages.map(|it| it.body).into_iter().chain([server.process.log()]) {
        assert!(!text.contains("-secret"), "{text}");
    }
    assert!(!root.get("/accounts").body.contains("a/<b>"));
    signed_in(&browser, "shop").get("/accounts").expect(403, &["admin"]);
    root.post(&format!("{account}&do=remove"), "confirm=a").expect(400, &[]);
    change("update", "disabled=on");
    server.broker().signing("a/<b>", "second-secret").refused(send("T", 0, "x"), 16, "unknown");
    change("remove", "confirm=a%2F%3Cb%3E");
    root.get(account).expect(400, &["There is no account"]);

    root.post("/topics/T/settings", "retention=forever").expect(400, &["--archive"]);
    root.change("/topics/T/settings", "retention=2h&limit=50MiB%2Fs");
    root.sees("/topics/T", &["2h", "50MiB/s"]);
    root.post("/topics/T/settings", "retention=1ms").expect(400, &["drop what is older"]);
    root.change("/groups/G/settings", "retries=3&consume=on&limit=777%2Fs");
    root.sees("/groups/G", &["777/s"]);
}
