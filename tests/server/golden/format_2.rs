//! The golden store of format 2: a checkpoint of each format, and on both sides of the newer one a
//! message, a record kind and a topic's field that only a later release would know.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use ringmq::message::record::Draft;
use ringmq::message::{QueueKey, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Topic};
use ringmq::store::commit_log::{Batch, Effect, IoKind};
use ringmq::store::disk::Directory;
use ringmq::store::format::Tagged;
use ringmq::store::{self, Config, FlushMode, Opened};

use super::*;

/// Each round has a topic of its name, with that name as its one message and as its field.
const TOPICS: [&str; 3] = ["plain", "checkpointed", "replayed"];
const FOLLOW: i32 = 30_011;
const FLAGS: &str = "--retention forever";

fn open(dir: &Path) -> Opened {
    let config = Config { reserve_bytes: 0, ..Config::new(FlushMode::Sync, 64 << 10) };
    store::open(Arc::new(Directory::lock(dir).unwrap()), config, &mut || 7).unwrap()
}

fn field_of(name: &str) -> Option<Tagged> {
    (name != "plain").then(|| Tagged::optional("later", &name))
}

fn append_round(Opened { writer, indexer, .. }: &mut Opened, id: TopicId, name: &str) {
    let (mut batch, host) = (Batch::default(), SocketAddr::from(([127, 0, 0, 1], 1)).into());
    let (extensions, plain) = (Vec::from_iter(field_of(name)), Topic::default());
    let topic = Topic {
        id,
        name: name.into(),
        read_queues: 1,
        write_queues: 1,
        perm: 6,
        extensions,
        ..plain
    };
    batch.push_change(Change::PutTopic(topic.into()));
    field_of(name).into_iter().for_each(|kind| batch.push_change(Change::Tagged(kind)));
    let draft = Draft {
        topic: name,
        queue: 0,
        flag: 0,
        sys_flag: 0,
        born_at: 0,
        born_host: &host,
        store_host: &host,
        reconsume_times: 0,
        half_offset: Default::default(),
        body: name.as_bytes(),
        properties: [b"", b""],
    };
    batch.push_whole_message(id, &draft);
    batch.finish_append(QueueKey { topic: id, queue: 0 });

    let (mut now, wall, mut effects) = (Instant::now(), Timestamp(1_700_000_000_000), Vec::new());
    writer.append(0, batch, wall);
    while !writer.is_settled() || writer.deadline().is_some() {
        now = writer.deadline().unwrap_or(now).max(now);
        writer.poll(now, &mut effects);
        for effect in std::mem::take(&mut effects) {
            match effect {
                Effect::Io(io) => {
                    let IoKind::Write { position, data, .. } = io.kind else { unreachable!() };
                    let result = io.segment.file().write_at(&data, position).map(|()| data.len());
                    writer.complete(io.id, result, now, &mut effects).unwrap();
                }
                Effect::Index(frames) => _ = indexer.apply(&frames, now, wall).unwrap(),
                _ => {}
            }
        }
    }
}

#[test]
#[ignore = "writes tests/golden; it is how version 2 was made"]
fn write_version_2() {
    let make = || {
        let dir = tempfile::tempdir().unwrap();
        let mut store = open(dir.path());
        for (id, name) in (1..).map(TopicId).zip(TOPICS) {
            append_round(&mut store, id, name);
            if name != "replayed" {
                store.maintenance.close().unwrap();
            }
        }
        read_files(dir.path())
    };
    writing::write_once(&directory("v2"), make).unwrap();
}

fn check_messages(node: &Server) {
    for name in TOPICS {
        let records = node.broker().read_queue(name, 0);
        assert_eq!(Vec::from_iter(records.iter().map(|it| it.text())), [name]);
    }
}

/// The checkpoints of a stopped broker are in format 2, and have the topics' fields.
fn check_fields(launch: &Launch) {
    let files = read_files(launch.dir());
    let (_, newest) = files.iter().rfind(|(path, _)| path.starts_with("checkpoint")).unwrap();
    assert_eq!(newest[8..12], [0, 0, 0, 2]);
    let catalog = open(launch.dir()).catalog;
    for name in TOPICS {
        assert_eq!(catalog.topic(name).unwrap().extensions, Vec::from_iter(field_of(name)));
    }
}

#[test]
fn version_2_serves_all_that_it_holds_from_either_checkpoint_and_keeps_its_fields() {
    for is_newest_lost in [false, true] {
        let (mut files, launch) = (read_files(&directory("v2")), Launch::standalone());
        if is_newest_lost {
            files.iter_mut().rfind(|(path, _)| path.starts_with("checkpoint")).unwrap().1.clear();
        }
        write_files(&files, launch.dir());
        let node = launch.with(FLAGS).start();
        check_messages(&node);
        node.broker().ok(put_topic("replayed", 2));
        check_fields(&node.terminate());
    }
}

#[test]
fn the_tools_read_version_2_and_keep_its_fields() {
    let launch = Launch::standalone();
    write_files(&read_files(&directory("v2")), launch.dir());
    assert!(store_tool(&launch, "verify").contains("no damage"));
    assert_eq!(store_tool(&launch, "dump").matches(r#"tagged name="later""#).count(), 2);
    store_tool(&launch, "rebuild-index");
    check_fields(&launch);
}

#[test]
fn a_master_in_format_2_copies_it_to_a_slave_and_refuses_one_of_the_first_release() {
    let name_server = Launch::name_server().start();
    let node = || Launch::broker(&[name_server.launch.name_server_address()]).with(FLAGS);
    let launch = node();
    write_files(&read_files(&directory("v2")), launch.dir());
    let master = launch.start();

    let hello = json!({ "name": "broker-a", "id": 2, "address": "127.0.0.1:1", "term": 0 });
    let greeting = Request::new(FOLLOW).body(hello.to_string());
    master.broker().refused(greeting, 1, "log uses format-2, which the slave's build cannot read");

    let slave = node().set("--id", 1).start();
    let end = |node| replica_state(node)["outline"]["end"].take();
    eventually("the slave has the master's log", || end(&slave) == end(&master));
    check_messages(&slave);
    check_fields(&slave.terminate());
}
