//! Topics with a retention of their own, and the archive in a directory. `scripts/check-archive` has S3.

mod expiry;
mod faults;
mod reading;

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use crate::support::request::*;
use crate::support::{Client, Finished, Launch, Record, Server, eventually, payload, ringmq};

/// The log holds at most four segments.
const SHORT_LOG: &str = "--segment-size 1MiB --retention-size 2MiB --memory 64MiB";
const QUEUES: u32 = 4;
const BODY_BYTES: usize = 4000;
/// About so many messages fill a segment.
const PER_SEGMENT: u64 = 250;
const UNAVAILABLE: i32 = 14;

pub struct Archive(TempDir);

impl Archive {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("archive")
    }

    pub fn flags(&self) -> String {
        format!("{SHORT_LOG} --archive {}", self.path().display())
    }

    /// A server whose topic `T` is kept for ever.
    fn server(&self) -> (Server, Client) {
        let server = Launch::standalone().with(&self.flags()).watched().start();
        let mut client = server.broker();
        client.ok(kept("T", "forever"));
        (server, client)
    }

    /// All its files, by topic and then in log order.
    pub fn objects(&self) -> Vec<PathBuf> {
        fn under(path: &Path) -> Vec<PathBuf> {
            let Ok(entries) = fs::read_dir(path) else {
                return Vec::from_iter(path.exists().then(|| path.into()));
            };
            entries.flatten().flat_map(|entry| under(&entry.path())).collect()
        }
        let mut all = under(&self.path());
        all.sort();
        all
    }

    /// Puts a file in the directory's place, or else undoes that. The name is never free, or an upload
    /// would make the directory anew.
    fn toggle_outage(&self) {
        let aside = self.0.path().join("aside");
        if !aside.exists() {
            fs::write(&aside, "").unwrap();
        }
        renameat_with(CWD, aside, CWD, self.path(), RenameFlags::EXCHANGE).unwrap();
    }
}

pub fn kept(topic: &str, retention: &str) -> crate::support::Request {
    put_topic(topic, QUEUES).with("attributes", format!("+retention={retention}"))
}

/// Message `n` goes to queue `n mod 4`, at offset `n / 4`.
fn numbered(topic: &str, n: u64) -> crate::support::Request {
    let (id, keys, tag) = (
        format!("id-{n}"),
        format!("key-{n} lot-{}", n / 100),
        ["even", "odd"][n as usize / 4 % 2],
    );
    let request = send(topic, n % u64::from(QUEUES), payload(n, BODY_BYTES));
    request.properties(&[("UNIQ_KEY", &id), ("KEYS", &keys), ("TAGS", tag)])
}

/// Sends again while the log waits for the archive. Returns the log offsets.
pub fn fill(client: &mut Client, topic: &str, numbers: std::ops::Range<u64>) -> Vec<u64> {
    let store = |n| {
        let mut offsets = Vec::new();
        eventually("the log has room", || {
            let reply = client.call(numbered(topic, n));
            reply.head.code != UNAVAILABLE && {
                offsets = reply.expect(0).log_offsets();
                true
            }
        });
        offsets[0]
    };
    numbers.map(store).collect()
}

/// Checks that the topic has just the first `count` numbered messages, and returns them in that order.
pub fn read_all(client: &mut Client, topic: &str, count: u64) -> Vec<Record> {
    let mut all = Vec::from_iter((0..QUEUES).flat_map(|queue| client.read_queue(topic, queue)));
    all.sort_by_key(|it| it.log_offset);
    assert_eq!(all.len() as u64, count);
    for (n, record) in (0..).zip(&all) {
        assert_eq!((u64::from(record.queue), record.queue_offset), (n % 4, n / 4));
        assert!(record.body == payload(n, BODY_BYTES), "message {n}");
    }
    all
}

fn run(server: &Server, line: &str) -> Finished {
    ringmq(&format!("{line} -n {}", server.launch.name_server_address()))
}

fn metric(server: &Server, name: &str, labels: &str) -> f64 {
    server.launch.http().scrape().one(&format!("ringmq_archive_{name}"), labels)
}

fn verify(launch: &Launch, archive: &Archive) -> Finished {
    let (dir, archive) = (launch.dir().display(), archive.path());
    ringmq(&format!("store verify --data-dir {dir} --archive {}", archive.display()))
}
