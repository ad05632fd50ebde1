//! The name server's key-value table, its settings, and changes to routes by hand.

use std::fs;

use serde_json::json;

use crate::support::request::*;
use crate::support::{Client, Launch, MIB, Request, Server};

fn entry(code: i32, key: &str) -> Request {
    Request::new(code).with("namespace", "ORDER_TOPIC_CONFIG").with("key", key)
}

#[test]
fn the_table_is_bounded_and_survives_a_kill_in_mid_write() {
    let (server, _) = Server::with_topic("", 2);
    let mut client = server.name_server();
    client.refused(entry(219, "T"), 22, "namespace");
    client.ok(entry(100, "T").with("value", "broker-a:2"));
    client.ok(entry(100, "gone").with("value", "soon"));
    client.ok(entry(102, "gone"));
    client.refused(entry(100, "large").with("value", "x".repeat(MIB)), 1, "limit");
    assert_eq!(client.ok(route("T")).json().get("orderTopicConf"), None);
    client.refused(Request::new(318).body("kvConfigPath=elsewhere"), 16, "kvConfigPath");
    client.ok(Request::new(318).body("orderMessageEnable=true\n"));

    let launch = server.kill();
    fs::write(launch.dir().join("namesrv/values.tmp"), "{ half".repeat(100)).unwrap();
    let server = launch.start();
    let mut client = server.name_server();
    assert_eq!(client.ok(entry(101, "T")).fields["value"], "broker-a:2");
    client.refused(entry(101, "gone"), 22, "key");
    assert_eq!(client.ok(route("T")).json()["orderTopicConf"], "broker-a:2");
    assert!(client.ok(Request::new(319)).text().contains("orderMessageEnable=true\n"));
    client.ok(entry(100, "U").with("value", "b:1"));

    let server = server.kill().start();
    let table = json!({ "table": { "T": "broker-a:2", "U": "b:1" } });
    assert_eq!(server.name_server().ok(entry(219, "T")).json(), table);
}

#[test]
fn a_damaged_table_stops_the_start() {
    let launch = Launch::name_server();
    fs::create_dir(launch.dir().join("namesrv")).unwrap();
    fs::write(launch.dir().join("namesrv/values.json"), "{").unwrap();
    assert!(launch.spawn().into_failure().contains("values.json"));
}

#[test]
fn routes_can_be_changed_by_hand() {
    let (server, mut broker) = Server::with_topic("", 2);
    broker.ok(put_topic("unit", 1).with("topicSysFlag", 1));
    broker.ok(put_topic("subscribed", 1).with("topicSysFlag", 2));
    broker.ok(put_topic("both", 1).with("topicSysFlag", 3));
    let mut client = server.name_server();
    let lists =
        [311, 312, 313].map(|code| client.ok(Request::new(code)).list("topicList").join(" "));
    assert_eq!(lists, ["both unit", "both subscribed", "subscribed"]);

    let named = |code| Request::new(code).with("brokerName", "broker-a").with("clusterName", "C");
    let perm =
        |client: &mut Client, topic| client.ok(route(topic)).json()["queueDatas"][0]["perm"].take();
    let topics = client.ok(Request::new(206)).list("topicList").len() as u64;
    assert_eq!(client.ok(named(205)).number("wipeTopicCount"), topics);
    broker.ok(put_topic("later", 1));
    assert_eq!(perm(&mut client, "T"), 4);
    assert_eq!(client.ok(named(327)).number("addTopicCount"), topics + 1);
    assert_eq!(perm(&mut client, "T"), 6);
    let addresses = format!(r#"{{0:"{}"}}"#, server.launch.broker_address());
    assert!(client.ok(named(901)).text().contains(&addresses));

    let register = |broker| {
        let route =
            json!({ "queueDatas": [{ "brokerName": broker, "perm": 2, "readQueueNums": 1 }] });
        Request::new(217).with("topic", "by-hand").body(route.to_string())
    };
    client.refused(register("absent"), 1, "absent");
    client.ok(register("broker-a"));
    assert_eq!(perm(&mut client, "by-hand"), 2);
}
