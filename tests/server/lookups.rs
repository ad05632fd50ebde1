//! Messages are found by their offset id, their unique key and their keys.

mod clock;

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Buf;
use ringmq::message::TopicId;
use ringmq::store::key_index::KeyHash;

use crate::support::request::*;
use crate::support::{
    Client, Finished, Launch, MIB, Request, Server, eventually, payload, ringmq, wall_clock,
};

/// A run is full at 131,072 keys, and rides in a checkpoint with up to 4096.
const SMALL: &str = "--memory 64MiB";
const NONE: [&str; 0] = [];

fn keyed(keys: &str, body: impl Into<Vec<u8>>) -> Request {
    send("T", 0, body).properties(&[("KEYS", keys)])
}

/// The bodies that a look-up finds.
#[track_caller]
fn found(client: &mut Client, request: Request) -> Vec<String> {
    let reply = client.call(request);
    let code = if reply.body.is_empty() { 22 } else { 0 };
    reply.expect(code).texts()
}

/// Message `n` has the body `n`, and 1000 keys: `all`, and `n-1` to `n-999`.
fn send_many_keys(client: &mut Client, numbers: Range<u32>) {
    for n in numbers {
        let keys: String = (1..1000).map(|key| format!("{n}-{key} ")).collect();
        client.ok(keyed(&(keys + "all"), n.to_string()));
    }
}

#[track_caller]
fn assert_finds_many_keys(client: &mut Client, end: u32) {
    for n in 0..end {
        assert_eq!(found(client, by_key(&format!("{n}-{}", n + 1))), [n.to_string()]);
    }
    let newest = Vec::from_iter((0..end).rev().take(64).map(|n| n.to_string()));
    assert_eq!(found(client, by_key("all")), newest);
}

fn files(launch: &Launch) -> Vec<PathBuf> {
    let entries = fs::read_dir(launch.dir().join("keyindex")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

fn first_segment(launch: &Launch) -> File {
    File::options().read(true).write(true).open(launch.segment(0)).unwrap()
}

fn read_log(launch: &Launch, range: Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    first_segment(launch).read_exact_at(&mut bytes, range.start).unwrap();
    bytes
}

fn store(launch: &Launch, tool: &str) -> Finished {
    ringmq(&format!("store {tool} --data-dir {}", launch.dir().display()))
}

#[test]
fn a_message_is_found_in_every_way_as_soon_as_it_is_acknowledged() {
    for flush in ["--flush sync", "--flush async"] {
        let (_server, mut client) = Server::with_topic(flush, 1);
        let properties = [("KEYS", "replaced"), ("KEYS", " red  订单 red"), ("UNIQ_KEY", "ID")];
        let offset = client.ok(send("T", 0, "one").properties(&properties)).log_offsets()[0];
        let reply = client.ok(by_key("red"));
        let records = client.read_queue("T", 0);
        assert_eq!(reply.records(), records);
        assert_eq!(reply.number("indexLastUpdateTimestamp"), records[0].stored_at);
        assert!(reply.number("indexLastUpdatePhyoffset") > offset);
        assert_eq!(client.ok(view(offset)).records(), records);

        let typed = |key, index| by_key(key).with("indexType", index);
        for hit in [by_key("订单"), by_key("ID"), by_unique_key("ID"), typed("ID", "U")] {
            assert_eq!(found(&mut client, hit), ["one"]);
        }
        assert_eq!(found(&mut client, typed("red", "K")), ["one"]);
        for miss in [by_key("re"), by_key("replaced"), by_unique_key("red"), typed("ID", "K")] {
            assert_eq!(found(&mut client, miss), NONE);
        }
    }
}

#[test]
fn batch_entries_delayed_messages_traces_and_keys_from_the_broker_are_indexed() {
    let (server, mut client) = Server::with_topic("", 2);
    let entry = |body: &str| batch_entry(0, body.as_bytes(), &[("KEYS", "k"), ("UNIQ_KEY", body)]);
    // A batch that is refused halfway leaves no keys to the next.
    client.call(send_batch("T", 1, &[entry("no"), vec![0; 3]])).expect(13);
    client.ok(send_batch("T", 1, &[entry("a"), batch_entry(0, b"bare", &[]), entry("b")]));
    client.ok(send("T", 0, "again").properties(&[("CLUSTER", "old"), ("KEYS", "k")]));
    let timer = send("T", 0, "late").properties(&[("TIMER_DELAY_MS", "20"), ("KEYS", "k")]);
    let held_at = client.ok(timer).log_offsets()[0];
    let given = client.await_queue("T", 0, 2)[0].properties["UNIQ_KEY"].clone();
    let trace = send("RMQ_SYS_TRACE_TOPIC", 0, "trace").properties(&[("KEYS", "a k")]);
    client.ok(trace);

    let check = |client: &mut Client| {
        assert_eq!(found(client, by_key("k")), ["late", "again", "b", "a"]);
        assert_eq!(found(client, by_unique_key("a")), ["a"]);
        assert_eq!(found(client, by_unique_key("no")), NONE);
        assert_eq!(found(client, by_unique_key(&given)), ["again"]);
        assert_eq!(found(client, by_key("a").with("topic", "RMQ_SYS_TRACE_TOPIC")), ["trace"]);
        assert_eq!(client.ok(view(held_at)).texts(), ["late"]);
    };
    check(&mut client);
    check(&mut server.kill().start().broker());
}

#[test]
fn the_newest_within_the_time_range_and_the_count_are_returned() {
    let (_server, mut client) = Server::with_topic("", 1);
    for n in 0..10 {
        let message = send("T", 0, n.to_string()).properties(&[("KEYS", "k"), ("UNIQ_KEY", "ID")]);
        client.call_all(vec![message; 10]);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    let newest_first = Vec::from_iter(client.read_queue("T", 0).into_iter().rev());
    for (request, count) in [
        (by_key("k").with("maxNum", 3), 3),
        (by_key("k").with("maxNum", 1000).with("beginTimestamp", -1), 64),
        (by_unique_key("ID"), 32),
    ] {
        assert_eq!(client.ok(request).records(), newest_first[..count]);
    }
    let between = |from, to| by_key("k").with("beginTimestamp", from).with("endTimestamp", to);
    let (from, to) = (newest_first[79].stored_at, newest_first[50].stored_at);
    assert_eq!(client.ok(between(from, to)).records(), newest_first[50..80]);
    for (from, to) in [(to, from), (0, newest_first[99].stored_at - 1), (wall_clock(), 1 << 62)] {
        assert_eq!(found(&mut client, between(from, to)), NONE);
    }
}

#[test]
fn a_reply_fits_in_a_frame() {
    let (_server, mut client) = Server::with_topic("", 1);
    for n in 0..5 {
        client.ok(keyed("k", payload(n, 4 * MIB)));
    }
    let records = client.ok(by_key("k")).records();
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.queue_offset)), [4, 3, 2]);
}

#[test]
fn replies_do_not_pile_up_for_a_peer_that_does_not_read() {
    let (server, mut client) = Server::with_topic(SMALL, 1);
    let offset = client.ok(keyed("k", payload(0, 4 * MIB))).log_offsets()[0];
    client.ok(by_key("k"));
    for request in [view(offset), by_key("k")] {
        let mut deaf = server.broker();
        let opaques = deaf.post_all(vec![request.clone(); 16]).unwrap();
        // Requests take turns, so this one ends about when the last of those does.
        client.call(request);
        let codes = Vec::from_iter(opaques.map(|opaque| deaf.reply_to(opaque).head.code));
        assert!(codes.contains(&0) && codes.contains(&14), "{codes:?}");
    }
}

#[test]
fn what_is_not_served_is_refused() {
    let (_server, mut client) = Server::with_topic("", 1);
    client.ok(keyed("k", "body"));
    client.refused(by_key("k").with("indexType", "T"), 3, "indexType");
    client.refused(by_key("k").with("lastKey", "x"), 3, "lastKey");
    client.refused(by_key("k").with("maxNum", 0), 29, "maxNum");
    client.refused(by_key("k").with("maxNum", -1), 29, "maxNum");
    client.refused(by_key("k").without("key"), 1, "key");
    client.refused(by_key("k").with("topic", "nowhere"), 22, "nowhere");
}

#[test]
fn a_made_up_offset_gets_an_error_even_where_a_body_imitates_a_record() {
    const ENVELOPE: u64 = 12;
    const FRAME_HEADER: u64 = 60;
    const HEAD: u64 = 88;
    let (server, mut client) = Server::with_topic("", 1);
    let mut offsets = vec![0, 1, 4096, 4096 + FRAME_HEADER + ENVELOPE, 1 << 22, 1 << 62, u64::MAX];
    // The copy names its own place, which is guessed right unless an empty frame comes between.
    eventually("an imitation lies where it claims to", || {
        let real = client.ok(keyed("k", "real")).log_offsets()[0];
        let end = real + client.ok(view(real)).body.len() as u64;
        let claimed = end + FRAME_HEADER + ENVELOPE + HEAD + ENVELOPE;
        let mut copy = read_log(&server.launch, real - ENVELOPE..end);
        copy[40..48].copy_from_slice(&claimed.to_be_bytes());
        offsets.extend([real - ENVELOPE, real - 1, real + 1, claimed]);
        client.ok(send("T", 0, copy)).log_offsets()[0] + HEAD + ENVELOPE == claimed
    });
    offsets.into_iter().for_each(|offset| client.refused(view(offset), 1, "no message"));
}

#[test]
fn keys_with_one_hash_are_told_apart() {
    let (server, mut client) = Server::with_topic("", 1);
    let offset = client.ok(send("T", 0, "first")).log_offsets()[0];
    let topic = TopicId(read_log(&server.launch, offset - 4..offset).as_slice().get_u32());
    let mut seen = HashMap::new();
    let mut keys = (0..u32::MAX).map(|n| format!("order-{n}"));
    let collision = keys.find_map(|key| {
        seen.insert(KeyHash::of(topic, key.as_bytes()), key.clone()).map(|other| (key, other))
    });
    let (one, other) = collision.unwrap();

    client.ok(keyed(&one, "one"));
    assert_eq!(found(&mut client, by_key(&other)), NONE);
    client.ok(keyed(&other, "other"));
    assert_eq!(found(&mut client, by_key(&one).with("maxNum", 1)), ["one"]);
    assert_eq!(found(&mut client, by_key(&other)), ["other"]);
}

#[test]
fn a_topic_that_is_created_again_has_none_of_the_old_messages() {
    let (server, mut client) = Server::with_topic("", 1);
    let old = client.ok(keyed("k", "old")).log_offsets()[0];
    client.ok(delete_topic("T"));
    assert_eq!(found(&mut client, by_key("k")), NONE);
    client.ok(put_topic("T", 1));
    client.ok(keyed("k", "new"));
    let check = |client: &mut Client| {
        assert_eq!(found(client, by_key("k")), ["new"]);
        client.refused(view(old), 1, "no message");
    };
    check(&mut client);
    check(&mut server.kill().start().broker());
}

#[test]
fn keys_survive_stops_and_kills_which_leave_no_small_or_stray_files() {
    let mut launch = Server::with_topic(SMALL, 1).0.terminate();
    for n in 0..3 {
        let server = launch.start();
        send_many_keys(&mut server.broker(), n..n + 1);
        assert_finds_many_keys(&mut server.broker(), n + 1);
        launch = server.terminate();
        assert!(files(&launch).is_empty());
    }
    let server = launch.start();
    send_many_keys(&mut server.broker(), 3..150);
    assert_finds_many_keys(&mut server.broker(), 150);
    assert_eq!(files(&server.launch).len(), 1);

    let launch = server.kill();
    let stray = launch.dir().join(format!("keyindex/{:020}", 7));
    fs::write(&stray, "half a file").unwrap();
    let server = launch.start();
    assert_finds_many_keys(&mut server.broker(), 150);
    let launch = server.terminate();
    assert!(files(&launch).len() == 2 && !stray.exists());

    let server = launch.with("--memory 128MiB").start();
    assert_finds_many_keys(&mut server.broker(), 150);
    assert!(!server.process.log().contains("rebuilding"));
}

#[test]
fn keys_and_their_files_expire_with_the_log() {
    let flags = format!("{SMALL} --segment-size 1MiB --retention-size 2MiB");
    let (server, mut client) = Server::with_topic(&flags, 1);
    send_many_keys(&mut client, 0..10);
    let server = server.terminate().start();
    let mut client = server.broker();
    let [file] = files(&server.launch).try_into().unwrap();
    let oldest = client.ok(by_key("0-1")).records()[0].log_offset;

    // These ride in the checkpoints, the expired with the retained.
    for n in 0..60 {
        client.ok(keyed("all", payload(n, MIB / 8)));
    }
    eventually("the file is gone", || !file.exists());
    assert_eq!(found(&mut client, by_key("0-1")), NONE);
    client.refused(view(oldest), 1, "no message");
    eventually("just the retained messages are found", || {
        let records = client.ok(by_key("all")).records();
        let retained = client.offset(min_offset("T", 0))..70;
        records.iter().map(|record| record.queue_offset).eq(retained.rev())
    });
}

/// A stopped store with ten messages, and the one file of their keys.
fn with_file() -> (Launch, PathBuf) {
    let (server, mut client) = Server::with_topic(SMALL, 1);
    send_many_keys(&mut client, 0..10);
    let launch = server.terminate();
    let [file] = files(&launch).try_into().unwrap();
    (launch, file)
}

#[test]
fn a_start_rebuilds_a_missing_or_short_file() {
    let (mut launch, file) = with_file();
    let harms: [(&str, &dyn Fn()); 3] = [
        ("is missing", &|| fs::remove_file(&file).unwrap()),
        ("is 5 bytes long", &|| fs::write(&file, "short").unwrap()),
        ("is missing", &|| fs::remove_dir_all(file.parent().unwrap()).unwrap()),
    ];
    for (finding, harm) in harms {
        harm();
        let report = store(&launch, "verify").expect(1).out;
        assert!(report.contains("keyindex/") && report.contains(finding), "{report}");
        let server = launch.start();
        assert_finds_many_keys(&mut server.broker(), 10);
        launch = server.terminate();
        store(&launch, "verify").expect(0);
    }
}

#[test]
fn a_damaged_bucket_is_named_with_its_cure() {
    let (launch, file) = with_file();
    let intact = fs::read(&file).unwrap();
    let name = file.strip_prefix(launch.dir()).unwrap().to_str().unwrap();
    // Each field of a slot, and an entry.
    for at in [0, 3, 4, 7, 11, intact.len() - 1] {
        let mut bytes = intact.clone();
        bytes[at] ^= 1;
        fs::write(&file, bytes).unwrap();
        let Finished { out, err, .. } = store(&launch, "verify").expect(1);
        assert!(out.contains(&format!("{name} is damaged in bucket")), "{out}");
        assert!(err.contains("rebuild-index"), "{err}");
    }
    fs::write(&file, vec![0; intact.len()]).unwrap();
    let server = launch.start();
    server.broker().refused(by_key("all"), 1, name);
    server.broker().refused(by_key("all"), 1, "ringmq store rebuild-index");
    // The file is not read for a later time.
    let later = by_key("all").with("beginTimestamp", wall_clock());
    assert_eq!(found(&mut server.broker(), later), NONE);

    let launch = server.terminate();
    store(&launch, "rebuild-index").expect(0);
    store(&launch, "verify").expect(0);
    assert_finds_many_keys(&mut launch.start().broker(), 10);
}

#[test]
fn a_damaged_record_is_an_error_until_a_repair_gives_it_up() {
    let (server, mut client) = Server::with_topic("", 1);
    let offsets = ["a", "b", "c"].map(|body| client.ok(keyed("k", body)).log_offsets()[0]);
    let launch = server.terminate();
    first_segment(&launch).write_all_at(b"x", offsets[1] + 88).unwrap();
    let server = launch.start();
    server.broker().refused(by_key("k"), 1, "commitlog/00000000000000000000 is damaged");

    let launch = server.terminate();
    store(&launch, "repair").expect(0);
    assert_eq!(found(&mut launch.start().broker(), by_key("k")), ["c", "a"]);
}
