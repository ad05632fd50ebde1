//! What frames hold, in the form in which the broker's threads pass it on.

use std::sync::Arc;

use super::catalog::Change;
use super::format::{DeferredId, EncodedMessage, Entry, Position};
use crate::message::record::Record;
use crate::message::{Labels, LogOffset, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};

/// Files hold these hashes, so the hash function is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub(super) u32);

impl KeyHash {
    #[inline]
    pub fn of(topic: TopicId, key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(key, topic.0.into()) as u32)
    }

    /// Which of `buckets` the key belongs in.
    #[inline]
    pub(super) fn bucket(self, buckets: usize) -> usize {
        ((u64::from(self.0) * buckets as u64) >> 32) as usize
    }
}

/// A key on its way to the index.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub hash: KeyHash,
    /// The number of the key's message within its batch or frame.
    pub message: u32,
}

/// Appends the keys of a message.
#[inline]
pub(super) fn push_keys(keys: &mut Vec<Key>, topic: TopicId, labels: &Labels, message: usize) {
    let mut push = |key| keys.push(Key { hash: KeyHash::of(topic, key), message: message as u32 });
    if !labels.unique_key.is_empty() {
        push(labels.unique_key);
    }
    labels.words().for_each(push);
}

/// Where one message is, in its queue and in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub queue: QueueKey,
    pub queue_offset: QueueOffset,
    pub entry: Entry,
}

impl Descriptor {
    #[inline]
    pub(super) fn of(topic: TopicId, record: &Record) -> Self {
        Self::tagged(topic, record, record.tag_hash())
    }

    #[inline]
    pub(super) fn tagged(topic: TopicId, record: &Record, tag: TagHash) -> Self {
        let (stamps, size) = (record.stamps(), record.as_bytes().len() as u32);
        Self {
            queue: QueueKey { topic, queue: record.queue() },
            queue_offset: stamps.queue_offset,
            entry: Entry { log_offset: stamps.log_offset, size, tag },
        }
    }
}

/// The contents of one or more consecutive frames.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub messages: Vec<Descriptor>,
    pub keys: Vec<Key>,
    /// All but the deferrals, which need their log offsets and are in `deferred`.
    pub changes: Vec<Change>,
    pub deferred: Vec<(DeferredId, EncodedMessage)>,
    /// The store times of the first and the last message, if there is one. Times rise between them.
    pub first_stored_at: Timestamp,
    pub stored_at: Timestamp,
    /// If a slave has joined several frames into one write, the end of the last that awaits a slave.
    pub quiet_from: Option<LogOffset>,
    /// Where the log goes on.
    pub end: Position,
    /// The end of the segment that the frames are in.
    pub segment_end: LogOffset,
}

impl Applied {
    /// About how much memory these frames keep in use until they are indexed.
    pub fn weight(&self) -> usize {
        let deferred: usize = self.deferred.iter().map(|(_, encoded)| encoded.weight()).sum();
        let offsets = self.changes.iter().map(|change| match change {
            Change::Offsets(offsets) => size_of_val(offsets.as_slice()),
            Change::Pop(changes) => {
                changes.iter().map(|it| size_of_val(it) + size_of_val(it.runs.as_slice())).sum()
            }
            _ => 0,
        });
        let records = 64 * (self.messages.len() + self.changes.len());
        256 + records + 16 * self.keys.len() + deferred + offsets.sum::<usize>()
    }

    /// When the last deferred message in these frames was stored.
    pub(super) fn last_deferred_at(&self) -> Option<Timestamp> {
        Some(self.deferred.last()?.1.record()?.stamps().stored_at)
    }

    /// Whether these frames' messages begin with an earlier store time than `last`.
    pub(super) fn steps_back_from(&self, last: Timestamp) -> bool {
        !self.messages.is_empty() && self.first_stored_at < last
    }

    /// Adds the frames that follow, which do not step back.
    pub(super) fn extend(&mut self, later: Self) {
        let quiet_from = self.quiet_from.unwrap_or(self.end.offset);
        self.quiet_from = (!later.awaits_slave()).then_some(quiet_from);
        let before = self.messages.len() as u32;
        if before == 0 {
            self.first_stored_at = later.first_stored_at;
        }
        self.keys
            .extend(later.keys.iter().map(|&key| Key { message: before + key.message, ..key }));
        self.messages.extend(later.messages);
        self.changes.extend(later.changes);
        self.deferred.extend(later.deferred);
        (self.stored_at, self.end) = (self.stored_at.max(later.stored_at), later.end);
    }

    /// Whether any record here is committed only once a required slave has it.
    pub fn awaits_slave(&self) -> bool {
        !self.messages.is_empty()
            || !self.deferred.is_empty()
            || self.changes.iter().any(Change::awaits_slave)
    }

    /// Whether a build that reads only format 1 would fail on these frames.
    pub(super) fn needs_format_2(&self) -> bool {
        self.changes.iter().any(|change| change.needs().next().is_some())
    }

    /// Whether these frames delete a topic or a group.
    pub fn deletes(&self) -> bool {
        let deletes = |it| matches!(it, &Change::DeleteTopic { .. } | &Change::DeleteGroup { .. });
        self.changes.iter().any(deletes)
    }

    /// Whether these frames may change where a topic's queues start, or what may expire.
    pub(super) fn changes_retention(&self) -> bool {
        self.changes.iter().any(|it| matches!(it, Change::PutTopic(_) | Change::Archive(_)))
    }

    pub(super) fn push_change(&mut self, at: LogOffset, change: Change) {
        match change {
            Change::Defer(deferral) => {
                self.deferred.push((deferral.deferred_id(at), deferral.encoded))
            }
            change => self.changes.push(change),
        }
    }
}

/// The frames that are written, and that the indexer has not been given.
pub struct Unindexed {
    /// The indexer has been given all frames before this offset.
    pub start: LogOffset,
    pub frames: Vec<Arc<Applied>>,
}
