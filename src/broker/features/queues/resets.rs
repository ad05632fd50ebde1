//! Who reads each queue for each group, and how such a reader is moved to another offset.
//!
//! A consumer that is running knows better than the broker where it is, and commits that every few
//! seconds. So after a reset its commits are ignored, its next pull is told that the offset has
//! moved, and its commits count again once it has followed.

use std::time::{Duration, Instant};

use super::pull::pulled;
use super::{Effect, Queues};
use crate::broker::api::Error;
use crate::broker::api::{PeerId, PullResult};
use crate::message::{GroupId, QueueKey, QueueOffset, TopicId};
use crate::store::TwoWayMap;

/// A consumer that has a queue asks for more at least twice in this time, unless it is stuck.
const LATELY: Duration = Duration::from_secs(60);

/// New offsets for a group, in queues of one shard.
pub struct Reset {
    pub group: GroupId,
    pub offsets: Vec<(QueueKey, QueueOffset)>,
    /// The group has members, which take their offsets from the broker.
    pub is_running: bool,
}

#[derive(Clone, Copy)]
pub struct LastPull {
    pub peer: PeerId,
    pub offset: QueueOffset,
    at: Instant,
}

struct Move {
    to: QueueOffset,
    is_told: bool,
    /// It passes messages that a consumer may hold, so even a pull at the new offset is told.
    skips: bool,
}

pub struct Readings {
    pulls: TwoWayMap<QueueKey, GroupId, LastPull>,
    /// Each has a stored offset, so their limit binds these too.
    moves: TwoWayMap<QueueKey, GroupId, Move>,
    limit: usize,
    swept_at: Option<Instant>,
}

impl Readings {
    /// Pulls from more than `limit` pairs of queue and group are not noted.
    pub fn new(limit: usize) -> Self {
        Self { pulls: TwoWayMap::default(), moves: TwoWayMap::default(), limit, swept_at: None }
    }

    #[inline]
    pub fn admits_commit(&mut self, queue: QueueKey, group: GroupId, offset: QueueOffset) -> bool {
        match self.moves.get((queue, group)) {
            None => true,
            Some(Move { to, is_told: true, .. }) if *to == offset => {
                self.moves.remove((queue, group));
                true
            }
            Some(_) => false,
        }
    }

    /// Notes a pull, and returns the offset that it is to be sent to instead, if any.
    #[inline]
    pub fn pulled(
        &mut self,
        queue: QueueKey,
        group: GroupId,
        peer: PeerId,
        offset: Option<QueueOffset>,
        now: Instant,
    ) -> Option<QueueOffset> {
        let key = (queue, group);
        if let Some(pending) = self.moves.get_mut(key) {
            if !pending.is_told && (pending.skips || offset != Some(pending.to)) {
                pending.is_told = true;
                return Some(pending.to);
            }
            self.moves.remove(key);
        }
        if self.pulls.len() >= self.limit && self.swept_at.is_none_or(|at| at + LATELY <= now) {
            self.swept_at = Some(now);
            self.pulls.retain(|_, pull| now < pull.at + LATELY);
        }
        if self.pulls.len() < self.limit || self.pulls.get(key).is_some() {
            self.pulls.insert(key, LastPull { peer, offset: offset?, at: now });
        }
        None
    }

    pub fn last_pull(&self, queue: QueueKey, group: GroupId, now: Instant) -> Option<LastPull> {
        self.pulls.get((queue, group)).copied().filter(|pull| now < pull.at + LATELY)
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.pulls.remove_left(topic.queues());
        self.moves.remove_left(topic.queues());
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.pulls.remove_right(group);
        self.moves.remove_right(group);
    }
}

impl Queues {
    /// Each queue that the group has lately pulled from, and the connection that did so last.
    pub fn pullers(&self, group: GroupId, now: Instant) -> Vec<(QueueKey, PeerId)> {
        let pulls = self.readings.pulls.with_right(group).filter(|(_, it)| now < it.at + LATELY);
        pulls.map(|((queue, _), pull)| (queue, pull.peer)).collect()
    }

    /// Afterwards all of the new offsets wait to be logged, changed or not.
    pub fn reset(
        &mut self,
        Reset { group, offsets, is_running }: Reset,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Error> {
        for (key, to) in offsets {
            let skips = self.offsets.get(key, group).is_some_and(|old| old < to);
            self.offsets.commit(key, group, to, now)?;
            self.offsets.log_later(key, group, now);
            self.readings.pulls.remove((key, group));
            self.readings.moves.remove((key, group));
            if !is_running {
                continue;
            }
            let (mut is_told, mut is_there) = (false, false);
            if let Some(queue) = self.queues.get_mut(key) {
                let parked = queue.parked.extract_if(.., |waiter| {
                    let is_ours = waiter.caller.reads == Some((key.topic, group))
                        && !waiter.caller.peer.is_closed();
                    let may_stay = !skips && waiter.pull.offset == Some(to);
                    is_there |= is_ours && may_stay;
                    is_ours && !may_stay
                });
                for waiter in parked {
                    let moved = pulled(PullResult::Moved, to, queue.bounds.clone());
                    effects.push(Effect::Reply(waiter.caller.answer(moved)));
                    is_told = true;
                }
            }
            // A pull that waits at the new offset will come again further on, and rightly so.
            let is_told = is_told || is_there;
            self.readings.moves.insert((key, group), Move { to, is_told, skips });
        }
        Ok(())
    }
}
