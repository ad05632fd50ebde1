//! What the pages compute: their order, their paging and their figures.

use serde_json::json;

use super::*;
use crate::support::pop::pop;
use crate::support::{bury, logged, ringmq};

/// The bodies on this page, and on all that the link with these words leads on to.
fn follow(browser: &Browser, first: &str, words: &str) -> Vec<String> {
    let (mut bodies, mut next) = (Vec::new(), Some(first.to_owned()));
    while let Some(address) = next {
        let page = browser.get(&address).expect(200, &[]);
        bodies.extend(page.previews());
        next = page.link(words);
    }
    bodies
}

#[test]
fn paging_has_each_message_once_and_in_order_in_both_directions() {
    let ((_server, mut client, browser), mut random) =
        (standalone(5), fastrand::Rng::with_seed(19));
    let tags = Vec::from_iter((0..700).map(|_| if random.u8(..9) == 0 { "rare" } else { "usual" }));
    for (number, tag) in tags.iter().enumerate() {
        // One queue stays empty, and the others differ in length.
        let queue = random.u32(..4).min(random.u32(..4));
        client.ok(send("T", queue, number.to_string()).tagged(tag));
    }
    let filters =
        [("", ""), ("tags=rare", "rare"), ("where=TAGS%3D'rare'", "rare"), ("tags=x", "x")];
    for (filter, wanted) in filters {
        let matching = (0..tags.len()).filter(|at| tags[*at].contains(wanted));
        let mut expected = Vec::from_iter(matching.map(|it| it.to_string()));
        let address = format!("/topics/T/messages?{filter}");
        assert_eq!(follow(&browser, &format!("{address}&since=earliest"), "Newer"), expected);
        expected.reverse();
        assert_eq!(follow(&browser, &address, "Older"), expected);
    }
}

#[test]
fn dead_letters_timers_and_a_key_are_paged_to_their_end() {
    let (_server, mut client, browser) = standalone(1);
    let mut bodies = Vec::from_iter((0..130).map(|it| it.to_string()));
    for body in &bodies {
        bury(&mut client, body, "k");
        client.ok(send("T", 0, &**body).properties(&[("DELAY", "18")]));
    }
    assert_eq!(follow(&browser, "/groups/G/dead-letters", "Newer"), bodies);
    let labels = between(&browser.get("/groups/G/dead-letters").body, "aria-label=\"Tick ", "\"");
    assert_eq!(labels, bodies[..50]);
    assert_eq!(follow(&browser, "/topics/T/timers", "Later"), bodies);
    assert_eq!(browser.get("/groups/G/dead-letters.jsonl?all=on").body.lines().count(), 130);
    bodies.reverse();
    assert_eq!(follow(&browser, "/topics/T/messages?find=k", "Older"), bodies);
}

#[test]
fn lists_longer_than_a_reply_are_searched_sorted_and_paged() {
    const COUNT: u32 = 4200;
    let (server, mut client, browser) = standalone(1);
    client.call_all((0..COUNT).map(|it| put_topic(&format!("t{it:04}"), 1)));
    client.call_all((0..COUNT).map(|it| put_group(json!({ "groupName": format!("g{it:04}") }))));
    client.call_all((0..7).map(|_| send("t4150", 0, "m")));
    client.ok(commit_offset("g4199", "t4150", 0, 2));
    browser.sees("/topics?sort=-messages", &["4,201 topics", "Accesst4150 1 7 ", "1–50 of 4,201"]);
    browser.sees("/groups?sort=-lag", &["4,200 groups", "Dead lettersg4199 t4150 0 5 "]);
    browser.get("/topics?q=T41&page=2").expect(200, &["100 topics", "Accesst4150 ", "51–100"]);
    browser.get("/topics?q=none").expect(200, &["No topic has"]);
    let listed = ringmq(&format!("group list --json -n {}", server.launch.name_server_address()));
    assert_eq!(listed.expect(0).json()[4199]["lag"], 5);
}

#[test]
fn an_interval_has_just_its_own_sends_on_the_page_and_in_the_hlog() {
    let (_server, mut client, browser) = standalone(1);
    client.call_all((0..30).map(|_| send("T", 0, "before the console looked")));
    browser.sees("/latency", &["Turn"]);
    client.call_all((0..70).map(|_| send("T", 0, "m")));
    browser.sees("/latency?window=5m", &["Send 70 ", "Its longest stage is"]);
    browser.get("/latency?from=start").expect(200, &["Send 100 "]);
    let log = browser.get("/latency.hlog?window=5m").expect(200, &[]).body;
    assert_eq!(["send", "write"].map(|tag| logged(log.as_bytes(), Some(tag))), [70, 70]);
    browser.get("/latency.hlog?from=2h&to=1h").expect(404, &["no histograms of that time"]);
}

#[test]
fn many_tabs_share_their_questions() {
    let (server, mut client) = Server::with_topic("--console 127.0.0.1:0", 1);
    let browser = Browser::of(&server.process);
    client.ok(send("T", 0, "first"));
    let refresh = || browser.ask("GET /topics/T/messages", "X-Refresh: 1\r\n", "").previews();
    browser.sees("/topics/T/messages", &["first"]);
    // However slow the host, some refresh follows the one before it within two seconds.
    let is_shared = (0..20).any(|_| {
        let before = refresh();
        client.ok(send("T", 0, "more"));
        !before.is_empty() && refresh() == before
    });
    assert!(is_shared);
    let all = browser.get("/topics/T/messages").previews();
    eventually("a refresh has all", || refresh() == all);
}

#[test]
fn a_group_that_pops_shows_what_is_ready_in_flight_and_oldest() {
    let (_server, mut client, browser) = standalone(1);
    client.call_all((0..9).map(|it| send("T", 0, format!("number {it}"))));
    let held = client.take(pop("G", "T").most(4));
    client.call_all([held[0].ack(), held[2].ack()]);
    browser.sees("/groups/G", &["Ready5for", "In flight2handed", "Oldest unacknowledged"]);
    let oldest = browser.get("/groups/G").link("read it").unwrap();
    browser.get(&oldest).expect(200, &["number 1"]);
}
