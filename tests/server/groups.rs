//! Consumer groups: members, subscriptions, settings and queue locks.

use serde_json::json;

use crate::support::request::*;
use crate::support::{Client, Request, Server, eventually};

/// A new connection that has joined the group `G`.
fn join(server: &Server, id: &str, topic: &str, tags: &str) -> Client {
    let mut client = server.broker();
    client.ok(heartbeat_as(id, "G", "CLUSTERING", subscription(topic, tags)));
    client
}

fn member_ids(client: &mut Client) -> Vec<String> {
    client.ok(members("G")).list("consumerIdList")
}

/// Waits for the broker to tell `client` that the members of `G` have changed.
#[track_caller]
fn expect_notice(client: &mut Client) {
    let notice = client.notice();
    assert_eq!((notice.head.code, notice.head.is_one_way()), (40, true));
    assert_eq!(notice.fields["consumerGroup"], "G");
}

/// Locks (41) or unlocks (42) queues of the topic `T`.
pub fn locking(code: i32, group: &str, client: &str, queues: &[u64]) -> Request {
    let queue = |id| json!({ "brokerName": "broker-a", "queueId": id, "topic": "T" });
    let queues = Vec::from_iter(queues.iter().map(queue));
    let body = json!({ "consumerGroup": group, "clientId": client, "mqSet": queues });
    Request::new(code).body(body.to_string())
}

/// Asks for locks, and returns the queues that were granted.
pub fn lock(connection: &mut Client, group: &str, client: &str, queues: &[u64]) -> Vec<u64> {
    let reply = connection.ok(locking(41, group, client, queues)).json();
    let granted = reply["lockOKMQSet"].as_array().unwrap().iter();
    let mut granted = Vec::from_iter(granted.map(|queue| queue["queueId"].as_u64().unwrap()));
    granted.sort_unstable();
    granted
}

#[test]
fn members_are_told_at_once_when_one_joins_unregisters_or_dies() {
    let (server, mut observer) = Server::with_topic("", 4);
    observer.refused(members("Empty"), 1, "Empty");
    let mut first = join(&server, "first", "T", "*");
    assert_eq!(member_ids(&mut observer), ["first"]);

    let [mut polite, mortal] = ["polite", "mortal"].map(|id| {
        first.discard_notices();
        let joiner = join(&server, id, "T", "*");
        expect_notice(&mut first);
        joiner
    });
    assert_eq!(member_ids(&mut first), ["first", "mortal", "polite"]);

    let unregister = |id| Request::new(35).with("clientID", id).with("consumerGroup", "G");
    first.discard_notices();
    polite.ok(unregister("polite"));
    expect_notice(&mut first);
    assert_eq!(member_ids(&mut first), ["first", "mortal"]);

    first.discard_notices();
    drop(mortal);
    expect_notice(&mut first);
    observer.ok(unregister("stranger"));
    assert_eq!(member_ids(&mut first), ["first"]);
}

#[test]
fn members_that_join_together_share_notices_and_all_hear_of_the_last() {
    let (server, _) = Server::with_topic("", 1);
    let (mut first, mut crowd) = (join(&server, "first", "T", "*"), server.broker());
    crowd.call_all((0..300).map(|id| heartbeat(&id.to_string(), "G")));
    let mut last = join(&server, "last", "T", "*");
    expect_notice(&mut last);
    let notices = first.discard_notices();
    assert!((2..100).contains(&notices), "{notices} notices of 302 changes");
}

#[test]
fn members_with_different_subscriptions_keep_their_own_and_are_reported() {
    let (server, mut producer) = Server::with_topic("", 1);
    producer.call_all(["a", "b"].map(|tag| send("T", 0, tag).tagged(tag)));
    producer.ok(send("U", 0, "u"));
    let mut members = [("wants-a", "T", "a"), ("wants-b", "T", "b"), ("wants-u", "U", "*")]
        .map(|(id, topic, tags)| (join(&server, id, topic, tags), topic));
    let pulled =
        members.each_mut().map(|(it, topic)| it.ok(pull(topic, 0, 0).by_heartbeat()).texts());
    assert_eq!(pulled, [["a"], ["b"], ["u"]]);
    server.process.await_line(&["wants-a", "wants-b"]);
}

#[test]
fn a_pull_is_never_filtered_by_a_member_that_wants_something_else() {
    let (server, mut stranger) = Server::with_topic("", 1);
    stranger.ok(send("T", 0, "a").tagged("a"));
    let (mut behind, mut ahead) = (join(&server, "behind", "T", "a"), server.broker());
    let mut newer = subscription("T", "b");
    newer["subVersion"] = 3.into();
    ahead.ok(heartbeat_as("ahead", "G", "CLUSTERING", newer));
    let pull = pull("T", 0, 0).by_heartbeat().with("subVersion", 2);
    behind.refused(pull.clone(), 25, "subscription");
    stranger.refused(pull, 24, "subscription");
}

#[test]
fn a_pull_needs_a_subscription_as_new_as_its_own_version() {
    let (_server, mut client) = Server::with_topic("", 1);
    client.call_all(["a", "b"].map(|tag| send("T", 0, tag).tagged(tag)));
    let pull = |version| pull("T", 0, 0).by_heartbeat().with("subVersion", version);
    client.refused(pull(1), 24, "subscription");
    client.ok(heartbeat_as("c", "G", "CLUSTERING", subscription("T", "a")));
    assert_eq!(client.ok(pull(1)).texts(), ["a"]);
    client.refused(pull(2), 25, "subscription");

    let mut newer = subscription("T", "b");
    newer["subVersion"] = 2.into();
    client.ok(heartbeat_as("c", "G", "CLUSTERING", newer));
    assert_eq!(client.ok(pull(2)).texts(), ["b"]);
}

#[test]
fn a_shared_client_id_is_reported_and_outlives_one_of_its_connections() {
    let (server, _) = Server::with_topic("", 1);
    let [mut closing, mut staying] = [(); 2].map(|()| join(&server, "twin", "T", "*"));
    server.process.await_line(&["WARN", "twin"]);
    // A second group shows when the broker has seen the connection close.
    closing.ok(heartbeat("twin", "Witness"));
    drop(closing);
    eventually("the close is noticed", || staying.call(members("Witness")).head.code == 1);
    assert_eq!(member_ids(&mut staying), ["twin"]);
    staying.call(pull("T", 0, 0).by_heartbeat()).expect(19);
}

#[test]
fn heartbeats_as_the_go_and_python_clients_write_them_are_understood() {
    let go = r#"{"clientID":"go","producerDataSet":[],"consumerDataSet":[{"groupName":"G",
        "consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING","subscriptionDataSet":[
        {"topic":"T","subString":"订单","tagsSet":["订单"],"codeSet":["-1"],
        "subVersion":1700000000000000000,"expressionType":"TAG"}]}]}"#;
    let python = r#"{"clientID":"python","consumerDataSet":[{"consumeFromWhere":0,"consumeType":1,
        "groupName":"G","messageModel":1,"subscriptionDataSet":[{"codeSet":[0],
        "subString":"订单","subVersion":"1700000000000","tagsSet":["订单"],"topic":"T"}]}]}"#;
    let (server, mut producer) = Server::with_topic("", 1);
    producer.call_all(["other", "订单"].map(|tag| send("T", 0, tag).tagged(tag)));
    for body in [go, python] {
        let mut client = server.broker();
        client.ok(Request::new(34).body(body));
        assert_eq!(client.ok(pull("T", 0, 0).by_heartbeat()).texts(), ["订单"]);
    }
}

#[test]
fn every_broadcasting_member_gets_every_message_unless_the_group_forbids_it() {
    let (server, mut admin) = Server::with_topic("", 1);
    admin.ok(send("T", 0, "to all"));
    let mut members = ["one", "two"].map(|id| {
        let mut member = server.broker();
        member.ok(heartbeat_as(id, "G", "BROADCASTING", subscription("T", "*")));
        assert_eq!(member.ok(pull("T", 0, 0).by_heartbeat()).texts(), ["to all"]);
        member
    });
    admin.ok(put_group(json!({ "groupName": "G", "consumeBroadcastEnable": false })));
    members[0].refused(pull("T", 0, 0).by_heartbeat(), 16, "broadcast");
}

#[test]
fn a_groups_settings_take_effect_and_survive_a_kill() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(put_group(json!({ "groupName": "Paused", "consumeEnable": false })));
    client.ok(put_group(json!({ "groupName": "Wide", "retryQueueNums": 3 })));

    let server = server.kill().start();
    let mut client = server.broker();
    client.refused(pull("T", 0, 0).with("consumerGroup", "Paused"), 16, "Paused");
    client.ok(heartbeat("c", "Wide"));
    let route = server.name_server().ok(route("%RETRY%Wide")).json();
    assert_eq!(route["queueDatas"][0]["readQueueNums"], 3);
}

#[test]
fn automatic_groups_can_be_turned_off() {
    let (server, mut client) = Server::with_topic("--auto-create-groups false", 1);
    let pull_as = |group| pull("T", 0, 0).with("consumerGroup", group);
    client.ok(heartbeat("c", "Billing"));
    client.call(members("Billing")).expect(1);
    client.refused(pull_as("Billing"), 26, "Billing");
    client.refused(commit_offset("Billing", "T", 0, 0), 26, "Billing");
    server.name_server().call(route("%RETRY%Billing")).expect(17);
    client.call(pull_as("TOOLS_CONSUMER")).expect(19);

    client.ok(put_group(json!({ "groupName": "Billing" })));
    client.call(pull_as("Billing")).expect(19);
}

#[test]
fn a_queue_lock_belongs_to_one_client_of_a_group_until_it_unlocks() {
    let (server, mut client) = Server::with_topic("", 4);
    assert_eq!(lock(&mut server.broker(), "G", "a", &[0, 1]), [0, 1]);
    // The connection that took those locks has closed, and that frees nothing.
    assert_eq!(lock(&mut client, "G", "b", &[0, 1, 2]), [2]);
    assert_eq!(lock(&mut client, "G", "a", &[0, 1, 2]), [0, 1]);
    assert_eq!(lock(&mut client, "Other", "b", &[0]), [0]);

    client.ok(locking(42, "G", "b", &[0]));
    client.ok(locking(42, "G", "a", &[1]));
    assert_eq!(lock(&mut client, "G", "b", &[0, 1]), [1]);
}
