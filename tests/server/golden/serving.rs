//! A copy of the golden store of format 1 serves all that was written to it.

use super::*;
use crate::support::Record;

/// Nothing here depends on the date: no message expires, and the timers are overdue for good. A
/// half message that has had its one check is given up, and the others wait for a producer.
const FLAGS: &str = "--retention forever --transaction-checks 1 --transaction-check-interval 1h";

#[test]
fn version_1_serves_all_that_it_holds() {
    serve(|_| {});
}

#[test]
fn version_1_does_so_without_its_derived_files() {
    serve(|files| {
        let derived = ["consumequeue", "keyindex", "reserve", "spare-segment"];
        files.retain(|path, _| !derived.iter().any(|it| path.starts_with(it)));
    });
}

#[test]
fn version_1_does_so_from_its_older_checkpoint() {
    serve(|files| {
        files.iter_mut().rfind(|(path, _)| path.starts_with("checkpoint")).unwrap().1.clear();
    });
}

#[test]
fn version_1_does_so_after_an_interrupted_rebuild() {
    serve(|files| {
        let indexes = files.iter_mut().filter(|(path, _)| path.starts_with("consumequeue"));
        indexes.for_each(|(_, bytes)| bytes.fill(0));
        files.insert("rebuilding-index".into(), Vec::new());
    });
}

#[test]
fn the_tools_read_version_1() {
    let launch = Launch::standalone();
    write_files(&read_files(&directory("v1")), launch.dir());
    let verdict = store_tool(&launch, "verify");
    assert!(verdict.contains("no damage. An earlier repair gave up 1 message"), "{verdict}");
    assert!(store_tool(&launch, "dump").contains("replicas term=1"));
}

fn serve(prepare: fn(&mut Files)) {
    let (mut files, launch) = (read_files(&directory("v1")), Launch::standalone());
    prepare(&mut files);
    write_files(&files, launch.dir());
    let node = launch.with(FLAGS).start();
    check_replica(&node);
    check_all_that_is_read(&node);

    // Only a master delivers what is held, and takes sends.
    promote(&node);
    check_all_that_is_read(&node);
    check_held(&node);
    let mut client = node.broker();
    client.ok(set_permission(6));
    for round in ROUNDS {
        check_deleted_groups(&mut client, round);
        assert_eq!(client.ok(send(round, BATCH, "new")).number("queueOffset"), 2);
    }
    store_tool(&node.terminate(), "verify");
}

fn texts(records: &[Record]) -> Vec<&str> {
    records.iter().map(Record::text).collect()
}

fn by_key(topic: &str, key: impl std::fmt::Display) -> Request {
    let request = Request::new(12).with("topic", topic).with("key", key).with("maxNum", 32);
    request.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

fn check_replica(node: &Server) {
    let state = replica_state(node);
    let terms = [&state["standing"], &state["roster"], &state["outline"]["end"]];
    assert_eq!(terms.map(|it| it["term"].as_u64()), [Some(1); 3]);
    assert_eq!(state["standing"]["id"], 1);
    assert_eq!(state["roster"]["addresses"].as_object().unwrap().len(), 2);
    assert_eq!(state["outline"]["start"], 2 * MIB);
    // The node ran three times as the master, and its heir once.
    assert_eq!(state["outline"]["history"]["runs"].as_array().unwrap().len(), 4);
}

fn check_all_that_is_read(node: &Server) {
    assert_eq!(node.name_server().ok(ordered_topic_entry(101)).fields["value"], "broker-a:4");
    assert!(node.name_server().ok(Request::new(319)).text().contains("orderMessageEnable=true"));
    let mut client = node.broker();
    assert!(client.ok(Request::new(26)).text().contains("brokerPermission=4"));
    for round in ROUNDS {
        check_catalog(&mut client, round);
    }
    let ends = [SINGLE, BATCH, ENDED].map(|queue| client.offset(min_offset(ROUNDS[0], queue)));
    assert_eq!(ends, [1, 2, 2], "the first round has expired");
    for round in &ROUNDS[1..] {
        check_messages(&mut client, round);
    }
    for group in ["readers", "newcomer"] {
        assert_eq!(client.offset(query_offset(group, ROUNDS[2], ENDED)), 2);
    }

    let (expired, ballast) = client.read_retained("ballast", 0);
    assert!(expired > 0 && ballast.len() > 20);
    assert!(ballast.iter().all(|it| it.text() == long_body("ballast", 40_000)));
    assert_eq!(client.ok(pull("repaired", 0, 0)).texts(), ["a", "c"]);
    assert_eq!(client.ok(pull("repaired", 0, 1)).records()[0].queue_offset, 2);
    assert_eq!(texts(&client.read_queue("repaired", 1)), ["first", "second"]);
    assert_eq!(texts(&client.read_queue("keyed", 0)), ["keyed"]);
    for key in (0..SEALED_KEYS).step_by(100) {
        assert_eq!(client.ok(by_key("keyed", key)).texts(), ["keyed"]);
    }
}

fn check_catalog(client: &mut Client, round: &str) {
    let topic = json!({
        "attributes": { "message.type": "FIFO" }, "order": true, "perm": 6, "readQueueNums": 5,
        "topicFilterType": "SINGLE_TAG", "topicName": round, "topicSysFlag": 2, "writeQueueNums": 4,
    });
    let topics = client.ok(Request::new(21)).json()["topicConfigTable"].take();
    assert_eq!((&topics[round], topics.get(format!("gone-{round}"))), (&topic, None));
    let groups = client.ok(Request::new(201)).json()["subscriptionGroupTable"].take();
    let group = |fate| groups.get(format!("{fate}-{round}"));
    let expected = [Some(&group_settings(round)), None, None];
    assert_eq!(["barred", "retired", "deleted"].map(group), expected);
    assert_eq!(client.offset(query_offset("readers", round, BATCH)), 1);
    assert_eq!(client.offset(query_offset(&format!("reset-{round}"), round, BATCH)), 0);
}

fn check_messages(client: &mut Client, round: &str) {
    let single = client.read_queue(round, SINGLE);
    assert_eq!(texts(&single), [round]);
    let Record { flag, born_at, properties, log_offset, .. } = &single[0];
    assert_eq!((*flag, *born_at, &*properties["TAGS"]), (7, BORN_AT, "single"));
    let by_unique_key = by_key(round, round).with("_UNIQUE_KEY_QUERY", true);
    for look_up in
        [by_key(round, "two"), by_unique_key, Request::new(33).with("offset", log_offset)]
    {
        assert_eq!(client.ok(look_up).records(), single);
    }
    assert_eq!(texts(&client.read_queue(round, BATCH)), ["a", "b"]);
    assert_eq!(client.ok(pull(round, BATCH, 0).with("subscription", "b")).texts(), ["b"]);
    assert_eq!(texts(&client.read_queue(round, ENDED)), ["delivered", "committed"]);
}

fn check_held(node: &Server) {
    let mut client = node.broker();
    let shelved = (0..SHELVED_TIMERS).filter(|&n| n != RECALLED_TIMER).map(|n| long_body(n, 700));
    let delivered = client.await_queue("shelved", 0, SHELVED_TIMERS - 1);
    assert_eq!(texts(&delivered), Vec::from_iter(shelved));

    let given_up = client.await_queue("TRANS_CHECK_MAX_TIME_TOPIC", 0, ROUNDS.len());
    for (round, record) in ROUNDS.into_iter().zip(given_up) {
        let facts = ["REAL_TOPIC", "TRANSACTION_CHECK_TIMES"].map(|it| &*record.properties[it]);
        assert_eq!((record.text(), facts), ("asked", [round, "1"]));

        client.await_queue(round, WAITING, 1);
        let (mut producer, group) = (node.broker(), format!("unasked-{round}"));
        producer.ok(producer_heartbeat(round, &group));
        let check = producer.notice();
        let offsets = ["commitLogOffset", "tranStateTableOffset"].map(|it| check.number(it));
        producer.ok(end_transaction(&group, offsets[0], offsets[1], COMMIT));
        assert_eq!(texts(&client.read_queue(round, WAITING)), ["timer", "unasked"]);
    }
    let pending = client.ok(Request::new(30_002)).json();
    assert_eq!(pending, json!({ "timers": 0, "halfMessages": 0 }));
    assert_eq!(ROUNDS.map(|round| client.offset(max_offset(round, ENDED))), [2; 3]);
}

/// The next group of a name inherits the offsets of a retired one, and not those of a deleted one.
fn check_deleted_groups(client: &mut Client, round: &str) {
    let offsets = ["retired", "deleted"].map(|fate| {
        let group = format!("{fate}-{round}");
        client.ok(put_group(json!({ "groupName": group })));
        client.call(query_offset(&group, round, BATCH)).fields.remove("offset")
    });
    assert!(offsets[0] == Some("2".into()) && offsets[1] != offsets[0], "{offsets:?}");
}
