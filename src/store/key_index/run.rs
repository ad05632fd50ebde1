//! The keys of consecutive frames, while they are in memory.

use crate::message::LogOffset;
use crate::message::record::be_u32;
use crate::store::applied::{Applied, KeyHash};
use crate::store::format::v1::Span;

/// With no more buckets than this, the ends of all buckets stay in a core's cache.
pub const MAX_BUCKETS: usize = 1024;
const LEAST_BUCKET_BYTES: usize = 1 << 10;

/// A key's hash, and its message's distance from the first of the run, as a file holds them.
pub type Entry = [u8; ENTRY_BYTES];
pub const ENTRY_BYTES: usize = 8;

impl Span {
    /// `None` if the frame has no keys.
    pub fn of(frame: &Applied) -> Option<Self> {
        let offset = |message: u32| frame.messages[message as usize].entry.log_offset;
        let (first, last) = (frame.keys.first()?.message, frame.keys.last()?.message);
        Some(Self { first: offset(first), last: offset(last), newest: frame.stored_at })
    }

    /// Whether an entry can point that far.
    pub fn reaches(&self, offset: LogOffset) -> bool {
        offset - self.first <= u32::MAX.into()
    }

    /// The messages in a bucket that have a key with this hash, oldest first.
    pub fn candidates(&self, bucket: &[Entry], hash: KeyHash) -> Vec<LogOffset> {
        let matching = bucket.iter().filter(|entry| hash_in(entry) == hash);
        let mut offsets = Vec::from_iter(matching.map(|it| self.first + be_u32(it, 4).into()));
        offsets.dedup();
        offsets
    }
}

fn hash_in(entry: &Entry) -> KeyHash {
    KeyHash(be_u32(entry, 0))
}

pub struct Run {
    pub span: Span,
    /// The entries of one hash are in the order of the log.
    pub buckets: Vec<Vec<Entry>>,
    pub entries: usize,
}

impl Run {
    /// A run that starts with `entries`, and may grow to `full_bytes`.
    pub fn new(span: Span, entries: &[Entry], full_bytes: usize) -> Self {
        let count = (full_bytes / LEAST_BUCKET_BYTES).clamp(1, MAX_BUCKETS);
        let mut buckets = vec![Vec::new(); count];
        entries.iter().for_each(|entry| buckets[hash_in(entry).bucket(count)].push(*entry));
        Self { span, buckets, entries: entries.len() }
    }

    /// A new run in the same memory. A bucket gives back what a very common key has made it take, and
    /// what it has not needed since a burst of keys, such as a rebuild of the index.
    pub fn emptied(mut self, span: Span, full_bytes: usize) -> Self {
        let most = 2 * full_bytes / ENTRY_BYTES / self.buckets.len();
        for bucket in &mut self.buckets {
            let kept = most.min(4 * bucket.len());
            bucket.clear();
            bucket.shrink_to(kept);
        }
        Self { span, entries: 0, ..self }
    }

    /// Takes a frame whose `span` this run reaches.
    pub fn add(&mut self, frame: &Applied, span: Span) {
        let count = self.buckets.len();
        for key in &frame.keys {
            let distance = frame.messages[key.message as usize].entry.log_offset - self.span.first;
            let entry = (u64::from(key.hash.0) << 32 | distance).to_be_bytes();
            self.buckets[key.hash.bucket(count)].push(entry);
        }
        self.entries += frame.keys.len();
        self.span = Span { first: self.span.first, ..span };
    }

    pub fn bytes(&self) -> usize {
        self.entries * ENTRY_BYTES
    }

    pub fn candidates(&self, hash: KeyHash) -> Vec<LogOffset> {
        self.span.candidates(&self.buckets[hash.bucket(self.buckets.len())], hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Timestamp;

    #[test]
    fn the_memory_of_a_full_run_is_given_back_after_a_light_one() {
        let span = Span { first: LogOffset(0), last: LogOffset(0), newest: Timestamp(0) };
        let entries = Vec::from_iter((0..1u64 << 14).map(|it| (it << 50).to_be_bytes()));
        let room = |run: &Run| run.buckets.iter().map(Vec::capacity).sum::<usize>();
        let full_bytes = entries.len() * ENTRY_BYTES;
        let after_full = Run::new(span, &entries, full_bytes).emptied(span, full_bytes);
        assert!(room(&after_full) >= entries.len());
        assert_eq!(room(&after_full.emptied(span, full_bytes)), 0);
    }
}
