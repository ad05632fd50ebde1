//! The keys of a message, hashed for the key index.

use crate::message::{Labels, TopicId};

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
