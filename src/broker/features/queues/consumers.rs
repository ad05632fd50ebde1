//! Who reads each queue for each group, and how such a consumer is moved to another offset.
//!
//! A running consumer keeps its own position, and commits it every few seconds. So after a reset
//! its commits are ignored, its next pull is told that the offset has moved, and its commits count
//! again once it has followed.

use std::time::{Duration, Instant};

use crate::broker::api::PeerId;
use crate::broker::features::two_way_map::TwoWayMap;
use crate::message::{GroupId, QueueKey, QueueOffset, TopicId};

/// A consumer that has a queue pulls from it at least twice in this time, unless it is stuck.
const LATELY: Duration = Duration::from_secs(60);

struct LastPull {
    peer: PeerId,
    offset: QueueOffset,
    at: Instant,
    /// When the group's offset last changed, or else when the first pull was noted.
    moved_at: Instant,
}

/// The connection that has been the last to pull from a queue for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Puller {
    pub queue: QueueKey,
    pub peer: PeerId,
    /// The time since that pull, and since the group's offset changed.
    pub idle: Duration,
    pub unmoved: Duration,
}

impl Puller {
    pub fn has_pulled_lately(&self) -> bool {
        self.idle < LATELY
    }
}

/// A reset that the group's consumer has yet to follow.
pub struct PendingReset {
    pub target: QueueOffset,
    /// The reset passes messages that the consumer may have, so even a pull at the target is told.
    pub skips: bool,
    pub is_told: bool,
}

#[derive(Default)]
pub struct Consumers {
    pulls: TwoWayMap<QueueKey, GroupId, LastPull>,
    /// Each of these has a stored offset, so the limit on offsets bounds them too.
    resets: TwoWayMap<QueueKey, GroupId, PendingReset>,
    limit: usize,
    swept_at: Option<Instant>,
}

impl Consumers {
    /// Pulls from more than `limit` pairs of queue and group are not noted.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn reset(&mut self, queue: QueueKey, group: GroupId, reset: PendingReset) {
        self.resets.insert((queue, group), reset);
    }

    #[inline]
    pub fn admits_commit(&mut self, queue: QueueKey, group: GroupId, offset: QueueOffset) -> bool {
        let Some(reset) = self.resets.get((queue, group)) else { return true };
        let has_followed = reset.is_told && reset.target == offset;
        if has_followed {
            self.resets.remove((queue, group));
        }
        has_followed
    }

    /// Returns the offset that the pull is to be sent to, if a reset has moved the group.
    #[inline]
    pub fn note_pull(
        &mut self,
        queue: QueueKey,
        group: GroupId,
        peer: PeerId,
        offset: Option<QueueOffset>,
        now: Instant,
    ) -> Option<QueueOffset> {
        let key = (queue, group);
        if let Some(reset) = self.resets.get_mut(key) {
            if !reset.is_told && (reset.skips || offset != Some(reset.target)) {
                reset.is_told = true;
                return Some(reset.target);
            }
            self.resets.remove(key);
        }
        if self.pulls.len() >= self.limit && self.swept_at.is_none_or(|at| at + LATELY <= now) {
            self.swept_at = Some(now);
            self.pulls.retain(|_, pull| now < pull.at + LATELY);
        }
        if let Some(pull) = self.pulls.get_mut(key) {
            (pull.peer, pull.offset, pull.at) = (peer, offset?, now);
        } else if self.pulls.len() < self.limit {
            self.pulls.insert(key, LastPull { peer, offset: offset?, at: now, moved_at: now });
        }
        None
    }

    #[inline]
    pub fn note_move(&mut self, queue: QueueKey, group: GroupId, now: Instant) {
        self.pulls.get_mut((queue, group)).into_iter().for_each(|pull| pull.moved_at = now);
    }

    /// Where the group's latest pull began, if that was lately.
    pub fn last_pulled(&self, key: QueueKey, group: GroupId, now: Instant) -> Option<QueueOffset> {
        self.pulls.get((key, group)).filter(|pull| now < pull.at + LATELY).map(|pull| pull.offset)
    }

    pub fn pullers(&self, group: GroupId, now: Instant) -> Vec<Puller> {
        let pullers = self.pulls.with_right(group).map(|((queue, _), pull)| Puller {
            queue,
            peer: pull.peer,
            idle: now.saturating_duration_since(pull.at),
            unmoved: now.saturating_duration_since(pull.moved_at),
        });
        pullers.collect()
    }

    pub fn forget(&mut self, queue: QueueKey, group: GroupId) {
        self.pulls.remove((queue, group));
        self.resets.remove((queue, group));
    }

    pub fn drop_resets(&mut self) {
        self.resets = TwoWayMap::default();
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.pulls.remove_left(topic.queues());
        self.resets.remove_left(topic.queues());
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.pulls.remove_right(group);
        self.resets.remove_right(group);
    }
}
