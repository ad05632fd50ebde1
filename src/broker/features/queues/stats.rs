//! What a shard tells tools about a queue.

use std::ops::Range;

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

/// One queue, and one group's progress in it.
pub struct QueueStats {
    pub queue: QueueKey,
    pub bounds: Range<QueueOffset>,
    pub first: Option<MessageRef>,
    pub last: Option<MessageRef>,
    pub committed: Option<QueueOffset>,
    /// Where the group's latest pull began.
    pub pulled: Option<QueueOffset>,
    /// The last message that the group has consumed, and the first that it has not.
    pub consumed: Option<MessageRef>,
    pub waiting: Option<MessageRef>,
}

impl QueueStats {
    /// The retained messages that the group has not consumed.
    pub fn lag(&self) -> u64 {
        self.bounds.end - self.committed.unwrap_or_default().max(self.bounds.start)
    }

    pub(super) fn new(
        key: QueueKey,
        queue: Option<&Queue>,
        committed: Option<QueueOffset>,
        pulled: Option<QueueOffset>,
    ) -> Self {
        let bounds = queue.map(|queue| queue.bounds.clone()).unwrap_or_default();
        let at = |offset| {
            let queue = queue.filter(|queue| queue.bounds.contains(&offset))?;
            let entry = queue.entries_from(offset).and_then(|mut all| all.next().copied());
            Some(MessageRef { queue: key, offset, entry })
        };
        let before = |offset: QueueOffset| at(QueueOffset(offset.0.checked_sub(1)?));
        Self {
            queue: key,
            first: at(bounds.start),
            last: before(bounds.end),
            committed,
            pulled: pulled.map(|offset| offset.min(bounds.end)),
            consumed: committed.and_then(before),
            waiting: at(committed.unwrap_or_default().max(bounds.start)),
            bounds,
        }
    }
}
