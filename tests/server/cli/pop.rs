//! The commands, for a group that consumes by POP.

use super::*;
use crate::support::pop::{Held, pop, set_mode, texts};

/// A server on which `G` has acknowledged `b`, holds `a` and `c`, and has yet to get `d`.
fn with_messages_in_flight() -> (Server, Vec<Held>) {
    let server = Launch::standalone().watched().start();
    let mut client = server.create_topic(1);
    client
        .call_all(["a", "b", "c", "d"].map(|it| send("T", 0, it).properties(&[("UNIQ_KEY", it)])));
    let held = client.take(pop("G", "T").most(3));
    client.ok(held[1].ack());
    (server, held)
}

#[test]
fn consume_acknowledges_what_it_has_printed_and_no_more() {
    let (server, _) = Server::with_topic("", 1);
    ok(&server, "produce T a b c");
    assert_eq!(ok(&server, "consume T --group G --pop --count 2"), "a\nb\n");
    assert_eq!(document(&server, "group describe G")["in_flight"], 0);
    assert_eq!(ok(&server, "consume T --group G --pop --count 1"), "c\n");
    feed(&server, "consume T --pop", "").expect(2, &["--group"]);
}

#[test]
fn describe_and_the_metrics_show_what_is_ready_in_flight_and_oldest() {
    let (server, _) = with_messages_in_flight();
    let group = document(&server, "group describe G");
    assert_eq!(["lag", "ready", "in_flight"].map(|name| group[name].clone()), [3, 1, 2]);
    let text = ok(&server, "group describe G");
    mentions(&text, &["ready for POP", "in flight", "oldest unacknowledged", " a, in T broker-a"]);

    let scrape = server.launch.http().scrape();
    let of_group = |name| scrape.one(name, "\"G\"");
    let names = ["rocketmq_consumer_ready_messages", "rocketmq_consumer_inflight_messages"];
    assert_eq!((names.map(of_group), of_group("rocketmq_consumer_lag_messages")), ([1., 2.], 3.));
    assert_eq!(scrape.one("ringmq_popped_messages_total", "acknowledged"), 1.0);
    eventually("the oldest has an age", || {
        server.launch.http().scrape().one("rocketmq_consumer_lag_latency_milliseconds", "\"G\"")
            > 0.
    });
}

#[test]
fn a_reset_counts_what_is_acknowledged_out_of_order_and_ends_the_deliveries() {
    let (server, held) = with_messages_in_flight();
    fails(&server, "group reset G --to latest", &["repeat 0 messages and skip 3"]);
    ok(&server, "group reset G --to earliest --yes");
    let mut client = server.broker();
    assert!(client.ok(held[0].ack()).fields.contains_key("stale"));
    assert_eq!(texts(&client.take(pop("G", "T"))), ["a", "b", "c", "d"]);
    ok(&server, "group reset G --to latest --yes");
    assert_eq!(document(&server, "group describe G")["lag"], 0);
}

#[test]
fn a_drain_waits_for_messages_in_flight() {
    let (server, mut held) = with_messages_in_flight();
    let mut client = server.broker();
    held.extend(client.take(pop("G", "T")));
    let drain = "cluster drain broker-a --quiet-period 200ms --json";
    let left: Value = serde_json::from_slice(&feed(&server, drain, "").expect(1, &[]).out).unwrap();
    assert_eq!(column(&left["left"], "count"), json!([3]));
    client.call_all(held.iter().map(Held::ack));
    ok(&server, drain);
}

#[test]
fn a_groups_modes_are_copied_with_its_settings() {
    let (a, mut client) = Server::with_topic("", 1);
    let b = Launch::broker(&[a.launch.name_server_address()]).set("--name", "broker-b").start();
    client.ok(put_topic("Gone", 1));
    ["T", "Gone"].into_iter().for_each(|topic| _ = client.ok(set_mode("G", topic, "POP", 2)));
    client.ok(delete_topic("Gone"));
    ok(&a, "cluster copy-config broker-a broker-b");
    let modes = |server: &Server| server.broker().ok(crate::support::Request::new(402)).json();
    assert_eq!(modes(&b), modes(&a));
}

#[test]
fn a_priority_holds_for_each_message_and_levels_that_no_pop_has_reached_are_ready() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(put_topic("P", 3).with("attributes", "+message.type=PRIORITY"));
    ok(&server, "produce P a b c");
    ok(&server, "produce P x y --property _SYS_MSG_PRIORITY_=2");
    assert_eq!(ok(&server, "consume P --group G --pop --count 1"), "x\n");
    let group = document(&server, "group describe G");
    assert_eq!(["lag", "ready", "in_flight"].map(|name| group[name].clone()), [4, 4, 0]);
}

#[test]
fn a_group_is_stuck_for_as_long_as_it_has_held_a_message_however_old_that_is() {
    let (server, mut client) = Server::with_topic("", 1);
    client.call_all([send("T", 0, "a"), heartbeat("c", "G")]);
    let status = || String::from_utf8(feed(&server, "status --max-lag 2s", "").out).unwrap();
    eventually("the message is old", || status().contains("behind"));
    let before = std::time::Instant::now();
    client.ok(pop("G", "T"));
    eventually("the group is stuck", || status().contains("has been on the message"));
    assert!(before.elapsed().as_secs() >= 2);
}
