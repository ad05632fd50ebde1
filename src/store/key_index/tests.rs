//! The index over a log that is only imagined, and so can be as long as a case needs.

use std::cell::Cell;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tempfile::TempDir;

use super::index::KeyIndex;
use super::search::{Among, Located, Query};
use crate::message::record::{Draft, Record, Stamps};
use crate::message::{Labels, LogOffset, QueueOffset, Timestamp, TopicId};
use crate::store::applied::{Applied, Descriptor, KeyHash, Unindexed, push_keys};
use crate::store::config::USUAL_RUN_BYTES;
use crate::store::disk::{Directory, Disk};
use crate::store::error::ReadError;
use crate::store::folders::KEYS as DIRECTORY;
use crate::store::format::v1::KeyRuns;

const TOPIC: TopicId = TopicId(7);

/// Message `n` lies at `n` times the stride, was stored at the time `n`, and has the key `hot`.
struct Imagined {
    index: KeyIndex,
    stride: u64,
    reads: Cell<usize>,
    _directory: TempDir,
}

impl Imagined {
    fn new(messages: u64, per_frame: u64, stride: u64, run_bytes: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let disk = Arc::new(Directory::lock(directory.path()).unwrap());
        disk.create_dir(DIRECTORY).unwrap();
        let index = KeyIndex::new(disk, run_bytes, KeyRuns::default(), Timestamp(0));
        let log = Self { index, stride, reads: Cell::new(0), _directory: directory };
        for first in (0..messages).step_by(per_frame as usize) {
            let mut frame = Applied { first_stored_at: Timestamp(first), ..Applied::default() };
            for n in first..first + per_frame {
                let bytes = log.message(n).record;
                let record = Record::parse(&bytes).unwrap();
                let labels = Labels::of(record.properties());
                push_keys(&mut frame.keys, TOPIC, &labels, frame.messages.len());
                frame.messages.push(Descriptor::of(TOPIC, &record));
                frame.stored_at = Timestamp(n);
            }
            log.index.add(&frame);
            log.index.write_closed().unwrap();
        }
        log
    }

    fn message(&self, n: u64) -> Located {
        let (host, mut record) = (SocketAddr::from(([127, 0, 0, 1], 1)).into(), Vec::new());
        let draft = Draft {
            topic: "T",
            queue: 0,
            flag: 0,
            sys_flag: 0,
            born_at: 0,
            born_host: &host,
            store_host: &host,
            reconsume_times: 0,
            half_offset: LogOffset(0),
            body: b"body",
            properties: [b"KEYS\x01hot\x02", b""],
        };
        draft.encode(&mut record);
        let log_offset = LogOffset(n * self.stride);
        Stamps { queue_offset: QueueOffset(n), log_offset, stored_at: Timestamp(n) }
            .write(&mut record);
        Located { topic: TOPIC, record: record.into(), is_deferred: false }
    }

    fn find(&self, among: Among, times: RangeInclusive<u64>) -> Result<Vec<u64>, ReadError> {
        let (key, stored) = (b"hot".into(), Timestamp(*times.start())..=Timestamp(*times.end()));
        let query = Query { topic: TOPIC, key, among, stored, most: 64, most_bytes: usize::MAX };
        self.reads.set(0);
        let tail = Unindexed { start: LogOffset(u64::MAX), frames: Vec::new() };
        let found = self.index.search(&query, tail.start, &tail, &|offset| {
            self.reads.update(|reads| reads + 1);
            Ok(Some(self.message(offset.0 / self.stride)))
        })?;
        Ok(found.iter().map(|it| Record::parse(it).unwrap().stamps().queue_offset.0).collect())
    }
}

#[test]
fn the_hash_is_the_one_that_files_were_written_with() {
    assert_eq!(KeyHash::of(TopicId(0), b""), KeyHash(0x38D3_94C2));
    assert_eq!(KeyHash::of(TOPIC, b"order-1234567"), KeyHash(0xD29F_A8C2));
}

#[test]
fn a_key_that_every_message_has_costs_few_reads() {
    // Two files of 40,000 entries, and the rest in memory.
    let log = Imagined::new(100_000, 100, 200, 320_000);
    assert_eq!(log.index.runs.read().sealed.len(), 2);
    for first in [0, 12_345, 39_998, 40_000, 79_999, 99_997] {
        let found = log.find(Among::Words, first..=first + 2).unwrap();
        assert_eq!(found, [first + 2, first + 1, first]);
        assert!(log.reads.get() <= 20, "{} reads from {first}", log.reads.get());
    }
    assert_eq!(log.find(Among::Words, 0..=u64::MAX).unwrap()[63], 99_936);
    assert_eq!(log.reads.get(), 64);

    assert!(log.find(Among::UniqueKey, 0..=100).unwrap().is_empty());
    let error = log.find(Among::UniqueKey, 0..=u64::MAX).unwrap_err();
    assert!(error.to_string().contains("shorter time"), "{error}");
}

#[test]
fn a_run_ends_where_its_entries_reach_no_further() {
    let log = Imagined::new(10, 1, 1 << 30, USUAL_RUN_BYTES);
    assert_eq!(log.index.runs.read().sealed.len(), 2);
    assert_eq!(log.find(Among::Both, 0..=9).unwrap(), Vec::from_iter((0..10).rev()));
}
