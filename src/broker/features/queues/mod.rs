//! One shard's queues: their newest messages, their parked pulls and the groups' offsets.
//!
//! [`Queues`] is fed clients' requests, the log's [`Update`]s in log order, resets, and its shard's
//! batches as they return. The shard calls [`poll`](Queues::poll) by the
//! [`deadline`](Queues::deadline), and carries out the [`effects`](Queues::effects) in order.
//!
//! - A message is readable from its [`Update::Committed`] on. No pull passes over a match.
//! - Each request gets one reply or one [`Job`], unless its connection has closed.
//! - A parked pull is answered once a match arrives, or else just after its wait has run out.
//! - A commit raises no offset past the end of its queue. A changed offset is handed to the log
//!   within half a second, and again if the log refuses it.
//! - After a reset, a running consumer's commits count only once it has followed the reset.

mod alarms;
mod backlog;
mod cache;
mod consumers;
mod events;
mod filter_scan;
mod job;
mod offsets;
mod partition;
mod pull;
mod queue;
mod stats;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

pub use self::backlog::MAX_HEALED;
pub use self::consumers::Puller;
use self::consumers::{Consumers, PendingReset};
pub use self::events::{Effect, Operation, Request, Reset, Update};
pub use self::job::Job;
use self::job::Task;
pub use self::offsets::{Offsets, offset_records};
use self::offsets::{new_group_horizon, no_offset};
use self::partition::Partition;
pub use self::pull::Pull;
use self::pull::{PendingPull, pulled};
pub use self::stats::{MessageRef, QueueStats};
use super::owners::Owners;
use crate::broker::Now;
use crate::broker::api::{Answer, Caller, Error, PullResult};
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset};
use crate::store::catalog::GroupOffset;
use crate::store::commit_log::Batch;
use crate::store::{Descriptor, OffsetTable};

/// `C` is the reply address of a reset or a raise.
pub struct Queues<C> {
    owners: Owners,
    shard: usize,
    partition: Partition,
    offsets: Offsets,
    consumers: Consumers,
    /// Scratch space for this shard's part of a committed frame.
    own_messages: Vec<Descriptor>,
    effects: Vec<Effect<C>>,
}

impl<C> Queues<C> {
    /// Divides what a start has recovered, and the limit on offsets, among all shards.
    pub fn for_shards(
        owners: Owners,
        bounds: Vec<(QueueKey, Range<QueueOffset>)>,
        offsets: OffsetTable,
        max_offsets: usize,
        may_be_behind: bool,
    ) -> impl Iterator<Item = Self> {
        let bounds = owners.deal(bounds.into_iter(), |(queue, _)| *queue);
        let offsets = owners.deal(offsets.into_iter(), |((queue, _), _)| *queue);
        let limit = max_offsets / owners.shards as usize;
        bounds.into_iter().zip(offsets).enumerate().map(move |(shard, (bounds, offsets))| Self {
            owners,
            shard,
            partition: Partition::new(bounds, may_be_behind),
            offsets: Offsets::new(offsets, limit),
            consumers: Consumers::new(limit),
            own_messages: Vec::new(),
            effects: Vec::new(),
        })
    }

    /// Returns the messages that the update has made readable. `indexed` is the log offset below
    /// which readers find every entry in the index.
    pub fn apply<'a>(
        &'a mut self,
        update: &'a Update,
        indexed: LogOffset,
        now: Instant,
    ) -> &'a [Descriptor] {
        match update {
            Update::Committed { offset, blocks, contents, .. } => {
                let own = self.owners.pick(self.shard, &contents.messages, &mut self.own_messages);
                self.partition.commit(*offset, blocks.clone(), own);
                return own;
            }
            Update::Evict(below) => self.partition.evict(*below, indexed),
            Update::Minimums(minimums) => self.partition.set_minimums(minimums),
            Update::TopicDeleted(topic) => {
                self.offsets.remove_topic(*topic);
                self.consumers.remove_topic(*topic);
                self.partition.remove_topic(*topic, &mut self.effects);
            }
            Update::GroupDeleted(group) => {
                self.offsets.remove_group(*group);
                self.consumers.remove_group(*group);
            }
            Update::Offsets(offsets) => self.offsets.copy(offsets),
            Update::MayBeBehind(may_be_behind) => self.partition.may_be_behind = *may_be_behind,
            Update::RoleChanged => self.consumers.drop_resets(),
            Update::PeerLeft => self.partition.alarms.purge_soon(now),
        }
        &[]
    }

    /// `indexed` is as for [`apply`](Self::apply).
    pub fn serve(&mut self, mut caller: Caller, request: Request, indexed: LogOffset, now: Now) {
        let Request { queue: key, commit, operation } = request;
        assert_eq!(self.owners.of(key), self.shard, "a queue has one owner");
        let bounds = self.partition.bounds(key);
        if let Some((group, offset)) = commit
            && self.consumers.admits_commit(key, group, offset)
        {
            let old = self.offsets.get(key, group);
            let offset = offset.min(old.map_or(bounds.end, |it| it.max(bounds.end)));
            if let Err(error) = self.offsets.commit(key, group, offset, now.instant) {
                return self.effects.push(Effect::Reply(caller.answer(error)));
            } else if old != Some(offset) {
                self.consumers.note_move(key, group, now.instant);
            }
        }
        let answer = match operation {
            Operation::Pull(group, pull) => {
                caller.reads = Some((key.topic, group));
                let peer = caller.peer.id;
                match self.consumers.note_pull(key, group, peer, pull.offset, now.instant) {
                    Some(target) => pulled(PullResult::Moved, target, bounds),
                    None => {
                        let pull = PendingPull::new(caller, key, pull, now.instant);
                        return self.partition.pull(pull, now.instant, &mut self.effects);
                    }
                }
            }
            Operation::CommitOnly => Answer::Done,
            Operation::MinOffset => Answer::Offset(bounds.start),
            Operation::MaxOffset => Answer::Offset(bounds.end),
            Operation::Search { .. } if bounds.is_empty() => Answer::Offset(bounds.end),
            Operation::Search { time, last_before } => {
                let job = self.partition.search_job(caller, key, indexed, time, last_before);
                return self.effects.push(Effect::Read(job));
            }
            Operation::EarliestTime if bounds.is_empty() => Answer::StoreTime(None),
            Operation::EarliestTime => return self.read(caller, key, indexed, Task::EarliestTime),
            Operation::GroupOffset { group, or_zero } => {
                match group.and_then(|(id, _)| self.offsets.get(key, id)) {
                    Some(offset) => Answer::Offset(offset),
                    None if !or_zero || bounds.start.0 > 0 => no_offset().into(),
                    None if bounds.is_empty() => Answer::Offset(QueueOffset(0)),
                    None => {
                        let horizon = new_group_horizon(group.map(|(_, at)| at), now.wall);
                        return self.read(caller, key, indexed, Task::ZeroIfSince(horizon));
                    }
                }
            }
        };
        self.effects.push(Effect::Reply(caller.answer(answer)));
    }

    /// Leaves a question about the queue's first message to a reader.
    fn read(&mut self, caller: Caller, key: QueueKey, indexed: LogOffset, task: Task) {
        let queue = self.partition.queues.get_or_add(key);
        let job = Job::new(caller, key, queue, queue.first_from(indexed), 1, task);
        self.effects.push(Effect::Read(job));
    }

    /// Sets a group's offsets. All of them are logged at once, changed or not.
    pub fn reset(&mut self, Reset { group, offsets, is_running }: Reset, to: C, now: Instant) {
        let outcome = offsets.into_iter().try_for_each(|(key, target)| {
            let skips = self.offsets.get(key, group).is_some_and(|old| old < target);
            self.offsets.commit(key, group, target, now)?;
            self.offsets.log_later(key, group, now);
            self.consumers.forget(key, group);
            if is_running {
                let is_told = self.partition.redirect(key, group, target, skips, &mut self.effects);
                self.consumers.reset(key, group, PendingReset { target, skips, is_told });
            }
            Ok(())
        });
        self.conclude(outcome, to);
    }

    /// Takes those of `offsets` that are no lower than the stored ones, as far as the queues reach.
    pub fn raise(&mut self, offsets: &[GroupOffset], to: C, now: Instant) {
        let outcome = offsets.iter().try_for_each(|&GroupOffset { queue, group, offset }| {
            let offset = self.partition.bounds(queue).end.min(offset);
            // An equal one is logged too: a promoted slave has its own offsets in memory alone.
            if self.offsets.get(queue, group) <= Some(offset) {
                self.offsets.commit(queue, group, offset, now)?;
                self.offsets.log_later(queue, group, now);
            }
            Ok(())
        });
        self.conclude(outcome, to);
    }

    fn conclude(&mut self, outcome: Result<(), Error>, to: C) {
        self.effects.push(match outcome {
            Ok(()) => Effect::Log(self.offsets.take_changed(), Some(to)),
            Err(error) => Effect::Refuse(to, error),
        });
    }

    /// Hands the changed offsets to the log without further delay.
    pub fn flush_offsets(&mut self) {
        self.effects.push(Effect::Log(self.offsets.take_changed(), None));
    }

    /// Answers the pulls that wait, and gives up the changed offsets, before the store is closed.
    pub fn close(&mut self) {
        self.partition.release(&mut self.effects);
        self.flush_offsets();
    }

    /// Takes note of a batch of this shard's that is back from the log.
    #[inline]
    pub fn appended(&mut self, batch: &Batch, now: Instant) {
        self.offsets.retry_refused(batch, now);
    }

    /// Starts a turn, with a new allowance of work for SQL92 filters.
    pub fn poll(&mut self, now: Instant) {
        self.partition.poll(now, &mut self.effects);
        if self.offsets.log_at.is_some_and(|at| at <= now) {
            self.flush_offsets();
        }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.partition.deadline(now).into_iter().chain(self.offsets.log_at).min()
    }

    #[inline]
    pub fn effects(&mut self) -> impl Iterator<Item = Effect<C>> {
        self.effects.drain(..)
    }

    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    pub fn stats(&self, key: QueueKey, group: Option<GroupId>, now: Instant) -> QueueStats {
        let committed = group.and_then(|group| self.offsets.get(key, group));
        let pulled = group.and_then(|group| self.consumers.last_pulled(key, group, now));
        QueueStats::new(key, self.partition.queues.get(key), committed, pulled)
    }

    /// The first message of each queue that has one.
    pub fn first_messages(&self, now: Instant) -> Vec<MessageRef> {
        self.partition.queues.keys().filter_map(|key| self.stats(key, None, now).first).collect()
    }

    pub fn pullers(&self, group: GroupId, now: Instant) -> Vec<Puller> {
        self.consumers.pullers(group, now)
    }
}
