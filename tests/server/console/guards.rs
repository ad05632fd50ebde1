//! What keeps other sites, strangers and mistakes from reading and changing things.

use super::*;
use crate::support::bury;

const CHANGES: [&str; 10] = [
    "/new-topic",
    "/topics/T/settings",
    "/topics/T/delete",
    "/topics/T/send",
    "/new-group",
    "/groups/G/settings",
    "/groups/G/delete",
    "/groups/G/reset",
    "/groups/G/dispose",
    "/promote",
];
const MARKUP: &str = "<script>alert(\"&\")</script>";

#[test]
fn another_site_can_neither_read_nor_change() {
    let (server, _) = Server::with_topic("", 1);
    let (_process, browser) = console(server.launch.name_server_address(), "--host mq.example");
    let page = browser.sees("/topics", &["1 topic"]);
    assert_mentions(page.header("content-security-policy"), &["default-src 'none'"]);
    browser.ask("GET /topics", "Host: mq.example:80\r\n", "").expect(200, &["1 topic"]);
    browser.ask("GET /topics", "Host: rebound.example\r\n", "").expect(403, &["--host"]);
    for origin in ["", "Origin: http://other.example\r\n", "Origin: null\r\n"] {
        browser.ask("POST /topics/T/delete", origin, "confirm=T").expect(403, &["Origin"]);
    }
    browser.get("/topics/T/delete?confirm=T").expect(405, &[]);
    server.name_server().ok(route("T"));
}

#[test]
fn a_read_only_console_offers_no_change_and_makes_none() {
    let (server, mut client) = Server::with_topic("", 1);
    bury(&mut client, "dead", "k");
    let (_process, browser) = console(server.launch.name_server_address(), "--read-only");
    browser.sees("/groups", &["1 group"]);
    for address in CHANGES {
        browser.post(address, "confirm=T&name=U&body=b").expect(403, &["--read-only"]);
    }
    for address in ["/topics", "/topics/T", "/groups", "/groups/G", "/groups/G/dead-letters"] {
        let page = browser.sees(address, &["Read-only"]).expect(200, &[]);
        let offers = |it: &&str| page.body.contains(&format!("href=\"{it}"));
        assert_eq!(CHANGES.into_iter().find(offers), None);
        assert!(!page.text().contains("Send again"));
    }
}

#[test]
fn what_destroys_something_needs_its_name() {
    let (_server, mut client, browser) = standalone(2);
    bury(&mut client, "dead", "k");
    client.ok(send("T", 1, "kept"));
    client.ok(commit_offset("G", "T", 0, 0));
    for (address, form) in [
        ("/topics/T/delete", ""),
        ("/topics/T/settings", "queues=1"),
        ("/groups/G/delete", ""),
        ("/groups/G/reset", "to=latest"),
        ("/groups/G/dispose", "how=discard&all=on"),
        ("/promote", "broker=broker-a"),
    ] {
        browser.post(address, &format!("{form}&confirm=t")).expect(400, &["to go ahead"]);
    }
    assert_eq!(client.read_queue("T", 1).len(), 1);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 0);
    let discard = "how=discard&all=on&confirm=G";
    browser.change("/groups/G/dispose", discard).expect(200, &["Discarded 1 dead letter of G."]);
}

#[test]
fn what_clients_choose_stays_text() {
    let (_server, mut client, browser) = standalone(1);
    let properties = [("TAGS", MARKUP), ("KEYS", MARKUP), ("UNIQ_KEY", MARKUP), (MARKUP, MARKUP)];
    client.ok(send("T", 0, MARKUP).properties(&properties));
    client.ok(send("T", 0, MARKUP).properties(&[&properties[..], &[("DELAY", "18")]].concat()));
    bury(&mut client, MARKUP, MARKUP);
    client.ok(heartbeat_as(MARKUP, "G", "CLUSTERING", subscription("T", MARKUP)));
    let typed = "%3Cscript%3Ealert(%22%26%22)%3C/script%3E";
    for address in [
        "/topics/T/messages",
        "/topics/T/message?queue=broker-a/0&offset=0",
        "/topics/T/timers",
        "/groups/G",
        "/groups/G/dead-letters",
        &format!("/topics?q={typed}"),
        &format!("/topics/T/messages?find={typed}"),
        &format!("/topics/T/messages?since={typed}"),
        &format!("/latency?stage={typed}"),
    ] {
        let page = browser.sees(address, &["&lt;script&gt;alert("]);
        assert!(!page.body.contains("<script>"), "{address}");
    }
    let body = browser.get("/topics/T/body?queue=broker-a/0&offset=0");
    assert_eq!((&*body.body, body.header("content-type")), (MARKUP, "application/octet-stream"));
    let export = browser.get("/groups/G/dead-letters.jsonl?all=on");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&export.body).unwrap()["body"], MARKUP);
}

#[test]
fn an_open_cluster_is_shown_beyond_loopback_only_with_a_flag() {
    let beyond = Launch::standalone().set("--console", "0.0.0.0:0");
    assert_mentions(&beyond.spawn().into_failure(), &["beyond loopback", "--access"]);
    let server = Launch::standalone().start();
    let process = spawn_console(server.launch.name_server_address(), "--listen 0.0.0.0:0");
    assert_mentions(&process.into_failure(), &["no access rules", "--allow-anonymous"]);
}

#[test]
fn odd_fields_get_a_cause_and_never_end_the_console() {
    let (_server, mut client, browser) = standalone(1);
    bury(&mut client, "dead", "k");
    client.ok(commit_offset("G", "T", 0, 0));
    browser.sees("/latency", &["By stage"]);
    let pages = [
        ("/latency?", "from to other_from other_to end window stage thread node"),
        ("/latency.hlog?", "from end window"),
        ("/topics?", "q page sort"),
        ("/topics/T/messages?", "since before after where tags find queue"),
        ("/topics/T/messages?find=k&", "until"),
        ("/topics/T/messages?queue=broker-a/0&", "offset"),
        ("/topics/T/message?queue=broker-a/0&", "offset"),
        ("/topics/T/timers?", "due at"),
        ("/groups/G/dead-letters?", "since skip"),
        ("/groups/G/dispose?how=resend&", "letter"),
        ("/groups/G/reset?queue=broker-a/0&", "to offset topic"),
        ("/promote?broker=broker-a&", "id"),
    ];
    let (most, far) = (i64::MAX, "9999-12-31T23:59:59Z");
    let values = format!(
        "0 -1 {most} {0} {most}.{most}.a {most}s 500y 0s {0}s+1000000000ns start {far} %00 %C3%A9%FF \
         broker-a/{1}",
        u64::MAX,
        u32::MAX
    );
    for (page, fields) in pages {
        for field in fields.split(' ') {
            for value in values.split(' ') {
                let answer = browser.get(&format!("{page}{field}={value}"));
                assert!(answer.status < 503, "{page}{field}={value}: {}", answer.text());
            }
        }
    }
    let keys = format!("body=b&keys={}", "k+".repeat(20_000));
    browser.post("/topics/T/send", &keys).expect(400, &["32 KiB"]);
    client.ok(send(
        "T",
        0,
        format!("{}{}0{}", "[".repeat(100), "0,".repeat(9999), "]".repeat(100)),
    ));
    assert!(browser.get("/topics/T/message?queue=broker-a/0&offset=1").body.len() < 300_000);
    browser.get("/topics/a%20b").expect(400, &["topic"]);
    browser.get("/topics/U").expect(404, &["U"]);
    browser.get("/groups/H").expect(404, &["H"]);
    browser.post("/topics/T/send", &format!("body={}", "x".repeat(1 << 20))).expect(413, &["MiB"]);
}
