//! What a shard keeps of its queues in memory.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::pull::PendingPull;
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::consume_queue::Entry;

/// A tail with room for more than this is trimmed whenever the cache is. A shorter one is trimmed
/// only when it is full, so that an eviction need not visit every queue.
const SHORT_TAIL: usize = 16;

/// The queues that have had a message or a pull.
#[derive(Default)]
pub struct QueueTable {
    queues: FxHashMap<QueueKey, Queue>,
    /// Sorted, so that one topic's queues are found without a look at the others.
    keys: BTreeSet<QueueKey>,
}

impl QueueTable {
    pub fn new(bounds: Vec<(QueueKey, Range<QueueOffset>)>) -> Self {
        let keys = bounds.iter().map(|(key, _)| *key).collect();
        let queue = |(key, bounds)| (key, Queue { bounds, ..Queue::default() });
        Self { queues: bounds.into_iter().map(queue).collect(), keys }
    }

    #[inline]
    pub fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.queues.get(&key)
    }

    #[inline]
    pub fn get_mut(&mut self, key: QueueKey) -> Option<&mut Queue> {
        self.queues.get_mut(&key)
    }

    #[inline]
    pub fn get_or_add(&mut self, key: QueueKey) -> &mut Queue {
        self.queues.entry(key).or_insert_with(|| {
            self.keys.insert(key);
            Queue::default()
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = QueueKey> {
        self.keys.iter().copied()
    }

    pub fn remove_topic(&mut self, topic: TopicId) -> Vec<Queue> {
        let keys = self.keys.extract_if(topic.queues(), |_| true);
        keys.filter_map(|key| self.queues.remove(&key)).collect()
    }
}

#[derive(Default)]
pub struct Queue {
    pub bounds: Range<QueueOffset>,
    /// The newest entries: at least those that are cached or that readers cannot find yet.
    tail: VecDeque<Entry>,
    pub parked: Vec<PendingPull>,
    /// A POP has named the queue, or all queues of its topic.
    pub is_popped: bool,
    /// The next poll tries the parked pulls again.
    pub is_woken: bool,
    /// When the parked pulls are tried again, at the latest.
    pub alarm: Option<Instant>,
}

impl Queue {
    /// Adds the next entry. True if the tail has just become long.
    #[inline]
    pub fn push(&mut self, entry: Entry, keep_from: LogOffset) -> bool {
        let was_long = self.has_long_tail();
        if self.tail.len() == self.tail.capacity() {
            self.drop_before(keep_from);
        }
        self.tail.push_back(entry);
        self.bounds.end += 1;
        !was_long && self.has_long_tail()
    }

    pub fn has_long_tail(&self) -> bool {
        self.tail.capacity() > SHORT_TAIL
    }

    pub fn trim(&mut self, keep_from: LogOffset) {
        self.drop_before(keep_from);
        if self.tail.len() < self.tail.capacity() / 4 {
            self.tail.shrink_to(self.tail.len() * 2);
        }
    }

    fn drop_before(&mut self, offset: LogOffset) {
        self.tail.drain(..self.tail.partition_point(|entry| entry.log_offset < offset));
    }

    fn tail_start(&self) -> QueueOffset {
        QueueOffset(self.bounds.end.0 - self.tail.len() as u64)
    }

    /// The entries from `offset`, which is within the bounds, if the tail reaches back so far.
    pub fn entries_from(&self, offset: QueueOffset) -> Option<impl Iterator<Item = &Entry>> {
        (offset >= self.tail_start())
            .then(|| self.tail.range((offset - self.tail_start()) as usize..))
    }

    /// The offset of the first retained entry at or after `log_offset` that the tail has.
    pub fn first_from(&self, log_offset: LogOffset) -> QueueOffset {
        self.partition_point(|entry| entry.log_offset < log_offset)
    }

    /// The first retained offset in the tail that is not `is_before`, or the end of the queue.
    pub fn partition_point(&self, is_before: impl Fn(&Entry) -> bool) -> QueueOffset {
        self.bounds.start.max(self.tail_start() + self.tail.partition_point(is_before) as u64)
    }
}
