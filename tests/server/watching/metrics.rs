//! The values of `/metrics`.

use super::site;
use crate::support::request::*;
use crate::support::{Launch, eventually, wall_clock};

const T: &str = r#"topic="T""#;

#[test]
fn traffic_and_lag_are_those_that_clients_have_made() {
    let server = Launch::standalone().watched().start();
    let (mut client, http) = (server.create_topic(2), server.launch.http());
    for queue in [0, 0, 1, 0, 1, 0] {
        client.ok(send("T", queue, "m"));
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
    client.ok(send("T", 0, "later").properties(&[("DELAY", "18")]));
    client.ok(heartbeat("c", "G"));
    client.ok(producer_heartbeat("c", "P"));
    let pulled = [0, 1].map(|queue| client.ok(pull("T", queue, 0)));
    let bytes: usize = pulled.iter().map(|reply| reply.body.len()).sum();
    client.ok(commit_offset("G", "T", 0, 2));
    let last = client.ok(pull("T", 0, 3)).body.len();

    let (before, page, after) = (wall_clock(), http.scrape(), wall_clock());
    for (name, labels, value) in [
        ("rocketmq_messages_in_total", T, 6),
        ("rocketmq_throughput_in_total", T, bytes),
        ("rocketmq_messages_out_total", T, 7),
        ("rocketmq_throughput_out_total", T, bytes + last),
        ("rocketmq_consumer_lag_messages", T, 4),
        ("rocketmq_consumer_ready_messages", T, 3),
        ("rocketmq_consumer_inflight_messages", T, 1),
        ("rocketmq_consumer_connections", r#"consumer_group="G""#, 1),
        ("rocketmq_producer_connections", r#"node_type="broker",node_id="broker-a""#, 1),
        ("rocketmq_timing_messages", "", 1),
        ("ringmq_stage_duration_seconds_count", r#"stage="send""#, 7),
        ("ringmq_namesrv_replicas", "master", 1),
    ] {
        assert_eq!(page.one(name, labels), value as f64, "{name}");
    }
    let oldest = pulled[1].records()[0].stored_at;
    let age = page.one("rocketmq_consumer_lag_latency", T) as u64;
    assert!((before - oldest..=after - oldest).contains(&age), "{age}");
    assert!(page.one("rocketmq_storage_size", "") > bytes as f64);
    assert_eq!(page.one("rocketmq_consumer_lag_latency_milliseconds", T) as u64, age);
    assert_eq!(page.one("rocketmq_storage_size_bytes", ""), page.one("rocketmq_storage_size", ""));
    assert!(page.all("ringmq_stage_duration_seconds_bucket", r#"stage="send""#).is_sorted());
    assert_eq!(page.all("ringmq_metrics_left_out", ""), [0.0; 6]);

    client.ok(commit_offset("G", "T", 0, 4));
    client.ok(commit_offset("G", "T", 1, 2));
    let page = http.scrape();
    assert_eq!(page.one("rocketmq_consumer_lag_messages", T), 0.0);
    assert_eq!(page.one("rocketmq_consumer_lag_latency", T), 0.0);
}

#[test]
fn a_slave_that_is_gone_shows_with_its_lag() {
    let (_name_server, [master, slave]) = site();
    let (master, slave) = (master.start(), slave.start());
    let (mut client, http) = (master.create_topic(1), master.launch.http());
    let replica = |name| http.scrape().all(&format!("ringmq_replica_{name}"), r#"replica="1""#);
    eventually("it is level", || replica("connected") == [1.0] && replica("lag_bytes") == [0.0]);
    assert_eq!(slave.launch.http().scrape().one("ringmq_following", ""), 1.0);

    let slave = slave.kill();
    client.ok(send("T", 0, vec![0; 50_000]));
    eventually("it is gone", || replica("connected") == [0.0]);
    assert!(replica("lag_bytes")[0] > 50_000.0 && replica("lag_seconds")[0] > 0.0);
    let master = master.terminate().start();
    assert_eq!(replica("connected"), [0.0]);

    let slave = slave.start();
    eventually("it is back", || replica("connected") == [1.0] && replica("lag_seconds") == [0.0]);
    master.kill();
    eventually("it is alone", || slave.launch.http().scrape().one("ringmq_following", "") == 0.0);
}

#[test]
fn series_are_bounded_and_what_is_left_out_is_counted() {
    let server = Launch::standalone().with("--flush async").watched().start();
    let mut client = server.create_topic(1);
    let topics = || (0..2050).map(|number| format!("t{number}"));
    client.call_all(topics().map(|topic| put_topic(&topic, 1)));
    client.call_all(topics().map(|topic| commit_offset("G", &topic, 0, 0)));
    let page = server.launch.http().scrape();
    assert_eq!(page.all("rocketmq_messages_in_total", "").len(), 2000);
    assert_eq!(page.all("rocketmq_consumer_lag_messages", "").len(), 2000);
    assert_eq!(page.one("rocketmq_messages_in_total", T), 0.0);
    let left_out = |what| page.one("ringmq_metrics_left_out", what);
    assert_eq!(left_out("topics"), page.one("rocketmq_topic_number", "") - 2000.0);
    assert_eq!(left_out("subscriptions"), 50.0);
}

#[test]
fn refusals_unconfirmed_sends_and_dead_letters_are_counted_from_zero() {
    let server = Launch::standalone().with("--replication sync").watched().start();
    let mut client = server.create_topic(1);
    client.ok(commit_offset("G", "T", 0, 0));
    let counts = || {
        let (page, refused) = (server.launch.http().scrape(), "ringmq_refused_requests_total");
        [
            page.one(refused, r#"request="send",code="29""#),
            page.one(refused, r#"request="other",code="17""#),
            page.one("ringmq_unconfirmed_sends_total", ""),
            page.one("rocketmq_send_to_dlq_messages_total", r#"consumer_group="G""#),
            page.one("ringmq_going_alone", ""),
        ]
    };
    assert_eq!(counts(), [0.0; 5]);
    client.call(send("T", 9, "x")).expect(29);
    client.call(pull("missing", 0, 0)).expect(17);
    client.call(crate::support::Request::new(202).with("topic", "missing")).expect(17);
    let sent = client.call(send("T", 0, "x"));
    client.ok(crate::support::Request::new(30_020));
    let back = crate::support::Request::new(36).with("group", "G").with("delayLevel", -1);
    client.ok(back.with("offset", sent.log_offsets()[0]));
    eventually("all are counted", || counts() == [1.0, 2.0, 1.0, 1.0, 1.0]);
}
