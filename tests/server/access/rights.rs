//! What the gate lets through.

use serde_json::json;

use super::{DENIED, Files, RULES, signed};
use crate::support::pop::{batch_ack, pop, set_mode};
use crate::support::request::*;
use crate::support::{Client, Request, Server};

/// The codes that get any other answer than a denial.
fn passed(mut client: Client) -> Vec<i32> {
    let codes = Vec::from_iter((-1..5100).chain(29_990..30_100).chain(200_000..200_200));
    let mut passed = Vec::new();
    for codes in codes.chunks(256) {
        let asked = client.post_all(codes.iter().map(|code| send("T", 0, "{}").code(*code)));
        let outcomes = codes.iter().zip(asked.unwrap().map(|it| client.reply_to(it).head.code));
        passed.extend(outcomes.filter(|(_, status)| *status != DENIED).map(|(code, _)| *code));
    }
    passed
}

#[test]
fn no_code_is_served_without_credentials_and_few_without_rights() {
    let files = Files::new();
    let server = files.server("");
    for connect in [|it: &Server| it.broker(), |it: &Server| it.name_server()] {
        assert_eq!(passed(connect(&server)), [0; 0]);
        assert_eq!(passed(connect(&server).signing("root", "guest-secret")), [0; 0]);
    }
    // Their rights depend on a body or an offset, or they touch only their own connection.
    let open = [33, 34, 35, 37, 41, 42, 46, 400, 401, 200_151];
    let lite = 200_070..200_080;
    let mut expected = Vec::from_iter(open.into_iter().chain(lite));
    expected.sort_unstable();
    assert_eq!(passed(signed(&server, "guest")), expected);
    assert_eq!(passed(server.name_server().signing("guest", "guest-secret")), [105, 106]);
    assert_eq!(signed(&server, "root").offset(max_offset("T", 0)), 0);
}

#[test]
fn rights_go_by_the_closest_rule_for_topic_and_group() {
    let files = Files::new();
    let server = files.server("");
    let (mut shop, mut keeper) = (signed(&server, "shop"), signed(&server, "keeper"));
    shop.ok(send("T", 0, "a").binary());
    shop.ok(send("Topic", 0, "created"));
    shop.ok(send("%RETRY%G", 0, "a"));
    shop.ok(heartbeat("c", "G"));
    assert_eq!(shop.ok(pull("T", 0, 0)).texts(), ["a"]);
    let lock = |topic| {
        let queue = json!({ "brokerName": "b", "queueId": 0, "topic": topic });
        let body = json!({ "consumerGroup": "G", "clientId": "c", "mqSet": [queue] });
        Request::new(41).body(body.to_string())
    };
    shop.ok(lock("T"));
    let denied = [
        (send("Taboo", 0, "a"), "publish to the topic"),
        (send("New", 0, "a"), "publish to the topic"),
        (send("%RETRY%H", 0, "a"), "the group"),
        (send("T", 0, "a").code(325), "reply topic"),
        (pull("Topic", 0, 0), "subscribe to the topic"),
        (pull("%RETRY%H", 0, 0), "the group"),
        (pull("%DLQ%G", 0, 0), "the topic"),
        (Request::new(208).with("consumerGroup", "G").with("topicList", "%DLQ%H"), "the topic"),
        (pull("T", 0, 0).with("consumerGroup", "H"), "the group"),
        (commit_offset("H", "T", 0, 1), "the group"),
        (heartbeat("c", "H"), "the group"),
        (heartbeat_as("c", "G", "CLUSTERING", subscription("Taboo", "*")), "the topic"),
        (lock("Taboo"), "the topic"),
        (delete_topic("T"), "administer"),
        (Request::new(307).with("consumerGroup", "G"), "administer"),
        (Request::new(26), "admin = true"),
    ];
    denied.into_iter().for_each(|(request, cause)| shop.refused(request, DENIED, cause));
    signed(&server, "root").refused(Request::new(351).with("topic", "New"), 17, "New");
    keeper.ok(put_topic("Own", 1));
    keeper.ok(put_group(json!({ "groupName": "H" })));
    keeper.refused(put_group(json!({ "groupName": "G" })), DENIED, "administer");
}

#[test]
fn pop_needs_the_rights_of_a_pull_and_a_mode_those_of_the_groups_keeper() {
    let files = Files::new();
    let server = files.server("");
    let (mut root, mut shop) = (signed(&server, "root"), signed(&server, "shop"));
    root.call_all(["T", "Taboo"].map(|topic| send(topic, 0, "a")));
    let query = |group, topic| {
        let body = json!({ "clientId": "c", "consumerGroup": group, "topic": topic,
                           "messageModel": "CLUSTERING", "strategyName": "AVG" });
        Request::new(400).body(body.to_string())
    };
    let own = shop.take(pop("G", "T")).remove(0);
    shop.call_all([own.extend(1000), own.ack(), batch_ack([&own]), query("G", "T")]);
    for (group, topic, cause) in [("H", "T", "the group"), ("G", "Taboo", "the topic")] {
        let held = root.take(pop(group, topic)).remove(0);
        let reads = [200_050, 200_052, 200_054, 200_055].map(|code| pop(group, topic).code(code));
        let others = [held.ack(), held.extend(0), batch_ack([&own, &held]), query(group, topic)];
        reads.into_iter().chain(others).for_each(|request| shop.refused(request, DENIED, cause));
    }
    shop.refused(set_mode("G", "T", "POP", 0), DENIED, "administer");
    shop.refused(Request::new(402), DENIED, "admin");
    root.ok(set_mode("G", "T", "POP", 0));
}

#[test]
fn a_request_that_names_two_topics_is_refused() {
    let files = Files::new();
    let server = files.server("");
    let mut shop = signed(&server, "shop");
    shop.refused(send("Taboo", 0, "a").with("topic", "T"), 29, "two topics");
    // printf 'shop0T' | openssl sha1 -hmac shop-secret -binary | base64
    let signed = r#""AccessKey":"shop","Signature":"8/w1a/rxv4YbRzXi83vacYDStGg=","queueId":"0""#;
    for (first, second, code) in [("T", "T", 0), ("Taboo", "T", DENIED), ("T", "Taboo", DENIED)] {
        let fields = format!(r#"{{{signed},"topic":"{first}","topic":"{second}"}}"#);
        let header = format!(r#"{{"code":30,"opaque":77,"extFields":{fields}}}"#);
        shop.write(&literal(0, header.as_bytes(), b"")).unwrap();
        shop.reply_to(77).expect(code);
    }
}

#[test]
fn the_rules_may_open_routes_to_unsigned_requests_and_nothing_else() {
    let files = Files::new();
    files.write("rules", format!("allow-unsigned-routes = true\n{RULES}"));
    let server = files.server("");
    assert_eq!(passed(server.name_server()), [105]);
    assert_eq!(passed(server.broker()), [0; 0]);
    server.name_server().ok(route("T"));
}

#[test]
fn an_offset_gives_no_way_to_another_topics_message() {
    let files = Files::new();
    let server = files.server("");
    let (mut root, mut shop) = (signed(&server, "root"), signed(&server, "shop"));
    let [open, hidden] = ["T", "Taboo"].map(|it| root.ok(send(it, 0, "a")).log_offsets()[0]);
    for code in [33, 36] {
        let request =
            |at| Request::new(code).with("offset", at).with("topic", "T").with("group", "G");
        shop.ok(request(open));
        shop.refused(request(hidden), DENIED, "that message's topic");
    }
    let half = root.ok(half_message("Taboo"));
    let commit = Request::new(37)
        .with("topic", "T")
        .with("producerGroup", "P")
        .with("commitOrRollback", 8)
        .with("commitLogOffset", half.log_offsets()[0])
        .with("tranStateTableOffset", half.number("queueOffset"));
    shop.refused(commit.clone(), DENIED, "that message's topic");
    root.ok(commit);
}

fn half_message(topic: &str) -> Request {
    send(topic, 0, topic).with("f", 4).properties(&[("TRAN_MSG", "true"), ("PGROUP", "P")])
}

#[test]
fn a_check_goes_only_to_a_producer_that_may_publish_its_message() {
    let files = Files::new();
    let server = files.server(
        "--transaction-timeout 10ms --transaction-check-interval 10ms --transaction-checks 100000",
    );
    let mut shop = signed(&server, "shop");
    shop.ok(producer_heartbeat("c", "P"));
    let mut root = signed(&server, "root");
    root.ok(half_message("Taboo"));
    assert_eq!(root.notice().fields["topic"], "Taboo");
    root.ok(half_message("T"));
    (0..3).for_each(|_| assert_eq!(shop.notice().fields["topic"], "T"));
}
