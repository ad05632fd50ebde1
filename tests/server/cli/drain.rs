//! `ringmq cluster drain`.

use std::io::{BufRead, BufReader};

use super::*;
use crate::support::{Reply, Request, payload};

const DRAIN: &str = "cluster drain broker-a --quiet-period 200ms";

/// Each thing that is left, as its kind, count, group and topic. The exit code must agree.
#[track_caller]
fn left(server: &Server, flags: &str) -> Value {
    let ended = feed(server, &format!("{DRAIN} --json {flags}"), "");
    let report: Value = serde_json::from_slice(&ended.out).expect(&ended.err);
    let rows = report["left"].as_array().unwrap();
    assert_eq!(report["safe"], rows.is_empty());
    ended.expect(if rows.is_empty() { 0 } else { 1 }, &[]);
    rows.iter().map(|it| json!([it["kind"], it["count"], it["group"], it["topic"]])).collect()
}

/// The permission of each broker in the route of `T`.
fn perms(name_server: &Server) -> Value {
    let route = name_server.name_server().ok(route("T")).json();
    let queues = route["queueDatas"].as_array().unwrap().iter();
    queues.map(|it| (it["brokerName"].as_str().unwrap(), it["perm"].clone())).collect()
}

fn send_back(sent: &Reply, level: i32) -> Request {
    let request = Request::new(36).with("group", "G").with("delayLevel", level);
    request.with("offset", sent.log_offsets()[0])
}

fn timer(body: Vec<u8>) -> Request {
    send("T", 0, body).properties(&[("TIMER_DELAY_SEC", "3600"), ("UNIQ_KEY", "U")])
}

fn recall(sent: &Reply) -> Request {
    Request::new(370).with("topic", "T").with("recallHandle", &sent.fields["recallHandle"])
}

fn half(body: Vec<u8>) -> Request {
    send("T", 0, body).with("f", 4).properties(&[("TRAN_MSG", "true"), ("PGROUP", "P")])
}

fn roll_back(sent: &Reply) -> Request {
    let request = Request::new(37).with("producerGroup", "P").with("commitOrRollback", 12);
    let request = request.with("commitLogOffset", sent.log_offsets()[0]);
    request.with("tranStateTableOffset", sent.number("queueOffset"))
}

#[test]
fn a_topic_moves_to_the_other_broker_at_both_name_servers_and_back() {
    let name_servers = [(); 2].map(|()| Launch::name_server().start());
    let addresses = name_servers.each_ref().map(|it| it.launch.name_server_address());
    let [a, b] =
        ["broker-a", "broker-b"].map(|name| Launch::broker(&addresses).set("--name", name).start());
    let (first, both) = (&name_servers[0], format!("-n {};{}", addresses[0], addresses[1]));
    a.create_topic(2);
    ok(first, "produce T a b c");
    assert_eq!(ok(first, "consume T --group G --count 1"), "a\n");
    ok(first, "cluster copy-config broker-a broker-b");

    assert_eq!(left(first, &both), json!([["unconsumed", 2, "G", "T"]]));
    let a = a.terminate().start();
    name_servers.iter().for_each(|it| assert_eq!(perms(it), json!({"broker-a": 4, "broker-b": 6})));
    ok(&name_servers[1], "produce T d");
    assert_eq!(b.broker().read_queue("T", 0)[0].text(), "d");
    let waiting = Running::start(first, &format!("{DRAIN} {both} --wait 1m"));
    let mut bodies = Vec::from_iter(ok(first, "consume T --group G --count 3").bytes());
    bodies.sort_unstable();
    assert_eq!(bodies, b"\n\n\nbcd");
    assert_eq!(waiting.finish(b"").expect(0, &[]).out, b"broker-a is safe to switch off.\n");

    // One name server that offers the broker, or that cannot be asked, is enough.
    name_servers[1].name_server().ok(Request::new(327).with("brokerName", "broker-a"));
    assert_eq!(left(first, &both), json!([["open_route", 1, null, "T"]]));
    let [first, second] = name_servers;
    let _ports = second.terminate();
    assert_eq!(left(&first, &both), json!([["unknown", null, null, null]]));

    ok(&first, "cluster drain broker-a --undo");
    assert_eq!(perms(&first), json!({ "broker-a": 6, "broker-b": 6 }));
    ok(&first, "produce T e");
    assert_eq!(a.broker().offset(max_offset("T", 0)), 4);
    fails(&first, "cluster drain nobody", &["there is no broker nobody"]);
    feed(&first, "cluster drain broker-a --undo --wait 1s", "").expect(2, &["--undo"]);
}

#[test]
fn each_kind_of_message_that_is_left_is_named_until_it_has_gone() {
    let (server, mut client) = Server::with_topic("--delay-levels 1ms,1h", 1);
    let sent = client.call_all([send("T", 0, "x"), timer(payload(0, 9)), half(payload(0, 9))]);
    let ended = feed(&server, DRAIN, "").expect(1, &["No other broker takes sends to T", "--wait"]);
    mentions(&ended.err, &["1 unread message, 1 delayed message, 1 half message"]);
    mentions(&String::from_utf8_lossy(&ended.out), &["no group is known to consume it"]);

    client.call_all([recall(&sent[1]), roll_back(&sent[2])]);
    client.ok(heartbeat("c", "G"));
    assert_eq!(left(&server, ""), json!([["unconsumed", 1, "G", "T"]]));
    client.call_all([send_back(&sent[0], 1), send_back(&sent[0], -1)]);
    client.ok(commit_offset("G", "T", 0, 1));
    client.await_queue("%RETRY%G", 0, 1);
    let rows = json!([["dead_letters", 1, "G", "%DLQ%G"], ["unconsumed", 1, "G", "%RETRY%G"]]);
    assert_eq!(left(&server, ""), rows);
    assert_eq!(left(&server, "--ignore %RETRY%G"), json!([rows[0]]));
    mentions(&ok(&server, &format!("{DRAIN} --ignore G")), &["ignored", "dead letters", "is safe"]);

    ok(&server, "group dead-letters G --resend --yes");
    client.ok(commit_offset("G", "%RETRY%G", 0, 2));
    assert_eq!(left(&server, ""), json!([]));
    client.ok(send_back(&sent[0], 2));
    assert_eq!(left(&server, "--wait 100ms"), json!([["delayed", 1, null, null]]));
}

#[test]
fn a_send_by_an_old_route_is_noticed_even_if_no_group_is_waited_for() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(heartbeat("c", "G"));
    let mut drain = Running::start(&server, "cluster drain broker-a --ignore G --json");
    let mut notes = BufReader::new(drain.0.stderr.take().unwrap()).lines();
    assert!(notes.any(|line| line.unwrap().contains("no message has come for 35s")));
    client.ok(send("T", 0, "late"));
    let report: Value = serde_json::from_slice(&drain.finish(b"").expect(1, &[]).out).unwrap();
    assert_eq!(column(&report["left"], "kind"), json!(["arrived"]));
}

#[test]
fn a_broadcasting_member_is_asked_how_far_it_is() {
    let (server, mut member) = Server::with_topic("", 1);
    member.call_all([send("T", 0, "a"), send("T", 0, "b"), send("T", 0, "c")]);
    member.ok(heartbeat_as("c", "G", "BROADCASTING", subscription("T", "*")));
    member.discard_notices();
    let table = r#"{"messageQueueTable":{{"brokerName":"broker-a","queueId":0,"topic":"T"}:1}}"#;
    for (answer, row) in
        [(table, json!(["unconsumed", 2, "G", "T"])), ("{}", json!(["unknown", null, "G", "T"]))]
    {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let header = json!({ "code": 0, "flag": 1, "opaque": member.notice().head.opaque });
                member
                    .write(&literal(0, header.to_string().as_bytes(), answer.as_bytes()))
                    .unwrap();
            });
            assert_eq!(left(&server, ""), json!([row]));
        });
    }
}

#[test]
fn held_messages_are_counted_exactly_in_memory_and_in_files() {
    let (mut server, mut client) = Server::with_topic("--memory 64MiB", 1);
    let mut timers = client.call_all((0..300).map(|n| timer(payload(n, 1000))));
    let mut halves = client.call_all((0..300).map(|n| half(payload(n, 1000))));
    for round in 0..3 {
        let counts = json!([
            ["delayed", timers.len(), null, null],
            ["half_messages", halves.len(), null, null]
        ]);
        assert_eq!(left(&server, ""), counts);
        server = if round == 1 { server.kill() } else { server.terminate() }.start();
        assert_eq!(left(&server, ""), counts);
        assert!(std::fs::read_dir(server.launch.dir().join("held")).unwrap().count() > 0);

        client = server.broker();
        client.call_all(timers.drain(..70).map(|sent| recall(&sent)));
        client.call_all(halves.drain(..50).map(|sent| roll_back(&sent)));
        timers.push(client.ok(timer(payload(0, 9))));
        let counts = client.ok(Request::new(30_002)).json();
        assert_eq!(counts, json!({ "timers": timers.len(), "halfMessages": halves.len() }));
    }
}
