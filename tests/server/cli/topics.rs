//! `ringmq topic` and `ringmq message`.

use super::*;

#[test]
fn a_topic_is_managed_on_every_broker() {
    let server = Launch::standalone().start();
    let _second = Launch::broker(&[server.launch.name_server_address()]).set("--name", "b").start();
    eventually("both are listed", || document(&server, "cluster").as_array().unwrap().len() == 2);
    assert_eq!(document(&server, "topic list"), json!([]));
    mentions(&ok(&server, "topic list --all"), &["TBW102"]);
    fails(&server, "topic create T --cluster other", &["--cluster", "DefaultCluster"]);
    assert_eq!(
        ok(&server, "topic create T --queues 2"),
        "Created T with 2 queues on b, broker-a.\n"
    );
    fails(&server, "topic create T", &["exists already", "ringmq topic update T"]);
    feed(&server, "topic create a.b", "").expect(2, &["only letters"]);

    server.broker().call_all([send("T", 1, "x"), send("T", 1, "y")]);
    let table = "topic  queues  messages  access\nT           4         2  read-write\n";
    assert_eq!(ok(&server, "topic list"), table);
    let queues = &document(&server, "topic describe T")["queues"];
    assert_eq!(column(queues, "end_offset"), json!([0, 0, 0, 2]));

    fails(&server, "topic update T --queues 1", &["2 queues with 2 messages", "--yes"]);
    ok(&server, "topic update T --queues 3");
    ok(&server, "topic update T --access read-only");
    let listed = json!([{ "topic": "T", "queues": 6, "messages": 2, "access": "read-only" }]);
    assert_eq!(document(&server, "topic list"), listed);
    fails(&server, "produce T x", &["--access read-write"]);
}

#[test]
fn deleting_needs_a_yes() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "x"));
    // What is piped in is no answer.
    feed(&server, "topic delete T", "y\n").expect(1, &["its 1 message", "--yes"]);
    for typed in ["n\n", "\n"] {
        let (code, shown) = on_terminal(&server, "topic delete T", typed);
        assert_eq!(code, Some(1));
        mentions(&shown, &["[y/N]", "nothing was changed"]);
    }
    assert_eq!(client.offset(max_offset("T", 0)), 1);
    assert_eq!(on_terminal(&server, "topic delete T", "y\n").0, Some(0));
    assert_eq!(client.offset(max_offset("T", 0)), 0);
    fails(&server, "topic describe T", &["no topic T", "ringmq topic create T"]);
    fails(&server, "topic delete T --yes", &["no topic T"]);
    fails(&server, "topic delete TBW102 --yes", &["system topic"]);
}

#[test]
fn a_message_is_found_by_either_id_and_by_key() {
    let (server, mut client) = Server::with_topic("", 1);
    let sent = client.ok(send("T", 0, "raw").properties(&[("KEYS", "j k")]));
    let receipt = &json_lines(&server, "produce T mine --key k --tag A --property p=q")[0];
    let by_id = |id: &str| json_lines(&server, &format!("message get T --id {id}")).remove(0);
    assert_eq!(by_id(&sent.fields["msgId"])["body"], "raw");
    let mine = by_id(receipt["id"].as_str().unwrap());
    assert_eq!([&mine["body"], &mine["tag"], &mine["properties"]["p"]], ["mine", "A", "q"]);
    assert_eq!((&mine["offset"], &receipt["offset"]), (&json!(1), &json!(1)));
    let by_key = json_lines(&server, "message get T --key k").into();
    assert_eq!(column(&by_key, "body"), json!(["raw", "mine"]));
    mentions(&ok(&server, "message get T --key j"), &["keys        j k\n", "\n\nraw\n"]);
    fails(&server, "message get T --key other", &["no message in T has the key other"]);
    fails(&server, &format!("message get T --id {}", "0".repeat(32)), &["no message in T"]);
}

#[test]
fn a_message_comes_with_its_producer_its_groups_and_its_trace() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "x").properties(&[("UNIQ_KEY", "id"), ("TAGS", "A")]));
    client.call_all([commit_offset("done", "T", 0, 1), commit_offset("late", "T", 0, 0)]);
    client.ok(heartbeat_as("m", "picky", "CLUSTERING", subscription("T", "B")));
    let entries = "SubBefore|20|r|done|q|id|0|k;SubAfter|q|id|7|true|k|0;";
    let entries = entries.replace('|', "\u{1}").replace(';', "\u{2}");
    client.ok(send("RMQ_SYS_TRACE_TOPIC", 0, entries).properties(&[("KEYS", "id")]));
    let found = &json_lines(&server, "message get T --id id")[0];
    assert_eq!(found["producer"], client.local_address().to_string());
    assert_eq!(
        found["groups"],
        json!({ "done": "passed", "late": "waiting", "picky": "filtered" })
    );
    let event = ["event", "group", "outcome", "millis"].map(|name| &found["trace"][0][name]);
    assert_eq!(json!(event), json!(["consumed", "done", "ok", 7]));
    mentions(&ok(&server, "message get T --id id"), &["done (passed), late (waiting)", "consumed"]);
}

#[test]
fn the_pages_of_a_key_meet_exactly_even_where_hundreds_share_a_millisecond() {
    let (server, _) = Server::with_topic("", 1);
    for lot in 0..4 {
        let lines = String::from_iter((0..150).map(|number| format!("{}\n", lot * 150 + number)));
        feed(&server, "produce T --key k", lines).expect(0, &[]);
    }
    let (mut bodies, mut flags, mut pages) = (Vec::new(), Some(String::new()), 0);
    while let Some(until) = flags {
        let ended =
            feed(&server, &format!("message get T --key k --json {until}"), "").expect(0, &[]);
        let page = serde_json::Deserializer::from_slice(&ended.out).into_iter::<Value>();
        bodies.splice(
            ..0,
            page.map(|it| it.unwrap()["body"].as_str().unwrap().parse::<u32>().unwrap()),
        );
        flags = ended.err.split_once("; ").and_then(|it| Some(it.1.split_once(" shows")?.0.into()));
        pages += 1;
    }
    assert!(pages >= 4 && bodies.into_iter().eq(0..600));
}

#[test]
fn a_topic_that_spreads_keeps_its_settings_and_its_groups_start_at_the_beginning() {
    let (server, mut client) = Server::with_topic("", 2);
    client.ok(put_group(json!({ "groupName": "G", "retryMaxTimes": 3 })));
    client.ok(commit_offset("G", "T", 0, 0));
    let new = Launch::broker(&[server.launch.name_server_address()])
        .with("--name b --auto-create-groups false")
        .start();
    let created = document(&server, "topic create T");
    assert_eq!(created, json!({ "topic": "T", "brokers": ["b"], "groups": ["G"] }));
    let mut client = new.broker();
    assert_eq!(client.offset(query_offset("G", "T", 1).with("setZeroIfNotFound", false)), 0);
    assert_eq!(
        client.ok(crate::support::Request::new(352).with("group", "G")).json()["retryMaxTimes"],
        3
    );
    assert_eq!(document(&server, "topic list")[0]["queues"], 4);
}
