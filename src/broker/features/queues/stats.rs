//! What a shard tells tools about a queue.

use std::ops::Range;
use std::time::Duration;

use super::queue::Queue;
use crate::message::{QueueKey, QueueOffset};
use crate::store::consume_queue::Entry;

/// Names a retained message. If `entry` is `None`, readers find the entry in the index.
#[derive(Clone, Copy)]
pub struct MessageRef {
    pub queue: QueueKey,
    pub offset: QueueOffset,
    pub entry: Option<Entry>,
}

impl MessageRef {
    pub(super) fn to(key: QueueKey, queue: &Queue, offset: QueueOffset) -> Option<Self> {
        let entry = || queue.entries_from(offset).and_then(|mut all| all.next().copied());
        queue.bounds.contains(&offset).then(|| Self { queue: key, offset, entry: entry() })
    }
}

/// One queue, and one group's progress in it.
pub struct QueueStats {
    pub queue: QueueKey,
    pub bounds: Range<QueueOffset>,
    pub first: Option<MessageRef>,
    pub last: Option<MessageRef>,
    pub committed: Option<QueueOffset>,
    /// Where the group's latest pull began, or where its next POP will.
    pub pulled: Option<QueueOffset>,
    /// The last message that the group has consumed, and the first that it has not.
    pub consumed: Option<MessageRef>,
    pub waiting: Option<MessageRef>,
    /// `None` unless the group POPs the queue.
    pub pop: Option<PopStats>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PopStats {
    /// The first message that has not been handed out.
    pub next: QueueOffset,
    /// The messages that a POP could get: new ones, and those whose invisible time has run out.
    pub ready: u64,
    pub in_flight: u64,
    /// How long the same delivery has been the first that is not acknowledged.
    pub unmoved: Duration,
}

impl QueueStats {
    /// The retained messages that the group has not consumed.
    pub fn lag(&self) -> u64 {
        let pulling = self.bounds.end - self.committed.unwrap_or_default().max(self.bounds.start);
        self.pop.map_or(pulling, |pop| pop.ready + pop.in_flight)
    }

    /// Those of the [`lag`](Self::lag) that no consumer has.
    pub fn ready(&self) -> u64 {
        let given = self.pulled.max(self.committed).unwrap_or_default().max(self.bounds.start);
        self.pop.map_or(self.bounds.end - given, |pop| pop.ready)
    }

    pub(super) fn new(
        key: QueueKey,
        queue: Option<&Queue>,
        committed: Option<QueueOffset>,
        pulled: Option<QueueOffset>,
        pop: Option<PopStats>,
    ) -> Self {
        let bounds = queue.map(|queue| queue.bounds.clone()).unwrap_or_default();
        let at = |offset| MessageRef::to(key, queue?, offset);
        let before = |offset: QueueOffset| at(QueueOffset(offset.0.checked_sub(1)?));
        Self {
            queue: key,
            first: at(bounds.start),
            last: before(bounds.end),
            committed,
            pulled: pop.map(|it| it.next).or(pulled).map(|offset| offset.min(bounds.end)),
            consumed: committed.and_then(before),
            waiting: at(committed.unwrap_or_default().max(bounds.start)),
            bounds,
            pop,
        }
    }
}
