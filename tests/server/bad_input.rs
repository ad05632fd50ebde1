//! What the servers refuse, and that a refusal harms nobody else.

use serde_json::json;

use crate::support::request::*;
use crate::support::{Client, Request, Server};

/// Checks that each request is refused with its code and cause, and that none stores a message.
#[track_caller]
fn expect_refusals(cases: impl IntoIterator<Item = (Request, i32, &'static str)>) {
    let (_server, mut client) = Server::with_topic("", 1);
    for (request, code, cause) in cases {
        client.refused(request, code, cause);
    }
    assert_eq!(client.ok(send("T", 0, "x")).number("queueOffset"), 0);
}

fn message() -> Request {
    send("T", 0, "x")
}

#[test]
fn invalid_sends_are_refused() {
    expect_refusals([
        (message().without("b"), 1, "topic"),
        (message().without("e"), 1, "field"),
        (message().with("e", "first"), 29, "first"),
        (message().with("g", "1e99"), 29, "1e99"),
        (message().with("e", 1), 29, "queue"),
        (send("../up", 0, "x"), 29, "../up"),
        (send("SCHEDULE_TOPIC_XXXX", 0, "x"), 16, "SCHEDULE_TOPIC_XXXX"),
        (send("T", 0, ""), 1, "empty"),
        (message().properties(&[("long", &"x".repeat(32_767))]), 13, "properties"),
    ]);
}

#[test]
fn a_batch_with_one_bad_entry_is_refused_whole() {
    let good = batch_entry(0, b"x", &[]);
    let after_good = |entry: &[u8]| send_batch("T", 0, &[good.clone(), entry.into()]);
    let mut lying = good.clone();
    lying[16..20].copy_from_slice(&i32::MAX.to_be_bytes());
    expect_refusals([
        (after_good(&good[..good.len() - 1]), 13, "batch"),
        (after_good(&lying), 13, "batch"),
        (after_good(&batch_entry(0, b"x", &[("DELAY", "3")])), 13, "delay"),
        (send_batch("%RETRY%G", 0, std::slice::from_ref(&good)), 13, "retry"),
    ]);
}

#[test]
fn a_message_that_asks_for_a_missing_feature_is_refused() {
    expect_refusals([
        (message().properties(&[("__LITE_TOPIC", "lite")]), 13, "lite topics"),
        (message().with("f", 0xC0), 13, "BatchCQ"),
    ]);
}

#[test]
fn properties_that_ask_for_nothing_are_no_reason_to_refuse() {
    let (_server, mut client) = Server::with_topic("", 1);
    client.ok(message().properties(&[("DELAY", "0"), ("TRAN_MSG", "false"), ("DELAYED", "3")]));
    assert_eq!(client.read_queue("T", 0).len(), 1);
}

#[test]
fn invalid_pulls_and_subscriptions_are_refused() {
    let pull = || pull("T", 0, 0);
    let regex = json!({ "topic": "T", "subString": "a+", "expressionType": "REGEX" });
    let check = json!({ "clientId": "c", "group": "G", "subscriptionData": regex });
    expect_refusals([
        (pull().without("queueOffset"), 1, "queueOffset"),
        (pull().with("queueOffset", "99999999999999999999"), 29, "queueOffset"),
        (pull().with("queueId", -1), 29, "queue"),
        (pull().with("consumerGroup", "a b"), 29, "a b"),
        (pull().with("subscription", "||"), 23, "||"),
        (pull().with("subscription", "a+").with("expressionType", "REGEX"), 1, "REGEX"),
        (Request::new(46).body(check.to_string()), 1, "REGEX"),
    ]);
}

#[test]
fn invalid_requests_about_topics_and_groups_are_refused() {
    expect_refusals([
        (put_topic("a/b", 1), 29, "a/b"),
        (put_topic("TBW102", 1), 29, "TBW102"),
        (put_topic("U", 1).with("readQueueNums", -1), 29, "queue"),
        (put_topic("U", 1).with("writeQueueNums", i32::MAX), 29, "queue"),
        (put_topic("U", 1).without("perm"), 1, "perm"),
        (delete_topic("TBW102"), 29, "TBW102"),
        (put_group(json!({ "groupName": "a b" })), 29, "a b"),
        (commit_offset("G", "Unknown", 0, 1), 17, "Unknown"),
        (Request::new(34).body("{"), 1, "body"),
        (Request::new(41).body("[]"), 1, "body"),
    ]);
}

#[test]
fn an_unknown_request_gets_3_unless_it_is_one_way() {
    let (server, broker) = Server::with_topic("", 1);
    for mut client in [broker, server.name_server()] {
        let one_way = client.post(Request::new(9999).one_way());
        client.refused(Request::new(9999), 3, "9999");
        client.refused(Request::new(-1).binary(), 3, "-1");
        assert!(!client.is_answered(one_way));
    }
}

#[test]
fn a_reply_that_nobody_asked_for_is_dropped() {
    let (server, broker) = Server::with_topic("", 1);
    for mut client in [broker, server.name_server()] {
        client.write(&literal(0, br#"{"code":0,"flag":1,"opaque":900}"#, b"")).unwrap();
        assert!(!client.is_answered(900));
    }
}

#[test]
fn a_malformed_frame_closes_its_own_connection_alone() {
    let (server, mut broker) = Server::with_topic("--shards 1", 1);
    let mut name_server = server.name_server();
    for (what, bytes) in [
        ("one byte over 16 MiB", b"\x00\xFF\xFF\xFD".to_vec()),
        ("a negative length", b"\xFF\xFF\xFF\xFF".to_vec()),
        ("a length of 0", b"\0\0\0\0".to_vec()),
        ("a header longer than its frame", b"\0\0\0\x06\0\0\0\x09{}".to_vec()),
        ("another protocol", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an unknown encoding", literal(7, br#"{"code":30}"#, b"")),
        ("broken JSON", literal(0, br#"{"code":30,"#, b"")),
        ("a short binary header", literal(1, b"\0\x1E\0", b"")),
    ] {
        for address in [server.launch.broker_address(), server.launch.name_server_address()] {
            let mut offender = Client::connect(address);
            offender.write(&bytes).unwrap();
            assert!(offender.is_closed(), "{what} at {address}");
        }
        broker.ok(message());
        name_server.ok(route("T"));
    }
}

#[test]
fn half_a_frame_stores_nothing_and_holds_up_nobody() {
    let (server, mut client) = Server::with_topic("--shards 1", 1);
    let (mut slow, mut frame) = (server.broker(), Vec::new());
    send("T", 0, "never finished").write(1, &mut frame);
    slow.write(&frame[..frame.len() - 1]).unwrap();
    client.ok(send("T", 0, "a"));
    drop(slow);
    client.ok(send("T", 0, "b"));
    assert_eq!(client.ok(pull("T", 0, 0)).texts(), ["a", "b"]);
}

#[test]
fn extreme_numbers_in_any_field_get_an_answer() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(message());
    let requests = [
        (message(), &["d", "e", "f", "g", "h", "j"][..]),
        (send("Fresh", 0, "x"), &["d"]),
        (pull("T", 0, 0), &["queueId", "queueOffset", "maxMsgNums", "sysFlag", "subVersion"]),
        (pull("T", 0, 0).waiting(1), &["suspendTimeoutMillis"]),
        (commit_offset("G", "T", 0, 0), &["queueId", "commitOffset"]),
        (query_offset("G", "T", 0), &["queueId"]),
        (search_offset("T", 0, 0), &["queueId", "timestamp"]),
        (earliest_time("T", 0), &["queueId"]),
        (put_topic("U", 1), &["readQueueNums", "writeQueueNums", "perm", "topicSysFlag"]),
    ];
    for (request, fields) in requests {
        for &field in fields {
            for value in [i64::MIN, i32::MIN.into(), -1, 0, i32::MAX.into(), i64::MAX] {
                let opaque = client.post(request.clone().with(field, value));
                assert!(client.try_reply_to(opaque).is_ok(), "{field} = {value} in {request:?}");
            }
        }
    }
    // Whatever was accepted must also be readable, and must not trouble recovery.
    let stored = client.read_queue("T", 0);
    assert_eq!(server.kill().start().broker().read_queue("T", 0), stored);
}
