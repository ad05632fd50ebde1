//! What a queue's owner leaves to the readers.

use std::ops::Range;

use super::{Effect, Pull, Queues};
use crate::broker::api::Caller;
use crate::message::record::Record;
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
    /// The first offset that was stored at or after `time`, or the last before that.
    Search {
        time: Timestamp,
        last_before: bool,
        /// The shard has searched the messages from here on, and the index must have the others.
        searched_from: QueueOffset,
        /// The first of those that was stored at or after `time`, or the end of the queue.
        found: QueueOffset,
    },
    EarliestTime,
    /// Offset 0, if the first message was stored at or after this time.
    ZeroIfSince(Timestamp),
}

impl Queues {
    /// The shard searches the cached messages from `recent` on, so the job need not carry them.
    pub(super) fn search_job(
        &mut self,
        caller: Caller,
        key: QueueKey,
        recent: QueueOffset,
        time: Timestamp,
        last_before: bool,
    ) -> Effect {
        let (queue, time) = (self.queues.get_or_add(key), time + u64::from(last_before));
        let stored_at =
            |entry: &Entry| Some(Record::parse(&self.cache.record(entry)?)?.stamps().stored_at);
        let found =
            queue.partition_point(|it| stored_at(it).is_none_or(|at| at < time)).max(recent);
        let before = QueueOffset(found.0.saturating_sub(1)).max(recent);
        let is_cached = found == recent
            || queue.entries_from(before).and_then(|mut all| stored_at(all.next()?)).is_some();
        let searched_from = if is_cached { recent } else { found };
        let task = Task::Search { time, last_before, searched_from, found };
        self.job(caller, key, before, 1, task)
    }

    /// A job that brings along up to `count` entries from `from` on, if the tail has them.
    pub(super) fn job(
        &mut self,
        mut caller: Caller,
        key: QueueKey,
        from: QueueOffset,
        count: usize,
        task: Task,
    ) -> Effect {
        let queue = self.queues.get_or_add(key);
        let recent: Vec<_> =
            queue.entries_from(from).into_iter().flatten().take(count).copied().collect();
        let recent_start = if recent.is_empty() { queue.bounds.end } else { from };
        caller.charge_more(recent.capacity() * size_of::<Entry>());
        caller.from_disk = true;
        Effect::Read(Job {
            caller,
            queue: key,
            bounds: queue.bounds.clone(),
            recent,
            recent_start,
            task,
        })
    }
}
