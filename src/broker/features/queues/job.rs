//! What a queue's owner leaves to the readers.

use std::ops::Range;

use super::pop_request::{ColdRead, Handoff, PendingPop, Pop};
use super::pull::Pull;
use super::queue::Queue;
use crate::broker::api::{Answer, Caller, Reply};
use crate::message::{QueueKey, QueueOffset, Timestamp};
use crate::store::consume_queue::Entry;

/// A request that needs the disk, for a reader thread.
#[derive(Debug)]
pub struct Job {
    pub caller: Caller,
    pub(super) queue: QueueKey,
    pub(super) bounds: Range<QueueOffset>,
    /// Entries from `recent_start` on, which the index may not have yet.
    pub(super) recent: Vec<Entry>,
    pub(super) recent_start: QueueOffset,
    pub(super) task: Task,
    /// The POP that has asked. The queue's owner goes on with it.
    pub(super) pop: Option<Box<Pop>>,
}

/// Where a job's answer goes.
pub enum Concluded {
    Reply(Reply),
    ToOwner(QueueKey, Handoff),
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
        /// The shard's result: an offset from `searched_from` on, or the end of the queue.
        found: QueueOffset,
    },
    EarliestTime,
    /// Offset 0, if the first message was stored at or after this time.
    ZeroIfSince(Timestamp),
}

impl Job {
    /// The job brings along up to `count` entries from `from` on, if the queue's tail has them.
    pub(super) fn new(
        mut caller: Caller,
        key: QueueKey,
        queue: &Queue,
        from: QueueOffset,
        count: usize,
        task: Task,
    ) -> Self {
        let recent: Vec<_> =
            queue.entries_from(from).into_iter().flatten().take(count).copied().collect();
        let recent_start = if recent.is_empty() { queue.bounds.end } else { from };
        caller.charge_more(recent.capacity() * size_of::<Entry>());
        caller.from_disk = true;
        Self {
            caller,
            queue: key,
            bounds: queue.bounds.clone(),
            recent,
            recent_start,
            task,
            pop: None,
        }
    }

    /// The owner waits for a POP's job even if the connection has closed.
    pub fn is_wanted(&self) -> bool {
        self.pop.is_some() || !self.caller.peer.is_closed()
    }

    pub fn conclude(self, answer: Answer) -> Concluded {
        let Self { caller, queue, bounds, task, pop, .. } = self;
        let Some(pop) = pop else { return Concluded::Reply(caller.answer(answer)) };
        let pull = if let Task::Pull(pull, from) = task { Some((pull, from)) } else { None };
        let read = ColdRead { queue, end: bounds.end, pull, answer };
        Concluded::ToOwner(queue, Handoff::Read(PendingPop { caller, pop }, read.into()))
    }
}
