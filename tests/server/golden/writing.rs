//! Takes the real binary through the life that leaves a golden store.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::support::{Reply, wall_clock};

const FLAGS: &str = "--segment-size 1MiB --retention-size 1MiB --memory 64MiB \
                     --transaction-timeout 100ms --transaction-check-interval 1h";
/// A copy calls on the replicas that its log names, so they get an address that no test uses.
const OWN_IP: Ipv4Addr = Ipv4Addr::new(127, 71, 79, 76);
/// The timers that are to wait fall due this long after the start, when the writing is over. So
/// every later test finds them overdue, whatever its date.
const WRITING_MS: u64 = 45_000;
const ROLLBACK: u32 = 12;

#[test]
#[ignore = "writes tests/golden; it is how version 1 was made"]
fn write_version_1() {
    write_once(&directory("v1"), live).unwrap();
}

#[test]
fn a_version_that_exists_is_not_written_again() {
    for version in ["v1", "v2", pop::NAME] {
        let refusal = write_once(&directory(version), || panic!("it began to write")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::AlreadyExists);
    }
}

pub fn write_once(dir: &Path, make: impl FnOnce() -> Files) -> io::Result<()> {
    if dir.exists() {
        let why = format!("{} is frozen; a new format needs a new FORMAT_VERSION", dir.display());
        return Err(io::Error::new(ErrorKind::AlreadyExists, why));
    }
    write_files(&make(), dir);
    Ok(())
}

fn live() -> Files {
    let due = wall_clock() + WRITING_MS;
    let node = Launch::standalone_on(OWN_IP.into()).with(FLAGS).start();
    node.name_server().ok(ordered_topic_entry(100).with("value", "broker-a:4"));
    node.name_server().ok(Request::new(318).body("orderMessageEnable=true"));
    write_round(&node, ROUNDS[0], due);
    let shelved = shelve_timers(&mut node.broker(), due);
    node.broker().ok(put_topic("ballast", 1));
    while add_ballast(&node) < 2 * MIB as u64 {}

    let node = damage_and_repair(node).start();
    node.broker().ok(recall("shelved", &shelved[RECALLED_TIMER]));
    seal_keys(&mut node.broker());
    let (node, master) = depose(node.terminate().start());
    write_round(&master, ROUNDS[1], due);
    // An expiry brings a checkpoint in mid-run, the only kind in which index entries ride.
    while node.launch.segment(MIB as u64).exists() {
        add_ballast(&master);
        await_level(&master, &node);
        sleep(Duration::from_millis(200));
    }
    write_round(&master, ROUNDS[2], due);
    eventually("the last offset has been logged", || {
        let reply = node.broker().call(query_offset("readers", ROUNDS[2], BATCH));
        reply.fields.get("offset").is_some_and(|offset| offset == "1")
    });
    await_level(&master, &node);
    master.kill();
    lend_offsets(&node);

    let files = read_files(node.kill().dir());
    let rest = due.checked_sub(wall_clock()).expect("the timers have not fallen due too early");
    sleep(Duration::from_millis(rest));
    files
}

fn write_round(master: &Server, round: &str, due: u64) {
    let mut client = master.broker();
    client.ok(set_permission(6));
    let topic = put_topic(round, 4).with("readQueueNums", 5).with("topicSysFlag", 2);
    client.ok(topic.with("order", true).with("attributes", "+message.type=FIFO"));
    let labels = [("TAGS", "single"), ("KEYS", "one two"), ("UNIQ_KEY", round)];
    client.ok(send(round, SINGLE, round).with("h", 7).properties(&labels));
    client.ok(send_batch(round, BATCH, &batch(["a", "b"])));
    write_timers(&mut client, round, due);
    write_halves(master, round);

    let gone = format!("gone-{round}");
    client.ok(put_topic(&gone, 1));
    client.ok(send(&gone, 0, "deleted with its topic"));
    client.ok(delete_topic(&gone));
    write_groups(&mut client, round);
    client.ok(set_permission(4));
}

fn batch<const N: usize>(tags: [&str; N]) -> [Vec<u8>; N] {
    tags.map(|tag| batch_entry(0, tag.as_bytes(), &[("TAGS", tag)]))
}

fn timer(topic: &str, queue: u32, body: &str, due: u64) -> Request {
    send(topic, queue, body).properties(&[("TIMER_DELIVER_MS", &due.to_string())])
}

fn recall(topic: &str, sent: &Reply) -> Request {
    Request::new(370).with("topic", topic).with("recallHandle", &sent.fields["recallHandle"])
}

fn write_timers(client: &mut Client, round: &str, due: u64) {
    client.ok(send(round, ENDED, "delivered").properties(&[("TIMER_DELAY_MS", "20")]));
    client.await_queue(round, ENDED, 1);
    let recalled = client.ok(timer(round, ENDED, "recalled", due));
    client.ok(recall(round, &recalled));
    client.ok(timer(round, WAITING, "timer", due));
}

/// Each has a producer group of its own, whose only connection then closes.
fn write_halves(master: &Server, round: &str) {
    let half = |fate: &str, queue, immunity_seconds| {
        let (mut producer, group) = (master.broker(), format!("{fate}-{round}"));
        let properties = [
            ("TRAN_MSG", "true"),
            ("PGROUP", &*group),
            ("UNIQ_KEY", &*group),
            ("CHECK_IMMUNITY_TIME_IN_SECONDS", immunity_seconds),
        ];
        let request = send(round, queue, fate).with("a", &group).with("f", 4);
        let sent = producer.ok(request.properties(&properties));
        (producer, group, sent)
    };
    for (fate, verdict) in [("committed", COMMIT), ("rolled-back", ROLLBACK)] {
        let (mut producer, group, sent) = half(fate, ENDED, "10");
        let (log_offset, table_offset) = (sent.log_offsets()[0], sent.number("queueOffset"));
        producer.ok(end_transaction(&group, log_offset, table_offset, verdict));
    }
    half("unasked", WAITING, "10");
    assert_eq!(half("asked", WAITING, "1").0.notice().head.code, 39);
}

fn write_groups(client: &mut Client, round: &str) {
    client.ok(put_group(group_settings(round)));
    for (fate, cleans) in [("retired", false), ("deleted", true)] {
        let group = format!("{fate}-{round}");
        client.ok(commit_offset(&group, round, BATCH, 2));
        client.ok(Request::new(207).with("groupName", group).with("cleanOffset", cleans));
    }
    let reset = format!("reset-{round}");
    client.ok(commit_offset(&reset, round, BATCH, 2));
    client.ok(Request::new(222).with("topic", round).with("group", reset).with("timestamp", 0));
    client.ok(commit_offset("readers", round, BATCH, 1));
}

fn shelve_timers(client: &mut Client, due: u64) -> Vec<Reply> {
    client.ok(put_topic("shelved", 1));
    let timers = (0..SHELVED_TIMERS).map(|n| timer("shelved", 0, &long_body(n, 700), due));
    client.call_all(timers)
}

/// Its frame is large enough to be padded. Returns its log offset.
fn add_ballast(master: &Server) -> u64 {
    master.broker().ok(send("ballast", 0, long_body("ballast", 40_000))).log_offsets()[0]
}

/// Leaves mended frames, a lost message, and a filler.
fn damage_and_repair(node: Server) -> Launch {
    let mut client = node.broker();
    client.ok(put_topic("repaired", 2));
    let lost = client.ok(send_batch("repaired", 0, &batch(["a", "lost", "c"]))).log_offsets()[1];
    // These are delivered in one frame, which has a short record, a `Finish`, between them.
    let due = wall_clock() + 500;
    client.call_all(["first", "second"].map(|body| timer("repaired", 1, body, due)));
    let first = client.await_queue("repaired", 1, 2).remove(0);
    let finish = first.log_offset + first.size as u64;

    let launch = node.terminate();
    for at in [lost, finish] {
        let (base, position) = (at - at % MIB as u64, at % MIB as u64);
        let segment = fs::File::options().write(true).open(launch.segment(base)).unwrap();
        segment.write_all_at(b"rot!", position).unwrap();
    }
    store_tool(&launch, "repair");
    launch
}

fn seal_keys(client: &mut Client) {
    client.ok(put_topic("keyed", 1));
    let keys = Vec::from_iter((0..SEALED_KEYS).map(|n| n.to_string())).join(" ");
    client.ok(send("keyed", 0, "keyed").properties(&[("KEYS", &keys)]));
}

/// Returns the node as a slave that has cut its log, and the master of the next term.
fn depose(node: Server) -> (Server, Server) {
    let heir = Launch::standalone_on(OWN_IP.into()).with(FLAGS).with("--id 1");
    let heir = heir.set("--namesrv", node.launch.name_server_address()).start();
    await_level(&node, &heir);
    let heir = heir.kill();
    node.broker().ok(send("keyed", 0, "cut away"));
    let (node, heir) = (node.kill(), heir.start());
    promote(&heir);
    let node = node.start();
    await_level(&heir, &node);
    (node, heir)
}

fn await_level(master: &Server, slave: &Server) {
    eventually("the slave has the master's log", || {
        let (master, slave) = (replica_state(master), replica_state(slave));
        master["slaves"][0]["lag_bytes"] == 0 && master["outline"]["end"] == slave["outline"]["end"]
    });
}

/// One for a group that the log knows, and one for a group that only the slave does.
fn lend_offsets(slave: &Server) {
    for group in ["readers", "newcomer"] {
        slave.broker().ok(commit_offset(group, ROUNDS[2], ENDED, 2));
        eventually("the offset is saved", || {
            let saved = fs::read_to_string(slave.launch.dir().join("replica-offsets"));
            saved.is_ok_and(|text| text.contains(group))
        });
    }
}
