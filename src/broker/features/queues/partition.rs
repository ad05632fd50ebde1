//! The ends of one shard's queues. A pull is answered from memory, parked, or left to a reader.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::alarms::Alarms;
use super::cache::FrameCache;
use super::events::Effect;
use super::filter_scan::{FilterScan, SHARD_WORK};
use super::job::{Job, Task};
use super::pull::{PendingPull, Pull, Selection, found, pulled};
use super::queue::QueueTable;
use crate::broker::api::{Answer, Caller, Error, PeerId, PullResult};
use crate::broker::features::filter::Filter;
use crate::broker::features::round_robin::RoundRobin;
use crate::message::record::Record;
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::Descriptor;
use crate::store::commit_log::Refused;

/// A consumer commits only what a reply has told it of. So a parked pull that has passed over
/// messages is answered within this time, or those messages would show as its group's lag.
const REPORT_SKIPPED_WITHIN: Duration = Duration::from_secs(2);

type Effects<C> = Vec<Effect<C>>;

pub enum Cached {
    /// The records that match, and the offset after the last that was looked at.
    Found(Vec<Bytes>, QueueOffset),
    /// SQL92 filters have had their share of this turn.
    NextTurn,
    Missing,
}

#[derive(Default)]
pub struct Partition {
    pub queues: QueueTable,
    pub may_be_behind: bool,
    cache: FrameCache,
    /// Entries from this log offset on stay in the tails.
    keep_from: LogOffset,
    long_tails: Vec<QueueKey>,
    pub alarms: Alarms,
    /// The queues whose parked pulls the next poll tries again.
    woken: Vec<QueueKey>,
    /// The queues with new messages that POP has yet to hear of.
    pub grown: Vec<QueueKey>,
    /// What SQL92 filters have spent since the last poll.
    filter_work: usize,
    /// Pulls whose filters go on in a later turn.
    postponed: RoundRobin<PeerId, PendingPull>,
}

impl Partition {
    pub fn new(bounds: Vec<(QueueKey, Range<QueueOffset>)>, may_be_behind: bool) -> Self {
        Self { queues: QueueTable::new(bounds), may_be_behind, ..Self::default() }
    }

    #[inline]
    pub fn bounds(&self, key: QueueKey) -> Range<QueueOffset> {
        self.queues.get(key).map(|queue| queue.bounds.clone()).unwrap_or_default()
    }

    pub fn commit(&mut self, offset: LogOffset, blocks: Bytes, messages: &[Descriptor]) {
        self.cache.push(offset, blocks);
        for message in messages {
            let queue = self.queues.get_or_add(message.queue);
            assert_eq!(queue.bounds.end, message.queue_offset, "a queue has no gaps");
            if queue.push(message.entry, self.keep_from) {
                self.long_tails.push(message.queue);
            }
            if (queue.is_popped || !queue.parked.is_empty())
                && !std::mem::replace(&mut queue.is_woken, true)
            {
                self.woken.push(message.queue);
            }
        }
    }

    /// Drops the frames below `below`. Their entries stay until readers can find them in the index.
    pub fn evict(&mut self, below: LogOffset, indexed: LogOffset) {
        self.cache.evict(below);
        self.keep_from = below.min(indexed);
        self.long_tails.retain(|key| {
            self.queues.get_mut(*key).is_some_and(|queue| {
                queue.trim(self.keep_from);
                queue.has_long_tail()
            })
        });
    }

    pub fn set_minimums(&mut self, minimums: &[(QueueKey, QueueOffset)]) {
        for (key, min) in minimums {
            if let Some(queue) = self.queues.get_mut(*key) {
                // Messages that wait for a slave can expire too.
                queue.bounds.start = queue.bounds.end.min(*min);
            }
        }
    }

    pub fn remove_topic<C>(&mut self, topic: TopicId, effects: &mut Effects<C>) {
        let parked = self.queues.remove_topic(topic).into_iter().flat_map(|queue| queue.parked);
        effects.extend(parked.map(|it| reply(it, Error::from(Refused::TopicDeleted))));
    }

    pub fn pull<C>(&mut self, pending: PendingPull, now: Instant, effects: &mut Effects<C>) {
        let bounds = self.queues.get_or_add(pending.queue).bounds.clone();
        let Range { start, end } = bounds;
        let (result, next) = match pending.pull.offset {
            None => (PullResult::Moved, start),
            Some(at) if at < start || (at > end && !self.may_be_behind) => {
                (PullResult::Moved, at.clamp(start, end))
            }
            Some(at) if at >= end && pending.until > now => {
                return self.park(pending, now, effects);
            }
            Some(at) if at >= end && !pending.has_skipped => (PullResult::Nothing, at),
            Some(at) if at >= end || !pending.caller.peer.may_be_given_messages() => {
                (PullResult::Again, at)
            }
            Some(at) => return self.read(pending, at, bounds, now, effects),
        };
        effects.push(reply(pending, pulled(result, next, bounds)));
    }

    /// Serves a pull from an offset at which the queue has a message. A pull that was parked goes
    /// on waiting while its filter matches nothing.
    fn read<C>(
        &mut self,
        mut pending: PendingPull,
        from: QueueOffset,
        bounds: Range<QueueOffset>,
        now: Instant,
        effects: &mut Effects<C>,
    ) {
        let (records, next) = match self.read_cached(pending.queue, &pending.pull, from) {
            Cached::Found(records, next) => (records, next),
            Cached::NextTurn => return self.postpone(pending),
            Cached::Missing => {
                let job = self.pull_job(pending.caller, pending.queue, pending.pull, from);
                return effects.push(Effect::Read(job));
            }
        };
        if records.is_empty() && pending.was_parked && pending.until > now {
            (pending.pull.offset, pending.has_skipped) = (Some(next), true);
            pending.until = pending.until.min(now + REPORT_SKIPPED_WITHIN);
            if next == bounds.end {
                return self.park(pending, now, effects);
            } else if matches!(pending.pull.filter, Filter::Sql(_)) {
                return self.postpone(pending);
            }
        }
        effects.push(reply(pending, found(records, next, bounds)));
    }

    /// What `pull` finds in memory, from an offset at which the queue has a message.
    pub fn read_cached(&mut self, key: QueueKey, pull: &Pull, from: QueueOffset) -> Cached {
        let entries = self.queues.get(key).and_then(|queue| queue.entries_from(from));
        let Some(entries) = entries else { return Cached::Missing };
        match &pull.filter {
            Filter::Sql(_) if self.filter_work >= SHARD_WORK => Cached::NextTurn,
            Filter::Sql(selector) => {
                let mut scan = FilterScan::on_shard(pull, &selector.program, from);
                let mut records = entries.take(pull.reach()).map_while(|it| self.cache.record(it));
                while !scan.is_done()
                    && let Some(record) = records.next()
                {
                    scan.offer(scan.next, record);
                }
                self.filter_work += SHARD_WORK - scan.work_left;
                // Otherwise the first message is not in memory, or is too much work for a shard.
                if scan.next > from {
                    Cached::Found(scan.records, scan.next)
                } else {
                    Cached::Missing
                }
            }
            Filter::All | Filter::Tags(_) => {
                let Selection { messages, next } = pull.select(from, entries);
                let records = messages.iter().map(|(_, entry)| self.cache.record(entry));
                records.collect::<Option<_>>().map_or(Cached::Missing, |it| Cached::Found(it, next))
            }
        }
    }

    pub fn pull_job(
        &mut self,
        caller: Caller,
        key: QueueKey,
        pull: Pull,
        from: QueueOffset,
    ) -> Job {
        // A connection that has its share of memory gets one entry at a time.
        let reach = if caller.peer.may_park() { pull.reach() } else { 1 };
        Job::new(caller, key, self.queues.get_or_add(key), from, reach, Task::Pull(pull, from))
    }

    /// Leaves a question about the queue's first message to a reader.
    pub fn first_job(
        &mut self,
        caller: Caller,
        key: QueueKey,
        indexed: LogOffset,
        task: Task,
    ) -> Job {
        let queue = self.queues.get_or_add(key);
        Job::new(caller, key, queue, queue.first_from(indexed), 1, task)
    }

    fn postpone(&mut self, pending: PendingPull) {
        self.postponed.push(pending.caller.peer.id, pending);
    }

    fn park<C>(&mut self, mut pending: PendingPull, now: Instant, effects: &mut Effects<C>) {
        if !std::mem::replace(&mut pending.was_parked, true) && !pending.caller.peer.may_park() {
            return effects.push(reply(pending, Error::TooManyParkedPulls));
        }
        let queue = self.queues.get_or_add(pending.queue);
        self.alarms.set(pending.queue, queue, pending.until, now);
        if queue.parked.is_empty() {
            queue.parked.reserve_exact(1);
        }
        queue.parked.push(pending);
    }

    /// Sends a group's parked pulls to the `target` of a reset. A pull that waits there may stay,
    /// unless the reset `skips` messages. True if the group had a parked pull.
    pub fn redirect<C>(
        &mut self,
        key: QueueKey,
        group: GroupId,
        target: QueueOffset,
        skips: bool,
        effects: &mut Effects<C>,
    ) -> bool {
        let Some(queue) = self.queues.get_mut(key) else { return false };
        let mut had_pull = false;
        let moved = queue.parked.extract_if(.., |PendingPull { caller, pull, .. }| {
            let is_of_group = caller.reads == Some((key.topic, group)) && !caller.peer.is_closed();
            had_pull |= is_of_group;
            is_of_group && (skips || pull.offset != Some(target))
        });
        let answer = || pulled(PullResult::Moved, target, queue.bounds.clone());
        effects.extend(moved.map(|pending| reply(pending, answer())));
        had_pull
    }

    /// Tells every pull that waits to ask again.
    pub fn release<C>(&mut self, effects: &mut Effects<C>) {
        let mut waiting = Vec::from_iter(std::iter::from_fn(|| self.postponed.pop()));
        for key in Vec::from_iter(self.queues.keys()) {
            waiting.append(&mut self.queues.get_or_add(key).parked);
        }
        for pending in waiting {
            let bounds = self.bounds(pending.queue);
            let next = pending.pull.offset.unwrap_or(bounds.start);
            effects.push(reply(pending, pulled(PullResult::Again, next, bounds)));
        }
    }

    /// Searches the cached messages that the index may lack, so that the job need not carry them.
    pub fn search_job(
        &mut self,
        caller: Caller,
        key: QueueKey,
        indexed: LogOffset,
        time: Timestamp,
        last_before: bool,
    ) -> Job {
        let (queue, time) = (self.queues.get_or_add(key), time + u64::from(last_before));
        let recent = queue.first_from(indexed);
        let stored_at = |it: &_| Some(Record::parse(&self.cache.record(it)?)?.stamps().stored_at);
        let found =
            queue.partition_point(|it| stored_at(it).is_none_or(|at| at < time)).max(recent);
        let before = QueueOffset(found.0.saturating_sub(1)).max(recent);
        let is_cached = found == recent
            || queue.entries_from(before).and_then(|mut all| stored_at(all.next()?)).is_some();
        let searched_from = if is_cached { recent } else { found };
        let task = Task::Search { time, last_before, searched_from, found };
        Job::new(caller, key, queue, before, 1, task)
    }

    /// Goes on with postponed pulls, and with the parked ones that have new messages or are due.
    pub fn poll<C>(&mut self, now: Instant, effects: &mut Effects<C>) {
        self.filter_work = 0;
        while self.filter_work < SHARD_WORK
            && let Some(pending) = self.postponed.pop()
        {
            if self.queues.get(pending.queue).is_none() {
                effects.push(reply(pending, Error::from(Refused::TopicDeleted)));
            } else if !pending.caller.peer.is_closed() {
                self.pull(pending, now, effects);
            }
        }
        self.alarms.poll(&mut self.queues, &mut self.woken, now);
        while let Some(key) = self.woken.pop() {
            let Some(queue) = self.queues.get_mut(key) else { continue };
            queue.is_woken = false;
            self.grown.extend(queue.is_popped.then_some(key));
            for mut pending in std::mem::take(&mut queue.parked) {
                pending.caller.since = now;
                if !pending.caller.peer.is_closed() {
                    self.pull(pending, now, effects);
                }
            }
        }
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let is_idle = self.postponed.is_empty() && self.woken.is_empty();
        if is_idle { self.alarms.deadline() } else { Some(now) }
    }
}

fn reply<C>(pending: PendingPull, answer: impl Into<Answer>) -> Effect<C> {
    Effect::Reply(pending.caller.answer(answer))
}
