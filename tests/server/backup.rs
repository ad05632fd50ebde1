//! The steps of docs/backup.md for a broker without slaves.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::request::*;
use crate::support::{Backup, Launch, Producer, Server, eventually, payload};

#[test]
fn a_stopped_brokers_copy_brings_back_messages_offsets_and_timers_at_another_address() {
    let flags = "--memory 64MiB --segment-size 1MiB --delay-levels 3s";
    let (server, mut client) = Server::with_topic(flags, 2);
    client.call_all((0..30).map(|n| send("T", 0, payload(n, 100_000))));
    client.ok(commit_offset("G", "T", 0, 7));
    let messages = client.read_queue("T", 0);
    // These are too many to stay in a checkpoint.
    let timer = |n| send("T", 1, payload(n, 10_000)).properties(&[("DELAY", "1")]);
    client.call_all((0..50).map(timer));
    let stopped = server.terminate();
    let backup = Backup::of(&stopped);
    drop(stopped);

    let launch = Launch::standalone();
    backup.restore(&launch);
    assert!(fs::read_dir(launch.dir().join("held")).unwrap().count() > 0);
    let restored = launch.start();
    let mut client = restored.broker();
    assert_eq!(client.read_queue("T", 0), messages);
    assert_eq!(client.offset(query_offset("G", "T", 0)), 7);
    let timers = client.await_queue("T", 1, 50);
    assert!(timers.into_iter().map(|it| it.body).eq((0..50).map(|n| payload(n, 10_000))));
    assert_eq!(client.ok(send("T", 0, "next")).number("queueOffset"), 30);
    restored.name_server().ok(route("T"));
}

#[test]
fn a_snapshot_under_load_has_all_that_was_acknowledged_before_it() {
    let (server, _) = Server::with_topic("--segment-size 1MiB", 1);
    let (mut producer, client, acks) = (Producer::new(0), server.broker(), &AtomicU64::new(0));
    let (acknowledged, backup, launch) = std::thread::scope(|scope| {
        scope.spawn(|| producer.flood(client, 0, acks));
        eventually("segments have rolled", || acks.load(Ordering::Relaxed) > 8_000);
        (acks.load(Ordering::Relaxed), Backup::snapshot(&server), server.kill())
    });
    backup.restore(&launch);
    let restored = launch.start();
    let held = producer.audit(&mut restored.broker(), 0);
    assert!(held.start == 0 && held.end >= acknowledged, "{held:?} of {acknowledged}");
}

#[test]
fn a_backup_older_than_the_retention_expires_unless_that_is_lifted() {
    let (server, mut client) = Server::with_topic("", 1);
    client.ok(send("T", 0, "old"));
    let launch = server.terminate();
    let backup = Backup::of(&launch);

    let server = launch.with("--retention 1ms").start();
    eventually("the message has expired", || server.broker().offset(min_offset("T", 0)) == 1);
    let launch = server.kill();
    backup.restore(&launch);
    let server = launch.with("--retention forever").start();
    assert_eq!(server.broker().read_queue("T", 0)[0].text(), "old");
}
