//! Answers pulls from memory. Those at the end of a queue are parked, and woken by new messages.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::filter_scan::{FilterScan, SHARD_WORK};
use super::pull::{self, pulled};
use super::queue::Parked;
use super::{Effect, Pull, Queues, Task, topic_deleted};
use crate::broker::api::Error;
use crate::broker::api::PullResult;
use crate::broker::features::filter::Filter;
use crate::broker::features::filter::sql::Program;
use crate::message::{QueueKey, QueueOffset};

/// A consumer commits only what a reply has told it of. So a parked pull that has passed over
/// messages is answered within this time, or those messages would show as its group's lag.
const REPORT_SKIPPED_WITHIN: Duration = Duration::from_secs(2);

impl Queues {
    /// Answers a pull, parks it, or hands it to a reader. A pull that `was_parked` goes on
    /// waiting while only messages that it does not want arrive.
    pub(super) fn pull(
        &mut self,
        key: QueueKey,
        mut waiter: Parked,
        was_parked: bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        let queue = self.queues.get_or_add(key);
        let (bounds, may_wait) = (queue.bounds.clone(), waiter.until > now);
        let answer = match waiter.pull.offset {
            None => pulled(PullResult::Moved, bounds.start, bounds),
            Some(offset)
                if offset < bounds.start || (offset > bounds.end && !self.may_be_behind) =>
            {
                pulled(PullResult::Moved, offset.clamp(bounds.start, bounds.end), bounds)
            }
            Some(offset) if offset >= bounds.end && may_wait => {
                return self.park(key, waiter, was_parked, now, effects);
            }
            Some(offset) if offset >= bounds.end && waiter.has_skipped => {
                pulled(PullResult::Again, offset, bounds)
            }
            Some(offset) if offset >= bounds.end => pulled(PullResult::Nothing, offset, bounds),
            Some(offset) if !waiter.caller.peer.may_be_given_messages() => {
                pulled(PullResult::Again, offset, bounds)
            }
            Some(offset) => {
                let cached = match &waiter.pull.filter {
                    Filter::Sql(_) if self.filter_work >= SHARD_WORK => {
                        return self.put_off.push(waiter.caller.peer.id, (key, waiter, was_parked));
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
                        (waiter.pull.offset, waiter.has_skipped) = (Some(next), true);
                        waiter.until = waiter.until.min(now + REPORT_SKIPPED_WITHIN);
                        if next == bounds.end {
                            return self.park(key, waiter, was_parked, now, effects);
                        } else if matches!(waiter.pull.filter, Filter::Sql(_)) {
                            return self
                                .put_off
                                .push(waiter.caller.peer.id, (key, waiter, was_parked));
                        }
                        pull::found(records, next, bounds)
                    }
                    Some((records, next)) => pull::found(records, next, bounds),
                    None => {
                        // A connection that has its share of memory gets one entry at a time.
                        let has_room = waiter.caller.peer.may_park();
                        let reach = if has_room { waiter.pull.reach() } else { 1 };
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
        let entries = self.queues.get(key)?.entries_from(from)?.take(pull.reach());
        let mut records = entries.map_while(|entry| self.cache.record(entry));
        let mut scan = FilterScan::on_shard(pull, program, from);
        while !scan.is_done()
            && let Some(record) = records.next()
        {
            scan.offer(scan.next, record);
        }
        self.filter_work += SHARD_WORK - scan.work_left;
        (scan.next > from).then_some((scan.records, scan.next))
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
            return effects.push(Effect::Reply(waiter.caller.answer(Error::TooManyParkedPulls)));
        }
        let queue = self.queues.get_or_add(key);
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
            && let Some((key, waiter, was_parked)) = self.put_off.pop()
        {
            if self.queues.get(key).is_none() {
                effects.push(topic_deleted(waiter));
            } else if !waiter.caller.peer.is_closed() {
                self.pull(key, waiter, was_parked, now, effects);
            }
        }
        for key in self.alarms.due_for_purge(now) {
            if let Some(queue) = self.queues.get_mut(key) {
                queue.parked.retain(|waiter| !waiter.caller.peer.is_closed());
                queue.parked.shrink_to_fit();
            }
        }
        while let Some((at, key)) = self.alarms.pop_due(now) {
            let rung = self.queues.get_mut(key).and_then(|it| it.alarm.take_if(|set| *set == at));
            self.woken.extend(rung.map(|_| key));
        }
        while let Some(key) = self.woken.pop() {
            let Some(queue) = self.queues.get_mut(key) else { continue };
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
