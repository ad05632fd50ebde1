//! Listing clients, and passing questions on to them.

use serde_json::json;

use super::about;
use crate::support::request::*;
use crate::support::{Client, Reply, Request, Server};

#[test]
fn each_member_is_listed_with_its_own_subscription_and_queues() {
    let (server, mut tool) = Server::with_topic("", 2);
    tool.refused(about(203, "T", "G"), 206, "online");
    let mut members = [server.broker(), server.broker()];
    members[0].ok(heartbeat_as("a", "G", "CLUSTERING", subscription("T", "x || y")).binary());
    let beat = json!({ "clientID": "b", "consumerDataSet": [{
        "groupName": "G", "consumeType": 1, "consumeFromWhere": 4, "messageModel": 1,
        "subscriptionDataSet": [subscription("T", "*")],
    }] });
    let header = br#"{"code":34,"language":"GO","version":317,"opaque":900,"flag":0}"#;
    members[1].write(&literal(0, header, beat.to_string().as_bytes())).unwrap();
    members[1].reply_to(900).expect(0);
    members[0].call(pull("T", 1, 0)).expect(19);

    let listing = tool.ok(about(203, "T", "G")).json();
    let (a, b) = (&listing["connectionSet"][0], &listing["connectionSet"][1]);
    assert_eq!(a["clientAddr"], members[0].local_address().to_string());
    assert_eq!([&a["language"], &b["language"], &b["clientId"]], ["JAVA", "GO", "b"]);
    assert_eq!([&a["version"], &b["version"]], [513, 317]);
    assert_eq!(a["subscriptions"][0]["tagsSet"], json!(["x", "y"]));
    assert_eq!(b["subscriptions"][0]["subString"], "*");
    assert_eq!(a["queues"], json!([{ "brokerName": "broker-a", "queueId": 1, "topic": "T" }]));
    assert_eq!(b["queues"], json!([]));
    assert_eq!(listing["consumeFromWhere"], "CONSUME_FROM_FIRST_OFFSET");
    assert_eq!(tool.ok(about(300, "T", "G")).list("groupList"), ["G"]);
    assert_eq!(tool.ok(about(345, "T", "G")).json()["subscriptionData"]["topic"], "T");

    let producers = Request::new(204).with("producerGroup", "P");
    tool.refused(producers.clone(), 1, "no producer");
    members[0].ok(producer_heartbeat("p", "P"));
    assert_eq!(tool.ok(producers).json()["connectionSet"][0]["clientId"], "p");
    assert_eq!(tool.ok(Request::new(328)).json()["data"]["P"][0]["clientId"], "p");
}

#[test]
fn questions_reach_a_member_and_its_answers_come_back() {
    let (server, mut tool) = Server::with_topic("", 1);
    let id = tool.ok(send("T", 0, "again")).fields["msgId"].clone();
    let mut member = server.broker();
    member.ok(heartbeat("a", "G"));
    member.discard_notices();
    let mut relay = |tool: &mut Client, request, answer: &str| -> (Reply, Reply) {
        let opaque = tool.post(request);
        let question = member.notice();
        let header = format!(r#"{{"code":0,"flag":1,"opaque":{}}}"#, question.head.opaque);
        member.write(&literal(0, header.as_bytes(), answer.as_bytes())).unwrap();
        (question, tool.reply_to(opaque))
    };

    let (question, reply) = relay(&mut tool, about(307, "T", "G").with("clientId", "a"), "{{");
    assert_eq!((question.head.code, reply.text()), (307, "{{"));
    let (question, reply) = relay(&mut tool, about(309, "T", "G").with("msgId", id), "done");
    assert_eq!(
        (question.head.code, question.texts(), reply.text()),
        (309, vec!["again".into()], "done")
    );

    let offsets = r#"{{"brokerName":"broker-a","queueId":0,"topic":"T"}:7}"#;
    let answer = format!(r#"{{"consumerTable":{{}},"messageQueueTable":{offsets}}}"#);
    let (question, reply) = relay(&mut tool, about(223, "T", "G"), &answer);
    assert_eq!(question.head.code, 221);
    assert_eq!(reply.text(), format!(r#"{{"consumerTable":{{"a":{offsets}}}}}"#));
    relay(&mut tool, about(223, "T", "G"), "{}").1.expect(1);
    tool.refused(about(307, "T", "G").with("clientId", "absent"), 1, "absent");
    tool.refused(about(309, "T", "G").with("msgId", "é".repeat(16)), 29, "offset id");
}
