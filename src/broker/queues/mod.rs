//! One shard's partition of the queues: their newest entries, parked pulls and group offsets.

mod alarms;
mod cache;
mod offsets;
pub mod pull;
mod queue;
mod reading;
pub mod sieve;
pub mod survey;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use self::alarms::Alarms;
use self::cache::FrameCache;
pub use self::offsets::Offsets;
pub use self::pull::Pull;
use self::pull::pulled;
use self::queue::{Parked, Queue};
use self::reading::Readings;
pub use self::reading::Reset;
use self::sieve::{SHARD_WORK, Sieve};
use super::Now;
use super::caller::{Answer, Caller, PullResult, Reply};
use super::filter::Filter;
use super::filter::sql::Program;
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::protocol::{Refusal, Status};
use crate::store::Descriptor;
use crate::store::catalog::GroupOffset;
use crate::store::consume_queue::Entry;

/// Clients give up on a pull after 30 s.
const MAX_HOLD: Duration = Duration::from_secs(60);

/// What a client asks of one queue.
#[derive(Debug)]
pub struct Request {
    pub queue: QueueKey,
    /// An offset to store for a group, before anything else is done.
    pub commit: Option<(GroupId, QueueOffset)>,
    pub ask: Ask,
}

#[derive(Debug)]
pub enum Ask {
    Nothing,
    Pull(GroupId, Pull),
    /// A group's offset. The group, with its creation time, need not exist.
    GroupOffset {
        group: Option<(GroupId, Timestamp)>,
        or_zero: bool,
    },
    Min,
    Max,
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestTime,
}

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
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestTime,
    /// Offset 0, if the first message was stored at or after this time.
    ZeroIfSince(Timestamp),
}

pub enum Effect {
    Reply(Reply),
    Read(Job),
}

pub struct Queues {
    queues: FxHashMap<QueueKey, Queue>,
    pub offsets: Offsets,
    /// Consumers may have read further on another replica, so none is moved back.
    pub trails: bool,
    readings: Readings,
    cache: FrameCache,
    /// Entries from this log offset on stay in the tails.
    keep_from: LogOffset,
    long_tails: Vec<QueueKey>,
    pub alarms: Alarms,
    woken: Vec<QueueKey>,
    /// What SQL92 filters have spent since the last [`poll`](Self::poll).
    filter_work: usize,
    /// Pulls whose filters go on in a later turn, and whether each has been parked.
    put_off: VecDeque<(QueueKey, Parked, bool)>,
}

impl Queues {
    pub fn new(
        bounds: Vec<(QueueKey, Range<QueueOffset>)>,
        offsets: Offsets,
        trails: bool,
    ) -> Self {
        Self {
            queues: bounds.into_iter().map(|(key, bounds)| (key, Queue::new(bounds))).collect(),
            readings: Readings::new(offsets.limit()),
            offsets,
            trails,
            cache: FrameCache::default(),
            keep_from: LogOffset(0),
            long_tails: Vec::new(),
            alarms: Alarms::default(),
            woken: Vec::new(),
            filter_work: 0,
            put_off: VecDeque::new(),
        }
    }

    /// Makes committed messages readable. Parked pulls get them at the next [`poll`](Self::poll).
    pub fn commit(&mut self, offset: LogOffset, blocks: Bytes, messages: &[Descriptor]) {
        self.cache.push(offset, blocks);
        for message in messages {
            let queue = self.queues.entry(message.queue).or_default();
            assert_eq!(queue.bounds.end, message.queue_offset, "a queue has no gaps");
            if queue.push(message.entry, self.keep_from) {
                self.long_tails.push(message.queue);
            }
            if !queue.parked.is_empty() && !std::mem::replace(&mut queue.woken, true) {
                self.woken.push(message.queue);
            }
        }
    }

    /// Drops the frames below `below`, and those of their entries that readers can find.
    pub fn evict(&mut self, below: LogOffset, indexed: LogOffset) {
        self.cache.evict(below);
        self.keep_from = below.min(indexed);
        self.long_tails.retain(|key| {
            self.queues.get_mut(key).is_some_and(|queue| {
                queue.trim(self.keep_from);
                queue.has_long_tail()
            })
        });
    }

    pub fn set_minimums(&mut self, minimums: &[(QueueKey, QueueOffset)]) {
        for (key, min) in minimums {
            if let Some(queue) = self.queues.get_mut(key) {
                // Messages that wait for a slave can expire too.
                queue.bounds.start = queue.bounds.end.min(*min);
            }
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId, effects: &mut Vec<Effect>) {
        self.offsets.remove_topic(topic);
        self.readings.retain(|queue, _| queue.topic != topic);
        let (put_off, others): (VecDeque<_>, _) =
            self.put_off.drain(..).partition(|(key, ..)| key.topic == topic);
        self.put_off = others;
        let removed = self.queues.extract_if(|key, _| key.topic == topic);
        let put_off = put_off.into_iter().map(|(_, waiter, _)| waiter);
        for parked in removed.flat_map(|(_, queue)| queue.parked).chain(put_off) {
            let refusal = Refusal::new(Status::NO_TOPIC, "the topic has been deleted");
            effects.push(Effect::Reply(parked.caller.answer(refusal)));
        }
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.offsets.remove_group(group);
        self.readings.retain(|_, other| other != group);
    }

    /// Takes those of `offsets` that are higher than the stored ones, as far as the queues reach.
    pub fn raise(&mut self, offsets: &[GroupOffset], now: Instant) -> Result<(), Refusal> {
        for &GroupOffset { queue, group, offset } in offsets {
            let offset =
                self.queues.get(&queue).map_or(QueueOffset(0), |it| it.bounds.end).min(offset);
            if self.offsets.get(queue, group) < Some(offset) {
                self.offsets.commit(queue, group, offset, now)?;
            }
        }
        Ok(())
    }

    /// `indexed` is the log offset below which readers find every entry by themselves.
    pub fn serve(
        &mut self,
        mut caller: Caller,
        request: Request,
        indexed: LogOffset,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        let Request { queue: key, commit, ask } = request;
        let bounds = self.queues.get(&key).map(|queue| queue.bounds.clone()).unwrap_or_default();
        if let Some((group, offset)) = commit
            && self.readings.admits_commit(key, group, offset)
            && let most = self.offsets.get(key, group).map_or(bounds.end, |it| it.max(bounds.end))
            && let Err(refusal) = self.offsets.commit(key, group, offset.min(most), now.instant)
        {
            return effects.push(Effect::Reply(caller.answer(refusal)));
        }
        let task = match ask {
            Ask::Pull(group, pull) => {
                caller.reads = Some((key.topic, group));
                let peer = caller.peer.id;
                if let Some(next) = self.readings.pulled(key, group, peer, pull.offset, now.instant)
                {
                    let moved = pulled(PullResult::Moved, next, bounds);
                    return effects.push(Effect::Reply(caller.answer(moved)));
                }
                let until = now.instant + pull.hold.min(MAX_HOLD);
                return self.pull(key, Parked { caller, pull, until }, false, now.instant, effects);
            }
            Ask::Nothing => Err(Answer::Done),
            Ask::Min => Err(Answer::Offset(bounds.start)),
            Ask::Max => Err(Answer::Offset(bounds.end)),
            Ask::Search { .. } if bounds.is_empty() => Err(Answer::Offset(bounds.end)),
            Ask::Search { time, last_before } => Ok(Task::Search { time, last_before }),
            Ask::EarliestTime if bounds.is_empty() => Err(Answer::StoreTime(None)),
            Ask::EarliestTime => Ok(Task::EarliestTime),
            Ask::GroupOffset { group, or_zero } => {
                match group.and_then(|(id, _)| self.offsets.get(key, id)) {
                    Some(offset) => Err(Answer::Offset(offset)),
                    None if !or_zero || bounds.start.0 > 0 => Err(no_offset().into()),
                    None if bounds.is_empty() => Err(Answer::Offset(QueueOffset(0))),
                    None => {
                        let created_at = group.map(|(_, created_at)| created_at);
                        Ok(Task::ZeroIfSince(offsets::new_group_horizon(created_at, now.wall)))
                    }
                }
            }
        };
        effects.push(match task {
            Err(answer) => Effect::Reply(caller.answer(answer)),
            Ok(task) => {
                let from = self.queues[&key].first_from(indexed);
                let count = if matches!(task, Task::Search { .. }) { usize::MAX } else { 1 };
                self.job(caller, key, from, count, task)
            }
        });
    }

    /// A job that brings along up to `count` entries from `from` on, if the tail has them.
    fn job(
        &self,
        caller: Caller,
        key: QueueKey,
        from: QueueOffset,
        count: usize,
        task: Task,
    ) -> Effect {
        let queue = &self.queues[&key];
        let recent: Vec<_> =
            queue.entries_from(from).into_iter().flatten().take(count).copied().collect();
        let recent_start = if recent.is_empty() { queue.bounds.end } else { from };
        Effect::Read(Job {
            caller: Caller { from_disk: true, ..caller },
            queue: key,
            bounds: queue.bounds.clone(),
            recent,
            recent_start,
            task,
        })
    }

    /// Answers a pull, parks it, or hands it to a reader. A pull that `was_parked` goes on
    /// waiting while only messages that it does not want arrive.
    fn pull(
        &mut self,
        key: QueueKey,
        mut waiter: Parked,
        was_parked: bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let queue = self.queues.entry(key).or_default();
        let (bounds, may_wait) = (queue.bounds.clone(), waiter.until > now);
        let answer = match waiter.pull.offset {
            None => pulled(PullResult::Moved, bounds.start, bounds),
            Some(offset) if offset < bounds.start || (offset > bounds.end && !self.trails) => {
                pulled(PullResult::Moved, offset.clamp(bounds.start, bounds.end), bounds)
            }
            Some(offset) if offset >= bounds.end && may_wait => {
                return self.park(key, waiter, was_parked, now, effects);
            }
            Some(offset) if offset >= bounds.end => pulled(PullResult::Nothing, offset, bounds),
            Some(offset) if !waiter.caller.peer.may_be_given_messages() => {
                pulled(PullResult::Again, offset, bounds)
            }
            Some(offset) => {
                let cached = match &waiter.pull.filter {
                    Filter::Sql(_) if self.filter_work >= SHARD_WORK => {
                        return self.put_off.push_back((key, waiter, was_parked));
                    }
                    Filter::Sql(sql) => self.sift(key, &waiter.pull, &sql.program, offset),
                    Filter::All | Filter::Tags(_) => {
                        queue.entries_from(offset).and_then(|entries| {
                            let selection = waiter.pull.select(offset, entries);
                            let records = selection
                                .messages
                                .iter()
                                .map(|(_, entry)| self.cache.record(entry));
                            Some((records.collect::<Option<Vec<_>>>()?, selection.next))
                        })
                    }
                };
                match cached {
                    Some((records, next)) if records.is_empty() && was_parked && may_wait => {
                        waiter.pull.offset = Some(next);
                        if next == bounds.end {
                            return self.park(key, waiter, was_parked, now, effects);
                        } else if matches!(waiter.pull.filter, Filter::Sql(_)) {
                            return self.put_off.push_back((key, waiter, was_parked));
                        }
                        pull::found(records, next, bounds)
                    }
                    Some((records, next)) => pull::found(records, next, bounds),
                    None => {
                        let reach = waiter.pull.reach();
                        let task = Task::Pull(waiter.pull, offset);
                        return effects.push(self.job(waiter.caller, key, offset, reach, task));
                    }
                }
            }
        };
        effects.push(Effect::Reply(waiter.caller.answer(answer)));
    }

    /// The matches from `from` on, and the offset after those that were judged. `None` leaves the
    /// first message to a reader: it is not in memory, or it is too much work for a shard.
    fn sift(
        &mut self,
        key: QueueKey,
        pull: &Pull,
        program: &Program,
        from: QueueOffset,
    ) -> Option<(Vec<Bytes>, QueueOffset)> {
        let entries = self.queues[&key].entries_from(from)?.take(pull.reach());
        let mut records = entries.map_while(|entry| self.cache.record(entry));
        let mut sieve = Sieve::on_shard(pull, program, from);
        while !sieve.is_done()
            && let Some(record) = records.next()
        {
            sieve.offer(sieve.next, record);
        }
        self.filter_work += SHARD_WORK - sieve.work_left;
        (sieve.next > from).then_some((sieve.records, sieve.next))
    }

    fn park(
        &mut self,
        key: QueueKey,
        waiter: Parked,
        again: bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        if !again && !waiter.caller.peer.may_park() {
            let remark = "this connection has its share of the broker's --memory in waiting pulls";
            let refusal = Refusal::new(Status::POLLING_FULL, remark);
            return effects.push(Effect::Reply(waiter.caller.answer(refusal)));
        }
        let queue = self.queues.entry(key).or_default();
        self.alarms.set(key, queue, waiter.until, now);
        if queue.parked.is_empty() {
            queue.parked.reserve_exact(1);
        }
        queue.parked.push(waiter);
    }

    /// If so, the next [`poll`](Self::poll) is due at once.
    pub fn has_put_off_pulls(&self) -> bool {
        !self.put_off.is_empty()
    }

    /// Starts a turn. Goes on with the pulls that were put off, and looks again at the parked ones
    /// that have new messages, or have waited long enough.
    pub fn poll(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        self.filter_work = 0;
        while self.filter_work < SHARD_WORK
            && let Some((key, waiter, was_parked)) = self.put_off.pop_front()
        {
            if !waiter.caller.peer.is_closed() {
                self.pull(key, waiter, was_parked, now, effects);
            }
        }
        for key in self.alarms.due_for_purge(now) {
            if let Some(queue) = self.queues.get_mut(&key) {
                queue.parked.retain(|waiter| !waiter.caller.peer.is_closed());
                queue.parked.shrink_to_fit();
            }
        }
        while let Some((at, key)) = self.alarms.pop_due(now) {
            let rung = self.queues.get_mut(&key).and_then(|it| it.alarm.take_if(|set| *set == at));
            self.woken.extend(rung.map(|_| key));
        }
        while let Some(key) = self.woken.pop() {
            let Some(queue) = self.queues.get_mut(&key) else { continue };
            queue.woken = false;
            for mut waiter in std::mem::take(&mut queue.parked) {
                waiter.caller.since = now;
                if !waiter.caller.peer.is_closed() {
                    self.pull(key, waiter, true, now, effects);
                }
            }
        }
    }
}

pub fn no_offset() -> Refusal {
    Refusal::new(Status::NOT_FOUND, "the group has no offset in this queue")
}
