//! A data directory in each format version, which every later build must open whole.
//!
//! `tests/golden/v1` was written by `writing::write_version_1`, and never changes.
//! It is that of a master that was repaired, deposed, and killed as a slave, since only such a
//! life leaves every kind of record and file in one place. `tests/golden/v2` has only what
//! format 2 adds, and the other directories what POP, failover and teams add to that.

/// Makes a list and a match of the same patterns. So a new kind does not compile until it is
/// listed, and then fails until a golden store has it.
macro_rules! kinds {
    ($list:ident, $kind_of:ident, $type:ty, [$($pattern:pat),+ $(,)?]) => {
        const $list: &[&str] = &[$(stringify!($pattern)),+];

        fn $kind_of(value: &$type) -> &'static str {
            match value {
                $($pattern => stringify!($pattern)),+
            }
        }
    };
}

mod coverage;
mod elections;
mod failover;
mod format_2;
mod pop;
mod serving;
mod sharing;
mod writing;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::request::*;
use crate::support::{Client, Launch, MIB, Server, eventually, ringmq};

/// Each round has one record of each kind, and a topic of its name. The segments of the first have
/// expired, the second ends before the newest checkpoint, and the third lies after it.
const ROUNDS: [&str; 3] = ["expired", "checkpointed", "replayed"];
/// A round's queues: of one message, of a batch, of timers that have ended, and of those
/// that wait.
const SINGLE: u32 = 0;
const BATCH: u32 = 1;
const ENDED: u32 = 2;
const WAITING: u32 = 3;

/// More timers than one page of a file has, and more keys than ride in a checkpoint.
const SHELVED_TIMERS: usize = 200;
const RECALLED_TIMER: usize = 130;
const SEALED_KEYS: usize = 4200;
const COMMIT: u32 = 8;

/// Every file of a directory, by its path from there.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn directory(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/{name}"))
}

fn read_files(dir: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(read_files(&entry.path()).into_iter().map(|it| (name.join(it.0), it.1)));
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn write_files(files: &Files, dir: &Path) {
    for (name, bytes) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

/// A body that says which it is, and that Git compresses to nothing.
fn long_body(label: impl std::fmt::Display, bytes: usize) -> String {
    format!("{label} ").chars().cycle().take(bytes).collect()
}

/// Settings that are neighbours on the disk differ, so that a change of order shows.
fn group_settings(round: &str) -> Value {
    json!({
        "attributes": {}, "brokerId": 2, "consumeBroadcastEnable": true, "consumeEnable": false,
        "consumeFromMinEnable": false, "consumeMessageOrderly": true, "consumeTimeoutMinute": 7,
        "groupName": format!("barred-{round}"), "groupRetryPolicy": { "type": "EXPONENTIAL" },
        "groupSysFlag": 1, "notifyConsumerIdsChangedEnable": false, "retryMaxTimes": 5,
        "retryQueueNums": 4, "whichBrokerWhenConsumeSlowly": 3,
    })
}

fn set_permission(bits: u8) -> Request {
    Request::new(25).body(format!("brokerPermission={bits}"))
}

fn ordered_topic_entry(code: i32) -> Request {
    Request::new(code).with("namespace", "ORDER_TOPIC_CONFIG").with("key", "replayed")
}

fn end_transaction(group: &str, log_offset: u64, table_offset: u64, verdict: u32) -> Request {
    let request = Request::new(37).with("producerGroup", group).with("commitOrRollback", verdict);
    request.with("commitLogOffset", log_offset).with("tranStateTableOffset", table_offset)
}

/// `Null` while it restarts.
fn replica_state(node: &Server) -> Value {
    let reply = Client::try_connect(node.launch.broker_address())
        .and_then(|mut client| client.try_call(Request::new(30_010)));
    reply.map_or(Value::Null, |reply| reply.json())
}

/// Makes a slave the master, whatever its old master may have had.
fn promote(node: &Server) {
    let name_server = node.launch.name_server_address();
    ringmq(&format!("cluster promote broker-a --force --namesrv {name_server}")).expect(0);
}

fn store_tool(launch: &Launch, tool: &str) -> String {
    ringmq(&format!("store {tool} --data-dir {}", launch.dir().display())).expect(0).out
}
