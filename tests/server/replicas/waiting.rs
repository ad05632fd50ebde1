use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::support::assert_mentions;

#[test]
fn without_a_slave_a_message_is_stored_and_hidden_and_changes_go_on() {
    let site = Site::new(SYNC);
    let (master, slave) = site.pair();
    send_all(&master, &["a"]);
    let mut client = master.broker();

    slave.process.signal(Signal::STOP);
    let late = client.post(send("T", 0, "b").properties(&[("KEYS", "k")]));
    client.ok(put_topic("U", 1));
    client.ok(commit_offset("G", "T", 0, 1));
    client.ok(Request::new(222).with("topic", "T").with("group", "G").with("timestamp", 0));
    let late = client.reply_to(late).expect(12);
    assert_eq!(late.number("queueOffset"), 1);
    let rows = site.cluster("replicas --json").expect(0).json();
    assert!(rows[1]["lag_bytes"].as_u64() > Some(0) && rows[1]["lag_seconds"].as_f64() > Some(1.0));
    let latency = |name: &str| {
        let name_server = site.name_server.launch.name_server_address();
        ringmq(&format!("latency --json --namesrv {name_server} --broker {name}"))
    };
    let stages = &latency("a").expect(0).json()["all"]["stages_ns"];
    let [write, wait] = ["write", "slave"].map(|it| stages[it]["max"].as_u64().unwrap());
    assert!(write < wait && wait >= 2_000_000_000, "the disk gets the blame: {stages}");
    assert!(latency("b").expect(1).err.ends_with("knows: a, a/1\n"));
    // The first release's tool asks like this, and knows no such stage.
    assert!(client.ok(Request::new(30_001)).json()[0][1]["stages"]["slave"].is_null());

    let stopped = slave.kill();
    eventually("the master has lost its slave", || state(&master)["slaves"] == json!([]));
    client.call(send("T", 0, "c")).expect(11);
    client.ok(delete_topic("U"));
    let by_key = Request::new(12).with("topic", "T").with("key", "k").with("maxNum", 9);
    let by_key = by_key.with("beginTimestamp", 0).with("endTimestamp", i64::MAX);
    let is_hidden = |master: &Server| {
        assert_eq!(texts(master), ["a"]);
        master.broker().call(by_key.clone()).expect(22);
        master.broker().call(Request::new(33).with("offset", late.log_offsets()[0])).expect(1);
        // One that has read further on a slave is not sent back.
        assert_eq!(master.broker().call(pull("T", 0, 2)).expect(19).number("nextBeginOffset"), 2);
    };
    is_hidden(&master);
    let master = master.kill().start();
    is_hidden(&master);

    let slave = stopped.start();
    await_level(&master, &slave);
    send_all(&master, &["d"]);
    assert_eq!(texts(&master), ["a", "b", "c", "d"]);
    assert_eq!(master.broker().ok(by_key).texts(), ["b"]);
    drop(master);
    assert_eq!(texts(&slave), ["a", "b", "c", "d"]);
}

#[test]
fn one_of_several_slaves_is_enough_whatever_its_flush_mode() {
    let site = Site::new(SYNC);
    let (master, first) = site.pair();
    let second = site.node(2).set("--flush", "async").start();
    await_level(&master, &second);
    first.process.signal(Signal::STOP);
    send_all(&master, &["a"]);
    first.process.signal(Signal::CONT);
    await_level(&master, &first);
    drop(second);
    send_all(&master, &["b"]);
    assert_eq!(texts(&first), ["a", "b"]);
    let status = master.broker().ok(Request::new(907)).json();
    assert_eq!(status["haConnectionInfo"][0]["addr"], first.launch.broker_address().to_string());
    assert_eq!(first.broker().ok(Request::new(907)).json()["master"], false);
}

#[test]
fn messages_that_wait_for_a_slave_have_a_limit() {
    let site = Site::new("--replication sync --memory 64MiB");
    let master = site.node(0).start();
    let (mut client, mut stored) = (master.create_topic(1), 0);
    let batch = send_batch("T", 0, &vec![batch_entry(0, b"m", &[]); 1000]);
    while client.call(batch.clone()).head.code == 11 {
        stored += 1000;
        assert!(stored < 200_000);
    }
    client.refused(batch.clone(), 14, "wait for a slave");
    client.ok(put_topic("U", 1));
    let slave = site.node(1).start();
    await_level(&master, &slave);
    assert_eq!(client.ok(batch).number("queueOffset"), stored);
}

#[test]
fn a_peer_confirms_nothing_unless_it_has_the_log_and_stays_within_it() {
    let site = Site::new(SYNC);
    let master = site.node(0).start();
    let mut client = master.create_topic(1);
    client.call(send("T", 0, "a")).expect(11);
    let outline = state(&master)["outline"].take();
    let end = outline["end"]["offset"].as_u64().unwrap();
    let confirm =
        |offset: u64| Request::new(30_013).with("written", offset).with("durable", offset);
    let hello = |outline: &Value| {
        let hello = json!({ "name": "a", "id": 1, "address": "127.0.0.1:1", "term": 0, "outline": outline });
        Request::new(30_011).body(hello.to_string())
    };
    let mut foreign = outline.clone();
    foreign["log_id"] = 7.into();
    assert!(client.ok(hello(&foreign)).json()["verdict"]["Refuse"].is_string());
    client.refused(confirm(end), 1, "no slave");
    assert_eq!(client.ok(hello(&outline)).json()["verdict"], "Resume");
    client.refused(confirm(end + MIB as u64), 1, "past the end");
    master.process.await_line(&["WARN", "past the end"]);
    client.refused(confirm(end), 1, "no slave");
    assert!(texts(&master).is_empty());
}

#[test]
fn a_message_that_has_waited_is_not_read_from_the_padding_of_the_frame_before() {
    let site = Site::new(SYNC);
    let (master, slave) = site.pair();
    send_all(&master, &["cached"]);
    let down = slave.terminate();
    assert_ne!(master.broker().call(send("T", 0, "waited")).head.code, 0);
    await_level(&master, &down.start());
    assert_eq!(texts(&master), ["cached", "waited"]);
}

#[test]
fn a_master_with_no_slave_says_so_and_can_go_on_alone_until_one_has_caught_up() {
    let site = Site::new(SYNC);
    let (old, new) = site.pair();
    assert!(site.cluster("go-alone a --yes").expect(1).err.contains("keeps up"));
    let old = old.kill();
    let promoted = site.cluster("promote a").expect(0);
    assert_mentions(&promoted.err, &["every send gets code 11", "ringmq cluster go-alone a"]);
    new.broker().refused(send("T", 0, "hidden"), 11, "go-alone");
    new.process.await_line(&["WARN", "no send is acknowledged"]);

    assert!(site.cluster("go-alone a").expect(1).err.contains("--yes"));
    for _ in 0..2 {
        site.cluster("go-alone a --yes").expect(0);
    }
    send_all(&new, &["alone"]);
    assert_eq!(texts(&new), ["hidden", "alone"]);
    assert_eq!(state(&new)["roster"]["is_sync"], false);

    let old = old.start();
    new.process.await_line(&["slave 1 has caught up"]);
    eventually("the slave knows", || {
        state(&old)["roster"] == state(&new)["roster"] && state(&old)["roster"]["is_sync"] == true
    });
    assert_eq!(texts(&old), ["hidden", "alone"]);
    drop(old);
    assert_ne!(new.broker().call(send("T", 0, "waits")).head.code, 0);

    site.cluster("go-alone a --yes").expect(0);
    send_all(&new, &["kept"]);
    let new = new.terminate().start();
    new.broker().call(send("T", 0, "waits again")).expect(11);
    assert_eq!(texts(&new), ["hidden", "alone", "waits", "kept"]);
}

#[test]
fn a_slave_that_was_stalled_while_its_master_went_alone_takes_force() {
    let site = Site::new(SYNC);
    let (master, slave) = site.pair();
    slave.process.signal(Signal::STOP);
    master.broker().call(send("T", 0, "late")).expect(12);
    site.cluster("go-alone a --yes").expect(0);
    send_all(&master, &["alone"]);
    drop(master);
    slave.process.signal(Signal::CONT);
    assert_mentions(&site.cluster("promote a").expect(1).err, &["went on alone", "--force"]);
    assert_mentions(&site.cluster("promote a --force --json").expect(0).out, &["went on alone"]);
}
