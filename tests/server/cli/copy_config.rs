//! `ringmq cluster copy-config`.

use super::*;
use crate::support::Request;

/// `broker-a`, with the name server, and `broker-b`.
fn pair(flags: &str) -> (Server, Server) {
    let a = Launch::standalone().start();
    let b = Launch::broker(&[a.launch.name_server_address()]).set("--name", "broker-b");
    (a, b.with(flags).start())
}

/// The action for each of these names.
fn actions<const N: usize>(steps: &Value, names: [&str; N]) -> [String; N] {
    let step = |name| steps.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    names.map(|name| step(name)["action"].as_str().unwrap().into())
}

fn topic(server: &Server, name: &str) -> Value {
    server.broker().ok(Request::new(351).with("topic", name)).json()
}

fn group(server: &Server, name: &str) -> Value {
    server.broker().ok(Request::new(201)).json()["subscriptionGroupTable"][name].take()
}

#[test]
fn settings_are_copied_once_and_what_belongs_to_a_broker_stays() {
    let (a, b) = pair("");
    a.broker().call_all([
        put_topic("New", 3).with("order", true).with("attributes", "+message.type=FIFO"),
        put_topic("Changed", 4).with("perm", 4),
        put_topic("Wider", 1),
        put_group(json!({ "groupName": "G", "retryMaxTimes": 3, "consumeBroadcastEnable": false })),
        put_group(json!({ "groupName": "CID_RMQ_SYS_TRANS" })),
    ]);
    a.broker().call_all([heartbeat("c", "G"), commit_offset("G", "New", 1, 7)]);
    b.broker().call_all([
        put_topic("Changed", 2).with("attributes", "+message.type=DELAY"),
        put_topic("Wider", 2),
        put_topic("Own", 1),
    ]);

    let line = "cluster copy-config broker-a broker-b";
    let planned = document(&a, &format!("{line} --dry-run"));
    let names = ["New", "G", "Changed", "Wider", "%RETRY%G", "broker-a", "CID_RMQ_SYS_TRANS"];
    let expected = ["create", "create", "change", "skip", "skip", "skip", "skip"];
    assert_eq!(actions(&planned, names), expected);
    let text = ok(&a, &format!("{line} --dry-run"));
    mentions(&text, &["readQueueNums 2 -> 4", "more queues", "would create 2, change 1 and skip"]);
    assert!(group(&b, "G").is_null() && topic(&b, "Changed")["perm"] == 6);
    b.broker().call(Request::new(351).with("topic", "New")).expect(17);

    assert_eq!(document(&a, line), planned);
    ["New", "Changed"].iter().for_each(|name| assert_eq!(topic(&b, name), topic(&a, name)));
    assert_eq!((group(&b, "G"), group(&b, "CID_RMQ_SYS_TRANS")), (group(&a, "G"), Value::Null));
    assert_eq!(["Wider", "Own"].map(|name| topic(&b, name)["readQueueNums"].clone()), [2, 1]);
    let offsets = b.broker().ok(Request::new(43));
    mentions(offsets.text(), &[r#""offsetTable":{"New@G":{0:0,1:0,2:0}}"#]);
    mentions(&ok(&a, line), &["Created 0, changed 0 and skipped"]);

    fails(&a, "cluster copy-config broker-a broker-a", &["the same broker"]);
    fails(&a, "cluster copy-config broker-a nobody", &["there is no broker nobody"]);
}

#[test]
fn a_refusal_fails_the_command_and_stops_no_other_copy() {
    let (a, b) = pair("--memory 64MiB");
    let huge = (0..40).map(|n| put_topic(&format!("Huge{n}"), 1024));
    a.broker().call_all(huge.chain([put_topic("Small", 1)]));
    let ended = feed(&a, "cluster copy-config broker-a broker-b", "").expect(1, &["refused"]);
    mentions(&String::from_utf8_lossy(&ended.out), &["refused  topic  Huge", "--memory"]);
    assert_eq!(topic(&b, "Small"), topic(&a, "Small"));
}
