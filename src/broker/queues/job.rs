//! What a queue's owner leaves to the readers.

use std::ops::Range;

use super::{Effect, Pull, Queues};
use crate::broker::caller::Caller;
use crate::message::{QueueKey, QueueOffset, Timestamp};
use crate::store::consume_queue::Entry;

/// Work that needs the disk, for a reader thread.
#[derive(Debug)]
pub struct Job {
    pub caller: Caller,
    pub queue: QueueKey,
    pub bounds: Range<QueueOffset>,
    /// Entries from `recent_start` on, which the index may not have yet.
    pub recent: Vec<Entry>,
    pub recent_start: QueueOffset,
    pub task: Task,
}

#[derive(Debug)]
pub enum Task {
    Pull(Pull, QueueOffset),
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestTime,
    /// Offset 0, if the first message was stored at or after this time.
    ZeroIfSince(Timestamp),
}

impl Queues {
    /// A job that brings along up to `count` entries from `from` on, if the tail has them.
    pub(super) fn job(
        &self,
        caller: Caller,
        key: QueueKey,
        from: QueueOffset,
        count: usize,
        task: Task,
    ) -> Effect {
        let queue = &self.queues[&key];
        let recent: Vec<_> =
            queue.entries_from(from).into_iter().flatten().take(count).copied().collect();
        let recent_start = if recent.is_empty() { queue.bounds.end } else { from };
        Effect::Read(Job {
            caller: Caller { from_disk: true, ..caller },
            queue: key,
            bounds: queue.bounds.clone(),
            recent,
            recent_start,
            task,
        })
    }
}
