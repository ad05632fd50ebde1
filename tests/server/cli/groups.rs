//! `ringmq group`, and consuming as a member of one.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn a_group_goes_on_where_it_left_off_and_can_be_moved() {
    let (server, _) = Server::with_topic("", 2);
    ok(&server, "produce T a b c");
    assert_eq!(ok(&server, "consume T --group G --count 2"), "a\nb\n");
    let listed = &document(&server, "group list")[0];
    assert_eq!(json!([listed["group"], listed["lag"], listed["topics"]]), json!(["G", 1, ["T"]]));
    eventually("the lag is a second old", || {
        document(&server, "group describe G")["lag_seconds"].as_u64() >= Some(1)
    });
    assert_eq!(ok(&server, "consume T --group G --count 1"), "c\n");
    assert_eq!(document(&server, "group describe G")["lag_seconds"], 0);
    assert_eq!(document(&server, "topic describe T")["groups"], json!(["G"]));

    fails(&server, "group reset G --to earliest", &["repeat 3 messages and skip 0", "--yes"]);
    let moved = document(&server, "group reset G --to 1h --yes");
    assert_eq!(
        json!([column(&moved, "old_offset"), column(&moved, "offset")]),
        json!([[3, 0], [0, 0]])
    );
    assert_eq!(ok(&server, "consume T --group G --count 1"), "a\n");
    ok(&server, "group reset G --to latest --topic T --yes");
    ok(&server, "produce T d");
    assert_eq!(ok(&server, "consume T --group G --count 1"), "d\n");

    fails(&server, "group delete G", &["--yes"]);
    ok(&server, "group delete G --yes");
    server.name_server().call(route("%RETRY%G")).expect(17);
    fails(&server, "group describe G", &["no group G", "ringmq group list"]);
    assert_eq!(ok(&server, "consume T --group G --count 1"), "a\n");
}

#[test]
fn a_member_is_shown_with_its_queues_and_commits_when_interrupted() {
    let (server, mut client) = Server::with_topic("", 2);
    ok(&server, "produce T a");
    let mut member = Running::start(&server, "consume T --group G");
    let mut lines = BufReader::new(member.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "a");
    eventually("it has every queue", || {
        let group = document(&server, "group describe G");
        let id = &group["members"][0]["client_id"];
        group["queues"][0]["members"] == json!([id]) && group["queues"][1]["members"] == json!([id])
    });
    fails(&server, "group delete G --yes", &["has members", "rust@"]);
    kill_process(Pid::from_child(&member.0), Signal::INT).unwrap();
    member.finish(b"").expect(0, &[]);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 1);
}

#[test]
fn members_whose_subscriptions_disagree_are_named() {
    let (server, _) = Server::with_topic("", 1);
    let join = |id: &str, tags: &str| {
        let mut client = server.broker();
        client.ok(heartbeat_as(id, "G", "CLUSTERING", subscription("T", tags)));
        client
    };
    let _agreeing = [join("one", "A || B"), join("two", "B||A")];
    assert_eq!(document(&server, "group describe G")["disagreeing"], json!([]));
    fails(&server, "consume T --group G --tag A", &["members of G subscribe to T", "--group"]);
    let _odd = join("odd\x1b", "C");
    let camps = json!([["one", "two"], ["odd\x1b"]]);
    assert_eq!(document(&server, "group describe G")["disagreeing"], camps);
    let text = ok(&server, "group describe G");
    mentions(&text, &["disagree", "  one, two: T (A || B)\n", "  odd\\u001b: T (C)\n"]);
    assert!(!text.contains('\x1b'));
}

#[test]
fn dead_letters_go_again_once_and_to_their_group_alone() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(put_group(json!({ "groupName": "G", "retryMaxTimes": 0 })));
    let mut bury = |body: &str| {
        let sent = client.ok(send("T", 0, body).properties(&[("TAGS", "A"), ("UNIQ_KEY", body)]));
        let back = crate::support::Request::new(36).with("group", "G").with("delayLevel", 0);
        client.ok(back.with("offset", sent.log_offsets()[0]));
    };
    (0..40).for_each(|number| bury(&format!("m{number}")));
    let letters = json_lines(&server, "group dead-letters G");
    assert_eq!((letters.len(), &letters[39]["body"]), (40, &json!("m39")));
    assert_eq!((&letters[0]["topic"], &letters[0]["retries"]), (&json!("T"), &json!(1)));
    mentions(&ok(&server, "group dead-letters G"), &["attempts", "m39  T "]);
    assert_eq!(document(&server, "group describe G")["dead_letters"], 40);

    let resend = "group dead-letters G --resend --yes";
    fails(&server, "group dead-letters G --resend", &["40 dead letters", "--yes"]);
    for racing in [Running::start(&server, resend), Running::start(&server, resend)] {
        let ended = racing.finish(b"");
        assert!(ended.code == Some(0) || ended.err.contains("another run"), "{}", ended.err);
    }
    assert_eq!(document(&server, resend)["resent"], 0);
    assert_eq!(ok(&server, "group dead-letters G"), "");
    bury("m40");
    assert_eq!(ok(&server, resend), "Sent 1 dead letter to G again.\n");

    let copies = client.read_queue("%RETRY%G", 0);
    assert_eq!((copies.len(), client.offset(max_offset("T", 0))), (41, 41));
    for (number, copy) in copies.iter().enumerate() {
        let kept = ["RETRY_TOPIC", "TAGS", "UNIQ_KEY"].map(|name| &copy.properties[name]);
        assert_eq!(kept, ["T", "A", &format!("m{number}")]);
        assert_eq!((copy.text(), copy.reconsume_times), (&*format!("m{number}"), 0));
    }
    ok(&server, "group reset G --topic T --to latest --yes");
    let again = &json_lines(&server, "consume T --group G --count 1")[0];
    assert_eq!(json!([again["topic"], again["body"], again["retries"]]), json!(["T", "m0", 0]));
}

#[test]
fn a_stuck_queue_is_shown_with_its_message_and_its_member_and_can_be_skipped() {
    let (server, mut client) = Server::with_topic("", 2);
    client.call_all(
        ["a", "b", "c"].map(|id| send("T", 1, id).properties(&[("UNIQ_KEY", id), ("KEYS", "k")])),
    );
    let mut member = server.broker();
    member.ok(heartbeat("worker", "G"));
    member.ok(commit_offset("G", "T", 1, 1));
    member.ok(pull("T", 1, 1));
    let queue = || document(&server, "group describe G")["queues"][1].take();
    let first = queue();
    assert_eq!(json!([first["next"]["id"], first["last_pull"]["member"]]), json!(["b", "worker"]));
    eventually("it has stopped pulling", || queue()["last_pull"]["still_pulls"] == false);
    assert!(queue()["stuck_seconds"].as_u64() >= Some(5));
    mentions(&ok(&server, "group describe G"), &["is on the message", "worker  not for "]);
    let status = feed(&server, "status --max-lag 5s", "").expect(1, &["found 1 problem"]).out;
    mentions(
        &String::from_utf8_lossy(&status),
        &["[stuck]", "worker has been on the message b in queue broker-a/1"],
    );
    member.call(pull("T", 1, 3));
    assert_eq!(queue()["last_pull"]["still_pulls"], true);

    mentions(
        &ok(&server, "group reset G --queue 1 --skip --dry-run"),
        &["skip 1 message", "beyond that: about 1 message", "Nothing was changed"],
    );
    assert_eq!(queue()["offset"], 1);
    fails(&server, "group reset G --queue 0 --skip --yes", &["no message waits"]);
    fails(&server, "group reset G --queue 1 --offset 4 --yes", &["offsets 0 to 3"]);
    feed(&server, "group reset G --offset 1 --yes", "").expect(2, &["--queue"]);
    let moved = document(&server, "group reset G --queue 1 --skip --yes");
    assert_eq!(json!([column(&moved, "offset"), column(&moved, "skips")]), json!([[2], [1]]));
    assert_eq!(member.call(pull("T", 1, 3)).number("nextBeginOffset"), 2);
    server.process.await_line(&["group G is reset in T, by 127.0.0.1:", "queue 1: 1 to 2"]);
    ok(&server, "group reset G --queue broker-a/1 --offset 0 --yes");
    assert_eq!(queue()["next"]["id"], "a");
}

#[test]
fn the_status_tells_a_group_with_no_members_from_a_queue_with_none() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "x"));
    client.ok(commit_offset("G", "T", 0, 0));
    mentions(&ok(&server, "status"), &["All is well: 1 name server, 1 broker on 1 node."]);
    let kinds = || {
        let out = feed(&server, "status --max-lag 1ms --json", "").expect(1, &[]).out;
        column(&serde_json::from_slice::<Value>(&out).unwrap()["problems"], "kind")
    };
    assert_eq!(kinds(), json!(["offline"]));
    client.ok(heartbeat("one", "G"));
    let mut other = server.broker();
    other.ok(heartbeat_as("two", "G", "CLUSTERING", subscription("U", "*")));
    assert_eq!(kinds(), json!(["unread", "disagreeing"]));
}
