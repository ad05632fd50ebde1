//! What its owner keeps of one queue in memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::Pull;
use crate::broker::caller::Caller;
use crate::message::{LogOffset, QueueOffset};
use crate::store::consume_queue::Entry;

/// A tail with room for more than this is trimmed whenever the cache is. A shorter one is trimmed
/// only when it is full, so that an eviction need not visit every queue.
pub const SHORT_TAIL: usize = 16;

/// A pull that waits at the end of its queue.
pub struct Parked {
    pub caller: Caller,
    pub pull: Pull,
    pub until: Instant,
}

#[derive(Default)]
pub struct Queue {
    pub bounds: Range<QueueOffset>,
    /// The newest entries: at least those that are cached or that readers cannot find yet.
    tail: VecDeque<Entry>,
    pub parked: Vec<Parked>,
    /// It is on the list of queues whose parked pulls are to be looked at.
    pub woken: bool,
    /// When they will be looked at, at the latest.
    pub alarm: Option<Instant>,
}

impl Queue {
    pub fn new(bounds: Range<QueueOffset>) -> Self {
        Self { bounds, ..Self::default() }
    }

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
    pub fn entries_from(
        &self,
        offset: QueueOffset,
    ) -> Option<impl Iterator<Item = &Entry> + Clone> {
        (offset >= self.tail_start())
            .then(|| self.tail.range((offset - self.tail_start()) as usize..))
    }

    /// The offset of the first retained entry at or after `log_offset` that the tail has.
    pub fn first_from(&self, log_offset: LogOffset) -> QueueOffset {
        let skipped = self.tail.partition_point(|entry| entry.log_offset < log_offset);
        self.bounds.start.max(self.tail_start() + skipped as u64)
    }
}
