//! What a shard tells tools about a queue.

use std::ops::Range;
use std::time::Instant;

use super::Queues;
use crate::message::{GroupId, QueueKey, QueueOffset};
use crate::store::consume_queue::Entry;

/// A retained message. Without its entry, readers can find that in the index.
#[derive(Clone, Copy)]
pub struct Place {
    pub queue: QueueKey,
    pub offset: QueueOffset,
    pub entry: Option<Entry>,
}

/// One queue, and one group's progress in it.
pub struct QueueStats {
    pub queue: QueueKey,
    pub bounds: Range<QueueOffset>,
    pub first: Option<Place>,
    pub last: Option<Place>,
    pub committed: Option<QueueOffset>,
    /// Where the group's latest pull began.
    pub pulled: Option<QueueOffset>,
    /// The last message that the group has consumed, and the first that it has not.
    pub consumed: Option<Place>,
    pub waiting: Option<Place>,
}

impl Queues {
    pub fn survey(&self, key: QueueKey, group: Option<GroupId>, now: Instant) -> QueueStats {
        let queue = self.queues.get(key);
        let bounds = queue.map(|queue| queue.bounds.clone()).unwrap_or_default();
        let place = |offset| {
            let queue = queue.filter(|queue| queue.bounds.contains(&offset))?;
            let entry = queue.entries_from(offset).and_then(|mut all| all.next().copied());
            Some(Place { queue: key, offset, entry })
        };
        let before = |offset: QueueOffset| place(QueueOffset(offset.0.checked_sub(1)?));
        let committed = group.and_then(|group| self.offsets.get(key, group));
        let pull = group.and_then(|group| self.readings.last_pull(key, group, now));
        QueueStats {
            queue: key,
            first: place(bounds.start),
            last: before(bounds.end),
            committed,
            pulled: pull.map(|pull| pull.offset.min(bounds.end)),
            consumed: committed.and_then(before),
            waiting: place(committed.unwrap_or_default().max(bounds.start)),
            bounds,
        }
    }

    /// The first message of each queue that has one.
    pub fn first_messages(&self, now: Instant) -> Vec<Place> {
        self.queues.keys.iter().filter_map(|key| self.survey(*key, None, now).first).collect()
    }
}
