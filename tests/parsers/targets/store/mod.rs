//! A damaged store, which is opened and read. An input is a byte of options, and then the damage.

mod damage;
mod disk;
pub(super) mod sample;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use ringmq::message::record::Record;
use ringmq::message::{QueueKey, QueueOffset};
use ringmq::store::deferred::{self, DeferredId, DeferredStore};
use ringmq::store::{self, ReadError, Reader};

use damage::{KINDS, Kind, edit};
use disk::{Files, MemoryDisk};
use sample::Sample;

/// The options: the store has lost segments to retention; the damage passes the CRCs; the store is
/// in format 2.
const EXPIRED: u8 = 1;
const FORGED: u8 = 2;
const FORMAT_2: u8 = 4;

/// More than any queue of the samples has.
const MAX_MESSAGES_READ: u64 = 100;
const PULL_MESSAGES: u64 = 16;

static SAMPLES: LazyLock<[Sample; 3]> =
    LazyLock::new(|| [(false, false), (true, false), (false, true)].map(Sample::new));

fn sample(options: u8) -> &'static Sample {
    &SAMPLES[if options & FORMAT_2 != 0 { 2 } else { usize::from(options & EXPIRED) }]
}

/// The store as it is, and each kind of damage to each of its files.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (options, sample) in [0, EXPIRED, FORMAT_2].into_iter().zip(&*SAMPLES) {
        seeds.push(vec![options]);
        for (file, (path, bytes)) in sample.files.iter().enumerate() {
            let mut add = |options, edit| seeds.push([vec![options], edit].concat());
            for kind in KINDS {
                add(options, edit(kind, file, bytes.len() / 2, &[0x80, 0xFF]));
            }
            add(options, edit(Kind::Overwrite, file, 20, &[0xFF; 8]));
            if !path.starts_with("consumequeue") {
                add(options | FORGED, edit(Kind::Overwrite, file, 20, &bytes[20..44]));
                add(options | FORGED, edit(Kind::Splice, file, 40, &bytes[40..41]));
            }
        }
    }
    seeds
}

/// Each byte of each checkpoint in turn becomes a large number, behind a CRC that is right.
pub fn large_numbers(format_2: bool) -> Vec<Vec<u8>> {
    // 2^32 - 1 and 2^42 - 1, as postcard writes them.
    const NUMBERS: [&[u8]; 2] = [b"\xFF\xFF\xFF\xFF\x0F", b"\xFF\xFF\xFF\xFF\xFF\x7F"];
    let options = FORGED | if format_2 { FORMAT_2 } else { 0 };
    let files = sample(options).files.iter().enumerate();
    let checkpoints = files.filter(|(_, (path, _))| path.starts_with("checkpoint"));
    let places =
        checkpoints.flat_map(|(file, (_, bytes))| (0..bytes.len()).map(move |at| (file, at)));
    let edits = places.flat_map(|(file, at)| NUMBERS.map(|it| edit(Kind::Splice, file, at, it)));
    edits.map(|edit| [vec![options], edit].concat()).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&options, edits)) = input.split_first() else { return false };
    let (sample, forged) = (sample(options), options & FORGED != 0);
    let mut files = sample.files.clone();
    damage::apply(&mut files, edits);
    if forged {
        damage::forge_checksums(&mut files);
    }
    let (intact, log_intact) = (files == sample.files, log(&files).eq(log(&sample.files)));

    let Ok(opened) = store::open(MemoryDisk::containing(files), sample.config, &mut || 8) else {
        assert!(!intact, "an intact store does not open");
        return false;
    };
    let ends = BTreeMap::from_iter(opened.queues.iter().map(|(key, bounds)| (*key, bounds.end)));
    if intact || (log_intact && !forged) {
        assert_eq!(ends, sample.ends, "the log is whole, and messages are gone");
    }
    let failed = opened.queues.into_iter().filter(|(key, all)| !read(&opened.reader, *key, all));
    let all_read =
        (failed.count() == 0) & (read_held(&opened.deferred, forged) == sample::HELD.len());
    assert!(all_read || !intact, "an intact store cannot be read");
    all_read
}

fn log(files: &Files) -> impl Iterator<Item = (&String, &Vec<u8>)> {
    files.iter().filter(|(path, _)| path.starts_with("commitlog"))
}

/// Goes through the deferred messages as the scheduler does, and returns how many could be read.
fn read_held(held: &DeferredStore, forged: bool) -> usize {
    let mut count = 0;
    for kind in [deferred::Kind::Timer, deferred::Kind::Half] {
        let mut from = DeferredId::first(kind);
        while from < DeferredId::end(kind) {
            let Ok(listing) = held.list(from) else { break };
            for deferred_id in listing.deferred_ids {
                let Ok(Some(encoded)) = held.get(deferred_id) else { continue };
                // A checkpoint is the only witness of those that it holds.
                assert!(forged || encoded == sample::encoded(deferred_id.due));
                count += 1;
            }
            from = listing.end;
        }
    }
    count
}

/// Reads a queue as pulls and searches do, and tells whether all that succeeded.
fn read(reader: &Reader, queue: QueueKey, bounds: &Range<QueueOffset>) -> bool {
    let mut all_read = reader.search(queue, bounds.clone(), sample::MIDDLE).is_ok();
    let length = (bounds.end - bounds.start).min(MAX_MESSAGES_READ);
    for skipped in (0..length).step_by(PULL_MESSAGES as usize) {
        let count = PULL_MESSAGES.min(length - skipped);
        // Each try may correct an entry, and what is served after that must be right too.
        let mut tries = (0..=count).map(|_| pull(reader, queue, bounds.start + skipped, count));
        let last = tries.find(|result| !matches!(result, Err(ReadError::Healed)));
        all_read &= last.expect("the index is corrected over and over").is_ok();
    }
    all_read
}

/// Whatever the damage, a record that is served is the one that was stored there.
fn pull(reader: &Reader, queue: QueueKey, from: QueueOffset, count: u64) -> Result<(), ReadError> {
    let entries = reader.entries(queue, from, count)?;
    let messages = Vec::from_iter((0..count).map(|n| from + n).zip(entries));
    let mut offsets = messages.iter().map(|(offset, _)| *offset);
    let result = reader.records(queue, &messages, |bytes| {
        let record = Record::parse(&bytes).expect("a whole record");
        assert_eq!(record.body(), sample::body(queue, offsets.next().unwrap()));
    });
    assert!(result.is_err() || offsets.next().is_none(), "a message was skipped");
    result
}
