//! Old messages leave the disk, and all else stays.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::request::*;
use crate::support::{Client, Launch, MIB, Server, eventually, payload};

const SMALL: &str = "--segment-size 1MiB --retention-size 3MiB --memory 64MiB";

/// The inodes of the segments and the spare.
fn log_files(launch: &Launch) -> Vec<u64> {
    let segments = fs::read_dir(launch.dir().join("commitlog")).unwrap();
    let paths = segments.map(|it| it.unwrap().path()).chain([launch.dir().join("spare-segment")]);
    let mut inodes = Vec::from_iter(paths.filter_map(|path| Some(fs::metadata(path).ok()?.ino())));
    inodes.sort_unstable();
    inodes.dedup();
    inodes
}

/// Writes about this many MiB to a queue of `T`.
fn fill(client: &mut Client, queue: u32, mebibytes: usize) {
    client.call_all((0..mebibytes * 20).map(|n| send("T", queue, payload(n as u64, MIB / 20))));
}

#[test]
fn the_log_stays_within_its_size_and_two_segments_by_recycling() {
    let (server, mut client) = Server::with_topic(SMALL, 1);
    fill(&mut client, 0, 8);
    let first = log_files(&server.launch);
    for _ in 0..20 {
        fill(&mut client, 0, 1);
        let files = log_files(&server.launch);
        assert!(files.len() <= 5 && files.iter().all(|it| first.contains(it)), "{files:?}");
    }
    assert!(!server.launch.segment(0).exists());
}

#[test]
fn a_lagging_consumer_is_moved_to_the_oldest_message() {
    let (server, mut client) = Server::with_topic(SMALL, 1);
    fill(&mut client, 0, 10);
    let server = server.terminate().start();
    let mut client = server.broker();
    let min = client.offset(min_offset("T", 0));
    assert!((100..=140).contains(&min), "{min}");
    let moved = client.call(pull("T", 0, min - 1)).expect(21);
    assert_eq!(["nextBeginOffset", "minOffset"].map(|name| moved.number(name)), [min; 2]);
    assert_eq!(client.ok(pull("T", 0, min)).records()[0].body, payload(min, MIB / 20));
}

#[test]
fn topics_groups_and_offsets_outlive_their_segments_across_a_kill() {
    let (server, mut client) = Server::with_topic(SMALL, 2);
    client.call_all((0..3).map(|_| send("T", 1, "old")));
    client.ok(commit_offset("G", "T", 1, 2));
    // The offset is logged within a second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    fill(&mut client, 0, 10);
    eventually("the quiet queue is empty", || client.offset(min_offset("T", 1)) == 3);

    let server = server.kill().start();
    let mut client = server.broker();
    assert_eq!(client.offset(query_offset("G", "T", 1)), 2);
    assert_eq!(client.ok(send("T", 1, "new")).number("queueOffset"), 3);
    assert_eq!(client.ok(pull("T", 1, 3)).texts(), ["new"]);
}

#[test]
fn index_files_go_with_their_segments() {
    let (server, mut client) = Server::with_topic(SMALL, 1);
    let batch = send_batch("T", 0, &vec![batch_entry(0, b"x", &[]); 1000]);
    client.call_all(std::iter::repeat_n(batch, 360));
    let queue = server.terminate();
    let files = fs::read_dir(queue.dir().join("consumequeue/T/0")).unwrap();
    assert_eq!(Vec::from_iter(files.map(|it| it.unwrap().file_name())), ["00000000000006000000"]);
}
