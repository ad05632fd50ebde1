//! Data directories in each format version, which every later build must open whole.
//!
//! `tests/golden/v<N>` was written by `write_the_current_version`. Once a version is released its
//! directory never changes.

use std::fs;
use std::path::{Path, PathBuf};

use ringmq::store::FORMAT_VERSION;
use serde_json::json;

use crate::support::request::*;
use crate::support::{Client, Launch, payload};

fn golden(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/v{version}"))
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// One record of each kind. The store holds one such round before its checkpoint and one after.
fn write_round(client: &mut Client, round: u64) {
    let (topic, gone) = (format!("kept-{round}"), format!("gone-{round}"));
    client.ok(put_topic(&topic, 2));
    client.ok(send(&topic, 0, payload(round, 300)).tagged("single"));
    let entries = ["a", "b"].map(|tag| batch_entry(0, tag.as_bytes(), &[("TAGS", tag)]));
    client.ok(send_batch(&topic, 1, &entries));
    client.ok(put_topic(&gone, 1));
    client.ok(send(&gone, 0, "deleted with its topic"));
    client.ok(delete_topic(&gone));
    client.ok(put_group(json!({ "groupName": format!("barred-{round}"), "consumeEnable": false })));
    let retired = format!("retired-{round}");
    client.ok(commit_offset(&retired, &topic, 1, 2));
    client.ok(Request::new(207).with("groupName", retired));
    client.ok(Request::new(25).body("brokerPermission=4"));
    client.ok(Request::new(25).body("brokerPermission=6"));
    client.ok(commit_offset("readers", &topic, 1, 1));
}

fn check_round(client: &mut Client, round: u64) {
    let (topic, gone) = (format!("kept-{round}"), format!("gone-{round}"));
    let bodies = Vec::from_iter(client.read_queue(&topic, 0).into_iter().map(|record| record.body));
    assert_eq!(bodies, [payload(round, 300)]);
    assert_eq!(client.ok(pull(&topic, 1, 0).with("subscription", "b")).texts(), ["b"]);
    client.refused(pull(&gone, 0, 0), 17, &gone);
    client.refused(
        pull(&topic, 0, 0).with("consumerGroup", format!("barred-{round}")),
        16,
        "barred",
    );
    let retired = format!("retired-{round}");
    assert!(!client.ok(Request::new(201)).text().contains(&retired));
    client.ok(put_group(json!({ "groupName": retired })));
    assert_eq!(client.offset(query_offset(&retired, &topic, 1)), 2);
    assert_eq!(client.offset(query_offset("readers", &topic, 1)), 1);
    assert_eq!(client.ok(send(&topic, 1, "new")).number("queueOffset"), 2);
}

#[test]
fn a_store_of_every_format_version_opens_whole() {
    for version in 1..=FORMAT_VERSION {
        let launch = Launch::standalone().with("--retention forever");
        copy_tree(&golden(version), launch.dir());
        let server = launch.start();
        (0..2).for_each(|round| check_round(&mut server.broker(), round));
    }
}

#[test]
#[ignore = "writes tests/golden; run it once for a new format version"]
fn write_the_current_version() {
    let server = Launch::standalone().with("--segment-size 1MiB").start();
    write_round(&mut server.broker(), 0);
    let server = server.terminate().start();
    write_round(&mut server.broker(), 1);
    // Offsets are logged within a second, and the kill leaves the second round to be replayed.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let (launch, golden) = (server.kill(), golden(FORMAT_VERSION));
    assert!(!golden.exists(), "{} exists: delete it only if it is unreleased", golden.display());
    fs::remove_file(launch.dir().join("reserve")).unwrap();
    copy_tree(launch.dir(), &golden);
}
