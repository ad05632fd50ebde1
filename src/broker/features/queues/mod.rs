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
//!
//! [POP](pop) has promises of its own. For it the shard also passes on [`Handoff`]s, and calls
//! [`end_turn`](Queues::end_turn) before it hands its batch to the log.

mod alarms;
mod backlog;
mod cache;
mod consumers;
mod events;
mod filter_scan;
mod job;
mod offsets;
mod partition;
mod pop;
mod pop_request;
mod pull;
mod queue;
mod read_limits;
mod stats;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

pub use self::backlog::{Blocked, MAX_HEALED};
pub use self::consumers::Puller;
use self::consumers::{Consumers, PendingReset};
pub use self::events::{Effect, Operation, PopAppend, Request, Reset, Update};
use self::job::Task;
pub use self::job::{Concluded, Job};
pub use self::offsets::{Offsets, offset_records};
use self::offsets::{new_group_horizon, no_offset};
use self::partition::Partition;
pub use self::pop::{DeadLetterSite, MEMORY_PER_DELIVERY, PopCounts};
use self::pop::{PopContext, Pops, ShardQueues};
use self::pop_request::PendingPop;
pub use self::pop_request::{Ack, Handoff, MAX_INVISIBLE, Pop, Scope};
pub use self::pull::{MAX_BYTES, MAX_RECORDS, Pull};
use self::pull::{PendingPull, pulled};
use self::read_limits::{Read, ReadLines, Released};
pub use self::stats::{MessageRef, PopStats, QueueStats};
use super::owners::Owners;
use crate::broker::Now;
use crate::broker::api::{Answer, Caller, Error, PullResult};
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset};
use crate::runtime::memory::Pool;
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
    pops: Pops,
    slowed: ReadLines,
    /// Scratch space for this shard's part of a committed frame.
    own_messages: Vec<Descriptor>,
    effects: Vec<Effect<C>>,
}

impl<C> Queues<C> {
    /// Divides what a start has recovered, and the limit on offsets, among all shards. They serve
    /// POP from an [`Update::Lead`] on.
    pub fn for_shards(
        owners: Owners,
        bounds: Vec<(QueueKey, Range<QueueOffset>)>,
        offsets: OffsetTable,
        (max_offsets, in_flight): (usize, &'static Pool),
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
            pops: Pops::new(in_flight, limit),
            slowed: ReadLines::default(),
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
        now: Now,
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
            Update::Lead(recovered) => self.pops.is_used |= !recovered.is_empty(),
            Update::Resign | Update::ReadQueues(..) => {}
            Update::PeerLeft => self.partition.alarms.purge_soon(now.instant),
        }
        self.pop_context(now).apply(update);
        &[]
    }

    fn pop_context(&mut self, now: Now) -> PopContext<'_, C> {
        let Self { owners, shard, partition, offsets, consumers, pops, effects, .. } = self;
        pops.context(
            ShardQueues { owners: *owners, shard: *shard, partition, offsets, consumers, effects },
            now,
        )
    }

    /// Takes a POP or a part of one, from another shard or from a reader.
    pub fn hand(&mut self, handoff: Handoff) {
        self.pops.take(handoff);
    }

    /// `indexed` is as for [`apply`](Self::apply).
    pub fn serve(&mut self, caller: Caller, request: Request, indexed: LogOffset, now: Now) {
        let Request { queue: key, commit, operation } = request;
        assert_eq!(self.owners.of(key), self.shard, "a queue has one owner");
        let bounds = self.partition.bounds(key);
        if let Some((group, offset)) = commit
            && self.consumers.admits_commit(key, group, offset)
        {
            let old = self.offsets.get(key, group);
            let offset = offset.min(old.map_or(bounds.end, |it| it.max(bounds.end)));
            let may_rewind = matches!(operation, Operation::CommitOnly);
            if self.pops.is_used
                && self.pop_context(now).owner.commit((key, group), offset, may_rewind)
            {
                // The records of POP carry the offset.
            } else if let Err(error) = self.offsets.commit(key, group, offset, now.instant) {
                return self.effects.push(Effect::Reply(caller.answer(error)));
            } else if old != Some(offset) {
                self.consumers.note_move(key, group, now.instant);
            }
        }
        let answer = match operation {
            Operation::Pull(group, pull) if caller.limiter.is_none() => {
                return self.pull(caller, key, group, pull, now.instant);
            }
            Operation::Pull(group, pull) => {
                return self.limit(caller, Read::Pull(key, group, pull), now);
            }
            Operation::Pop(pop) if caller.limiter.is_none() => {
                return self.hand(Handoff::Arrive(PendingPop { caller, pop }));
            }
            Operation::Pop(pop) => return self.limit(caller, Read::Pop(pop), now),
            Operation::Acks(acks) => return self.hand(Handoff::Acks(caller, acks)),
            Operation::Ack(ack, extension) => match self.pops.check_is_leading() {
                Ok(()) => return self.pop_context(now).owner.acknowledge(caller, &ack, extension),
                Err(error) => error.into(),
            },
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

    #[inline]
    fn pull(
        &mut self,
        mut caller: Caller,
        key: QueueKey,
        group: GroupId,
        pull: Pull,
        now: Instant,
    ) {
        caller.reads = Some((key.topic, group));
        match self.consumers.note_pull(key, group, caller.peer.id, pull.offset, now) {
            Some(target) => {
                let moved = pulled(PullResult::Moved, target, self.partition.bounds(key));
                self.effects.push(Effect::Reply(caller.answer(moved)))
            }
            None => self.partition.pull(
                PendingPull::new(caller, key, pull, now),
                now,
                &mut self.effects,
            ),
        }
    }

    /// Serves a read of a group that has a limit, now or in its turn.
    #[cold]
    fn limit(&mut self, caller: Caller, read: Read, now: Now) {
        if let Some(released) = self.slowed.enter(caller, read, now.instant) {
            self.serve_released(released, now);
        }
    }

    fn serve_released(&mut self, Released { caller, read, has_turn }: Released, now: Now) {
        let nothing = match read {
            Read::Pull(key, group, pull) if has_turn => {
                return self.pull(caller, key, group, pull, now.instant);
            }
            Read::Pop(pop) if has_turn => {
                return self.hand(Handoff::Arrive(PendingPop { caller, pop }));
            }
            Read::Pull(key, _, Pull { offset, .. }) => {
                let bounds = self.partition.bounds(key);
                caller.answer(pulled(PullResult::Again, offset.unwrap_or(bounds.start), bounds))
            }
            Read::Pop(pop) => PendingPop { caller, pop }.nothing(false, now.wall),
        };
        self.effects.push(Effect::Reply(nothing));
    }

    fn release_slowed(&mut self, now: Now) {
        self.slowed.release_all().for_each(|it| self.serve_released(it, now));
    }

    fn read(&mut self, caller: Caller, key: QueueKey, indexed: LogOffset, task: Task) {
        self.effects.push(Effect::Read(self.partition.first_job(caller, key, indexed, task)));
    }

    /// Sets a group's offsets. All of them are logged at once, changed or not.
    pub fn reset(&mut self, reset: Reset, to: C, now: Now) {
        let Reset { group, mut offsets, is_running, only_skips } = reset;
        if self.pops.is_used {
            let mut owner = self.pop_context(now).owner;
            offsets.retain(|&(key, target)| {
                !(only_skips && owner.commit((key, group), target, false))
            });
            offsets.iter().for_each(|(key, _)| owner.end((*key, group)));
            owner.write();
        }
        let now = now.instant;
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
    pub fn raise(&mut self, offsets: &[GroupOffset], to: C, now: Now) {
        let outcome = offsets.iter().try_for_each(|&GroupOffset { queue, group, offset }| {
            let offset = self.partition.bounds(queue).end.min(offset);
            // An equal one is logged too: a promoted slave has its own offsets in memory alone.
            if self.offsets.get(queue, group) <= Some(offset)
                && !(self.pops.is_used
                    && self.pop_context(now).owner.commit((queue, group), offset, false))
            {
                self.offsets.commit(queue, group, offset, now.instant)?;
                self.offsets.log_later(queue, group, now.instant);
            }
            Ok(())
        });
        self.conclude(outcome, to);
    }

    fn conclude(&mut self, outcome: Result<(), Error>, to: C) {
        match outcome {
            Ok(()) => self.log_offsets(Some(to)),
            Err(error) => self.effects.push(Effect::Refuse(to, error)),
        }
    }

    fn log_offsets(&mut self, to: Option<C>) {
        let changed = self.offsets.take_changed(|key| self.pops.get(key).is_some());
        self.effects.push(Effect::Log(changed, to));
    }

    /// Hands all that has changed to the log without further delay, ahead of a shutdown.
    pub fn finish(&mut self, now: Now) {
        self.log_offsets(None);
        self.pop_context(now).resign(&Error::shutting_down());
    }

    /// Tells the POPs that wait that there is nothing, so that they ask again and reach the master.
    pub fn answer_waiting_pops(&mut self, now: Now) {
        self.release_slowed(now);
        self.pop_context(now).release();
    }

    /// Answers the pulls that wait, and gives up the changed offsets, before the store is closed.
    pub fn close(&mut self, now: Now) {
        self.release_slowed(now);
        self.partition.release(&mut self.effects);
        self.log_offsets(None);
    }

    /// Takes note of a batch of this shard's that is back from the log.
    #[inline]
    pub fn appended(&mut self, batch: &Batch, now: Now) {
        self.offsets.retry_refused(batch, now.instant);
        if self.pops.has_appends() {
            self.pop_context(now).owner.appended(batch);
        }
    }

    /// Starts a turn, with a new allowance of work for SQL92 filters.
    pub fn poll(&mut self, now: Now) {
        self.partition.poll(now.instant, &mut self.effects);
        while let Some(released) = self.slowed.release(now.instant) {
            self.serve_released(released, now);
        }
        if self.pops.is_used {
            self.pop_context(now).start_turn();
        }
        if self.offsets.log_at.is_some_and(|at| at <= now.instant) {
            self.log_offsets(None);
        }
    }

    /// Until then, [`end_turn`](Self::end_turn) does nothing.
    #[inline]
    pub fn serves_pop(&self) -> bool {
        self.pops.is_used
    }

    pub fn end_turn(&mut self, site: &DeadLetterSite, now: Now) {
        self.pop_context(now).end_turn(site);
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let pops = self.pops.is_used.then(|| self.pops.deadline(now)).flatten();
        [self.partition.deadline(now), self.offsets.log_at, self.slowed.deadline(), pops]
            .into_iter()
            .flatten()
            .min()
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
        let deliveries = group.and_then(|group| self.pops.get((key, group)));
        let pop = deliveries.map(|it| it.stats(self.partition.bounds(key).end, now));
        QueueStats::new(key, self.partition.queues.get(key), committed, pulled, pop)
    }

    /// The first so many messages that the group's next POPs of the queue would look at.
    pub fn upcoming(&self, key: QueueKey, group: GroupId, most: usize) -> Vec<MessageRef> {
        let Some(queue) = self.partition.queues.get(key) else { return Vec::new() };
        let (deliveries, Range { start, end }) =
            (self.pops.get((key, group)), queue.bounds.clone());
        let next = deliveries.map(|it| it.next()).or(self.offsets.get(key, group));
        let new = (next.unwrap_or_default().max(start).0..end.0).map(QueueOffset);
        let offsets = deliveries.into_iter().flat_map(|it| it.returned(end)).chain(new);
        offsets.take(most).filter_map(|offset| MessageRef::to(key, queue, offset)).collect()
    }

    pub fn pop_counts(&self) -> PopCounts {
        self.pops.counts()
    }

    /// The first message of each queue that has one.
    pub fn first_messages(&self, now: Instant) -> Vec<MessageRef> {
        self.partition.queues.keys().filter_map(|key| self.stats(key, None, now).first).collect()
    }

    pub fn pullers(&self, group: GroupId, now: Instant) -> Vec<Puller> {
        self.consumers.pullers(group, now)
    }
}
