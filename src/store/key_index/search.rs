//! A search for a key. The index only proposes messages, and each is checked against its record.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::index::KeyIndex;
use crate::message::record::Record;
use crate::message::{Labels, LogOffset, Timestamp, TopicId};
use crate::store::applied::{Applied, KeyHash, Unindexed};
use crate::store::error::ReadError;
use crate::store::format::v1::Sealed;

/// Each wrong candidate costs a read, and a key may share its hash with one that millions have.
const MAX_MISSES: usize = 10_000;

/// A message that was found by its log offset.
pub struct Located {
    pub topic: TopicId,
    pub record: Bytes,
    /// The message was deferred when it was stored there, and may still be.
    pub is_deferred: bool,
}

/// Which of a message's keys count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Among {
    UniqueKey,
    Words,
    Both,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub topic: TopicId,
    pub key: Vec<u8>,
    pub among: Among,
    pub stored: RangeInclusive<Timestamp>,
    /// The search ends with this many messages, or before the one that would exceed `most_bytes`.
    pub most: usize,
    pub most_bytes: usize,
}

impl Query {
    /// For a record of the query's topic.
    pub(in crate::store) fn matches(&self, record: &[u8]) -> bool {
        let Some(record) = Record::parse(record) else { return false };
        let labels = Labels::of(record.properties());
        self.stored.contains(&record.stamps().stored_at)
            && (self.among != Among::Words && labels.unique_key == self.key
                || self.among != Among::UniqueKey && labels.words().any(|word| word == self.key))
    }
}

fn stored_at(message: &Located) -> Timestamp {
    Record::parse(&message.record).map_or(Timestamp(0), |record| record.stamps().stored_at)
}

/// Reads the message at an offset. `None` if it has expired.
type Fetch<'a> = &'a dyn Fn(LogOffset) -> Result<Option<Located>, ReadError>;

enum Source {
    File(Sealed),
    /// The candidates of a run or a frame in memory.
    Memory(Vec<LogOffset>),
}

impl Source {
    /// A frame's latest time and its candidates. `None` if it has no messages from these `times`.
    fn of_frame(
        frame: &Applied,
        hash: KeyHash,
        times: &RangeInclusive<Timestamp>,
    ) -> Option<(Timestamp, Self)> {
        (frame.first_stored_at <= *times.end() && frame.stored_at >= *times.start()).then(|| {
            let keys = frame.keys.iter().filter(|key| key.hash == hash);
            let offsets = keys.map(|key| frame.messages[key.message as usize].entry.log_offset);
            let mut offsets = Vec::from_iter(offsets);
            offsets.dedup();
            (frame.stored_at, Self::Memory(offsets))
        })
    }
}

impl KeyIndex {
    /// The records before `end` that `query` asks for, newest first. The index must have
    /// reached the `tail`, whose frames are searched as they are.
    pub fn search(
        &self,
        query: &Query,
        end: LogOffset,
        tail: &Unindexed,
        fetch: Fetch,
    ) -> Result<Vec<Bytes>, ReadError> {
        let hash = KeyHash::of(query.topic, &query.key);
        let (mut found, mut bytes, mut misses) = (Vec::new(), 0, 0);
        // The index may have got some of the tail meanwhile.
        let runs =
            self.sources(hash, &query.stored).into_iter().map(|it| (it, end.min(tail.start)));
        let frames = tail.frames.iter().filter_map(|it| Source::of_frame(it, hash, &query.stored));
        for ((newest, source), end) in runs.chain(frames.map(|it| (it, end))).rev() {
            let mut candidates = self.candidates(source, hash)?;
            candidates.retain(|&offset| offset < end);
            if newest > *query.stored.end() {
                candidates.truncate(count_until(&candidates, *query.stored.end(), fetch)?);
            }
            for offset in candidates.into_iter().rev() {
                // All messages before an expired one have expired too.
                let Some(message) = fetch(offset)? else { return Ok(found) };
                if stored_at(&message) < *query.stored.start() {
                    break;
                }
                if message.topic == query.topic && query.matches(&message.record) {
                    bytes += message.record.len();
                    found.extend((bytes <= query.most_bytes).then_some(message.record));
                } else {
                    misses += 1;
                }
                if bytes > query.most_bytes || found.len() >= query.most {
                    return Ok(found);
                }
                if misses > MAX_MISSES {
                    let problem = format!(
                        "over {MAX_MISSES} other messages have a key with the same hash; \
                         ask for a shorter time"
                    );
                    return Err(io::Error::other(problem).into());
                }
            }
        }
        Ok(found)
    }

    /// The runs that may have messages from these times, in order, each with its latest.
    fn sources(
        &self,
        hash: KeyHash,
        times: &RangeInclusive<Timestamp>,
    ) -> Vec<(Timestamp, Source)> {
        let mut oldest = Timestamp(0);
        let mut overlaps = |newest| {
            std::mem::replace(&mut oldest, newest) <= *times.end() && newest >= *times.start()
        };
        let runs = self.runs.read();
        let files = runs.sealed.iter().filter(|sealed| overlaps(sealed.span.newest));
        let mut sources = Vec::from_iter(files.map(|it| (it.span.newest, Source::File(*it))));
        let others = runs.in_memory().filter(|run| overlaps(run.span.newest));
        sources.extend(others.map(|run| (run.span.newest, Source::Memory(run.candidates(hash)))));
        sources
    }

    fn candidates(&self, source: Source, hash: KeyHash) -> io::Result<Vec<LogOffset>> {
        let sealed = match source {
            Source::File(sealed) => sealed,
            Source::Memory(candidates) => return Ok(candidates),
        };
        sealed.candidates(&*self.disk, hash).or_else(|error| match error.kind() {
            // The run has expired meanwhile.
            _ if !self.runs.read().has_file(sealed.span.first) => Ok(Vec::new()),
            kind @ ErrorKind::InvalidData => {
                let cure = "stop the broker, and run `ringmq store rebuild-index`";
                Err(io::Error::new(kind, format!("{error}; {cure}")))
            }
            _ => Err(error),
        })
    }
}

/// How many of the messages at `offsets` were stored by `time`. Their times rise.
fn count_until(offsets: &[LogOffset], time: Timestamp, fetch: Fetch) -> Result<usize, ReadError> {
    let (mut low, mut high) = (0, offsets.len());
    while low < high {
        let middle = low.midpoint(high);
        if fetch(offsets[middle])?.is_none_or(|message| stored_at(&message) <= time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(low)
}
