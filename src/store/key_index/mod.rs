//! Finds messages by their unique key, or by a word of their `KEYS`.
//!
//! A send can afford neither a random access to the disk nor a share of a sort. So a key is hashed
//! where its message is parsed, and the indexer appends the hash to one of a run's buckets in
//! memory. A full run becomes a file that never changes, and a search reads one bucket of each.
//!
//! Store times rise within a run. Where they go back, a run without entries marks the place.

mod file;
mod index;
mod run;
mod search;
#[cfg(test)]
mod tests;

pub(super) use self::file::DIRECTORY;
pub(super) use self::index::{KeyIndex, Snapshot, StepBack};
pub use self::search::{Among, Query};
use crate::message::{Labels, TopicId};

/// The size of a run under the default memory budget.
pub(super) const USUAL_RUN_BYTES: usize = 8 << 20;

/// Files hold these, so the function is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(u32);

impl KeyHash {
    #[inline]
    pub fn of(topic: TopicId, key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(key, topic.0.into()) as u32)
    }

    /// Which of `buckets` it belongs in.
    #[inline]
    fn bucket(self, buckets: usize) -> usize {
        ((u64::from(self.0) * buckets as u64) >> 32) as usize
    }
}

/// A key on its way to the index.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub hash: KeyHash,
    /// The place of its message among those of the batch or the frame.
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
