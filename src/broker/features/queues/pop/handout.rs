//! Hands the messages of one queue to a POP: first those that have returned, and then new ones.

use bytes::Bytes;

use super::super::partition::Cached;
use super::super::pop_request::{ColdRead, PendingPop, Pop, Purpose};
use super::super::pull::{MAX_BYTES, MAX_EXAMINED, Pull};
use super::deliveries::{Claim, Key};
use super::journal::{DeadLetter, Then, Waiter};
use super::owner::Owner;
use crate::broker::api::{Answer, Error, Popped, PoppedMessage, PullResult, Pulled};
use crate::message::QueueOffset;
use crate::message::record::Record;
use crate::store::pop::{Delivery, OrderedBatch};

/// A dead letter counts as this many index entries, which leaves a few hundred for a turn.
const WORK_OF_DEAD_LETTER: usize = 64;

/// The messages of a reply so far. They are hidden already.
#[derive(Default)]
pub struct Handout {
    messages: Vec<PoppedMessage>,
    bytes: u64,
}

impl Handout {
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn is_full(&self, pop: &Pop) -> bool {
        self.messages.len() == pop.max_records() || self.bytes >= MAX_BYTES
    }
}

pub enum Step {
    Done,
    /// The next messages are not in memory.
    Cold(Pull, QueueOffset),
    Refused(Error),
}

impl<C> Owner<'_, C> {
    pub fn hand_out(
        &mut self,
        pop: &Pop,
        key @ (queue, group): Key,
        handout: &mut Handout,
    ) -> Step {
        let bounds = self.partition.bounds(queue);
        if self.ready(key, pop.is_ordered()) == 0 {
            return Step::Done;
        } else if self.state.table.get(key).is_none() {
            self.state.table.begin(key, self.start_of(key), self.now.wall);
            self.consumers.forget(queue, group);
        }
        loop {
            let deliveries = self.state.table.get(key).expect("it has begun");
            let wanted = pop.max_records() - handout.messages.len();
            let returned = Vec::from_iter(deliveries.returned(bounds.end).take(wanted));
            let (from, max_records) =
                match (returned.first(), self.state.table.room_for(deliveries)) {
                    (Some(first), _) => (*first, returned.len()),
                    _ if deliveries.next() >= bounds.end || pop.way.purpose == Purpose::Repeat => {
                        return Step::Done;
                    }
                    (None, 0) => {
                        return Step::Refused(Error::TooManyInFlight(deliveries.entries()));
                    }
                    (None, room) => (deliveries.next(), wanted.min(room)),
                };
            let only = (!returned.is_empty()).then(|| returned.into());
            let pull = Pull { max_records, filter: pop.filter.clone(), only, ..Pull::default() };
            let goes_on = match self.partition.read_cached(queue, &pull, from) {
                Cached::Found(records, next) => {
                    self.take_found(pop, key, (&pull, from), records, next, handout)
                }
                Cached::Missing => return Step::Cold(pull, from),
                Cached::NextTurn => {
                    self.state.work_left = 0;
                    false
                }
            };
            if !goes_on || pull.only.is_none() || handout.is_full(pop) || self.state.work_left == 0
            {
                return Step::Done;
            }
        }
    }

    /// Takes what a reader has found, unless the deliveries have moved on meanwhile.
    pub fn hand_out_read(
        &mut self,
        pop: &Pop,
        read: ColdRead,
        handout: &mut Handout,
    ) -> Result<(), Error> {
        let (key, end) = ((read.queue, pop.scope.group), self.partition.bounds(read.queue).end);
        let (Pulled { result, next, bounds }, (pull, from)) = match (read.answer, read.pull) {
            (Answer::Pulled(pulled), Some(pull)) => (pulled, pull),
            (Answer::Failed(error), _) => return Err(error),
            _ => unreachable!("a reader answers a pull"),
        };
        self.expire(key, bounds.start);
        let is_current = self.state.table.get(key).is_some_and(|it| {
            let first = it.returned(end).next();
            let is_same =
                first.unwrap_or(it.next()) == from && first.is_some() == pull.only.is_some();
            is_same && it.ready(end, pop.is_ordered()) > 0
        });
        if is_current {
            let records =
                if let PullResult::Found(records) = result { records } else { Vec::new() };
            self.take_found(pop, key, (&pull, from), records, next, handout);
        }
        Ok(())
    }

    /// Hides `records`, which are all that `pull` has found up to `next`. False if not all of them
    /// could be taken, and nothing after them may be.
    fn take_found(
        &mut self,
        pop: &Pop,
        key: Key,
        (pull, from): (&Pull, QueueOffset),
        records: Vec<Bytes>,
        mut next: QueueOffset,
        handout: &mut Handout,
    ) -> bool {
        let (state, mut took_all) = (&mut *self.state, true);
        state.work_left =
            state.work_left.saturating_sub(MAX_EXAMINED.min((next - from) as usize) + 1);
        let deliveries = state.table.change(key).expect("it has been read");
        let visible_at = self.clock.visible_at(self.now.instant, pop.invisible());
        handout.messages.reserve(records.len());
        for record in records {
            let offset = Record::stored(&record).stamps().queue_offset;
            if handout.bytes + record.len() as u64 > MAX_BYTES && !handout.is_empty() {
                (next, took_all, handout.bytes) = (offset, false, MAX_BYTES);
                break;
            }
            let Claim::After(earlier) = deliveries.claim(offset, self.now.wall) else { continue };
            let is_head = handout.messages.last().is_none_or(|last| last.queue != key.0.queue);
            if u32::from(earlier) >= pop.max_deliveries && (is_head || !pop.is_ordered()) {
                deliveries.begin_dead_letter(offset, earlier);
                state.work_left = state.work_left.saturating_sub(WORK_OF_DEAD_LETTER);
                state.journal.dead_lettering.push(DeadLetter {
                    key,
                    offset,
                    record,
                    deliveries: earlier,
                });
                if pop.is_ordered() {
                    (next, took_all) = (offset + 1, false);
                    break;
                }
                continue;
            }
            let count = earlier.saturating_add(1);
            deliveries.hide(offset, Delivery { visible_at, count, is_uncounted: false });
            handout.bytes += record.len() as u64;
            handout.messages.push(PoppedMessage {
                record,
                queue: key.0.queue,
                offset,
                earlier_deliveries: earlier,
            });
        }
        match &pull.only {
            Some(only) => {
                only.iter().filter(|it| **it < next).for_each(|it| deliveries.pass_over(*it))
            }
            None => deliveries.advance(next),
        }
        if handout.messages.last().is_some_and(|last| last.queue == key.0.queue) {
            state.table.set_alarm(key, visible_at);
        }
        took_all
    }

    /// Gives the messages their handle, and sends them as soon as a crash could do no harm.
    pub fn deliver(
        &mut self,
        PendingPop { mut caller, pop }: PendingPop,
        Handout { messages, .. }: Handout,
    ) {
        let (table, scope) = (&mut self.state.table, pop.scope);
        let batches = || messages.chunk_by(|a, b| a.queue == b.queue);
        let key = |batch: &[PoppedMessage]| (scope.key(batch[0].queue), scope.group);
        let earliest = batches()
            .filter_map(|batch| Some(table.get(key(batch))?.earliest_pop_time(batch[0].offset)));
        let (pop_time, mut waits) = (earliest.fold(self.now.wall, Ord::max), pop.is_ordered());
        for batch in batches() {
            let deliveries = table.change(key(batch)).expect("it has been read");
            let end = batch[batch.len() - 1].offset + 1;
            deliveries.batch =
                pop.is_ordered().then_some(OrderedBatch { attempt: pop.attempt, pop_time, end });
            deliveries.latest_pop = deliveries.latest_pop.max(pop_time);
            // Without its first record, a restart would not know the handles of this group.
            waits |= !deliveries.is_logged;
        }
        let rest = self.state.supplies[&scope].total() + pop.way.ready_elsewhere;
        let popped = Popped { handle: pop.handle(pop_time), messages, rest, is_full: false };
        caller.reads = Some((scope.topic, scope.group));
        if !waits {
            return self.out.reply(caller, Answer::Popped(popped.into()));
        }
        caller.charge_more(popped.bytes());
        self.state
            .journal
            .waiters
            .push(Waiter { caller, then: Then::Answer(Answer::Popped(popped.into())) });
    }

    /// Forgets the deliveries of messages that retention has removed.
    pub fn expire(&mut self, key: Key, min: QueueOffset) {
        if self.state.table.get(key).is_some_and(|deliveries| deliveries.floor() < min) {
            let deliveries = self.state.table.change(key).expect("it is there");
            self.state.counts.forgotten += deliveries.skip_to(min) as u64;
        }
    }
}
