//! Reading topics, groups and the configuration back, and deleting groups.

use serde_json::json;

use super::about;
use crate::support::request::*;
use crate::support::{Request, Server};

#[test]
fn settings_read_back_as_they_were_written() {
    let (server, mut client) = Server::with_topic("", 3);
    client.ok(put_topic("T", 3).with("order", true).with("attributes", "+message.type=FIFO"));
    let group = json!({
        "attributes": {}, "brokerId": 2, "consumeBroadcastEnable": false, "consumeEnable": true,
        "consumeFromMinEnable": false, "consumeMessageOrderly": true, "consumeTimeoutMinute": 7,
        "groupName": "G", "groupRetryPolicy": { "type": "EXPONENTIAL" }, "groupSysFlag": 1,
        "notifyConsumerIdsChangedEnable": false, "retryMaxTimes": 5, "retryQueueNums": 2,
        "whichBrokerWhenConsumeSlowly": 3,
    });
    client.ok(put_group(group.clone()));
    client.refused(put_group(json!({ "groupName": "G", "attributes": { "+a": "b" } })), 1, "+a");

    let server = server.kill().start();
    let mut client = server.broker();
    let topic = json!({
        "attributes": { "message.type": "FIFO" }, "order": true, "perm": 6, "readQueueNums": 3,
        "topicFilterType": "SINGLE_TAG", "topicName": "T", "topicSysFlag": 0, "writeQueueNums": 3,
    });
    assert_eq!(client.ok(about(351, "T", "G")).json(), topic);
    assert_eq!(client.ok(Request::new(21)).json()["topicConfigTable"]["T"], topic);
    assert_eq!(client.ok(about(352, "T", "G")).json(), group);
    assert_eq!(client.ok(Request::new(201)).json()["subscriptionGroupTable"]["G"], group);
    for (name, listed) in [("G", json!({ "G": group })), ("absent", json!({}))] {
        let reply = client.ok(Request::new(201).with("onlyGroup", name));
        assert_eq!(reply.json()["subscriptionGroupTable"], listed);
    }
    client.refused(about(351, "absent", "G"), 17, "absent");
    let system = client.ok(Request::new(305)).list("topicList");
    assert!(system.contains(&"TBW102".into()) && !system.contains(&"T".into()));
}

#[test]
fn a_deleted_group_keeps_its_offsets_unless_they_are_to_go() {
    let (mut server, mut client) = Server::with_topic("", 1);
    client.call_all((0..3).map(|_| send("T", 0, "m")));
    for group in ["kept", "new", "old", "later"] {
        client.ok(commit_offset(group, "T", 0, 2));
    }
    let delete = |group| Request::new(207).with("groupName", group);
    client.ok(delete("kept"));
    client.ok(delete("new").with("cleanOffset", true));
    client.ok(delete("old").with("removeOffset", true));
    client.ok(delete("later"));
    client.ok(delete("later").with("cleanOffset", true));
    client.refused(delete("TOOLS_CONSUMER"), 29, "system");

    server = server.terminate().start();
    let mut client = server.broker();
    let groups = client.ok(Request::new(201)).json()["subscriptionGroupTable"].take();
    assert_eq!(Vec::from_iter(groups.as_object().unwrap().keys()), ["TOOLS_CONSUMER"]);
    assert_eq!(client.offset(query_offset("kept", "T", 0)), 2);
    for (group, code) in [("kept", 0), ("new", 22), ("old", 22), ("later", 22)] {
        client.ok(put_group(json!({ "groupName": group })));
        client.call(query_offset(group, "T", 0).with("setZeroIfNotFound", false)).expect(code);
    }
    assert_eq!(client.offset(query_offset("kept", "T", 0)), 2);
}

#[test]
fn only_the_permission_can_be_set_remotely_and_it_lasts() {
    let (server, mut client) = Server::with_topic("--delay-levels 1500ms,90s,2h", 1);
    let update = |text: &str| Request::new(25).body(text);
    let perm = |server: &Server| {
        server.name_server().ok(route("T")).json()["queueDatas"][0]["perm"].take()
    };
    client.refused(
        update("brokerPermission=4\nstorePathRootDir=elsewhere\n"),
        16,
        "storePathRootDir",
    );
    client.refused(update("brokerPermission=9"), 29, "9");
    assert_eq!(perm(&server), 6);
    client.ok(put_topic("ordered", 1).with("order", true));
    client.ok(update("brokerPermission=4\n"));
    assert_eq!(perm(&server), 4);

    let server = server.kill().start();
    let mut client = server.broker();
    assert_eq!(perm(&server), 4);
    let config = client.ok(Request::new(26));
    for line in ["brokerPermission=4", "messageDelayLevel=1500ms 90s 2h", "fileReservedTime=72"] {
        assert!(config.text().lines().any(|other| other == line), "{line} in {}", config.text());
    }
    client.refused(send("ordered", 0, "m"), 16, "brokerPermission");
    client.ok(update("brokerPermission=2"));
    client.ok(send("ordered", 0, "m"));
    client.refused(pull("ordered", 0, 0), 16, "brokerPermission");
}
