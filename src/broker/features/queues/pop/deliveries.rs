//! One group's deliveries from one queue.
//!
//! A message that has been handed out is *hidden*, then *returned* once its time has run out, and
//! perhaps *dead-lettering* while the log takes its dead letter. An ack ends each of these states.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::super::pop_request::{Ack, MAX_INVISIBLE};
use super::super::stats::PopStats;
use crate::broker::api::{Error, Handle, PoppedMessage};
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp};
use crate::store::pop::{Delivery, DeliveryMap, Mark, OrderedBatch, PopChange, RecoveredPop};

pub type Key = (QueueKey, GroupId);

#[derive(Default)]
pub struct Deliveries {
    /// As in [`PopChange`].
    pub since: Timestamp,
    /// The position: the first message that has been neither handed out nor passed over.
    next: QueueOffset,
    hidden: DeliveryMap,
    returned: DeliveryMap,
    dead_lettering: DeliveryMap,
    /// For each message that has been handed out more than once, the time of the latest POP, in
    /// place of `visible_at`. An earlier handle is that of a consumer that has lost the message.
    retaken: DeliveryMap,
    /// Acks from the position on, of deliveries that an earlier master did not get to log.
    acknowledged: BTreeSet<QueueOffset>,
    pub batch: Option<OrderedBatch>,
    /// The end of the queue when this master took over, and the time. An older handle for a later
    /// offset is of a message that was lost with an earlier master.
    takeover: (QueueOffset, Timestamp),
    pub latest_pop: Timestamp,
    /// The first message that is not acknowledged, if it has been handed out, and since when it is that.
    oldest_unacked: Option<(QueueOffset, Instant)>,
    /// A reader has the next messages, so other POPs leave the queue alone.
    pub is_reading: bool,
    /// The log has taken a change with this `since`.
    pub is_logged: bool,
    /// What the log has been given of the position, and the messages that have changed since.
    logged_next: QueueOffset,
    changed: Vec<QueueOffset>,
}

/// What a POP is to do with a message that it has found.
pub enum Claim {
    /// The message is acknowledged, or another consumer has it.
    Skip,
    /// The message has had so many deliveries that count.
    After(u16),
}

impl Deliveries {
    pub fn new(since: Timestamp, next: QueueOffset) -> Self {
        Self { since, next, logged_next: next, ..Self::default() }
    }

    /// The caller must [`ring`](Self::ring) the result.
    pub fn recovered(RecoveredPop { state, queue_end, .. }: RecoveredPop, now: Timestamp) -> Self {
        let mut hidden = state.unacknowledged;
        // Only a clock that was far ahead can have hidden a message for longer.
        let latest = now.after(MAX_INVISIBLE);
        for (offset, late) in Vec::from_iter(hidden.iter().filter(|it| it.1.visible_at > latest)) {
            hidden.insert(offset, Delivery { visible_at: latest, ..late });
        }
        Self {
            hidden,
            acknowledged: state.acknowledged,
            batch: state.batch,
            takeover: (queue_end, now),
            latest_pop: state.batch.map_or(now, |batch| batch.pop_time.max(now)),
            is_logged: true,
            ..Self::new(state.since, state.next)
        }
    }

    pub fn next(&self) -> QueueOffset {
        self.next
    }

    /// The lowest offset that is not acknowledged, or below it.
    pub fn floor(&self) -> QueueOffset {
        let maps = [&self.hidden, &self.returned, &self.dead_lettering];
        maps.into_iter().filter_map(DeliveryMap::first).fold(self.next, Ord::min)
    }

    pub fn note_floor(&mut self, now: Instant) {
        let floor = Some(self.floor()).filter(|floor| *floor < self.next);
        if self.oldest_unacked.map(|it| it.0) != floor {
            self.oldest_unacked = floor.map(|floor| (floor, now));
        }
    }

    /// The messages that take memory here.
    pub fn entries(&self) -> usize {
        self.hidden.len()
            + self.returned.len()
            + self.dead_lettering.len()
            + self.acknowledged.len()
    }

    /// Whether a POP must leave the queue alone, so that it never has two holders in order.
    pub fn is_blocked(&self, is_ordered: bool) -> bool {
        (is_ordered || self.batch.is_some())
            && !(self.hidden.is_empty() && self.dead_lettering.is_empty())
    }

    /// At least as many messages as a POP could get now. If not 0, a POP makes progress.
    pub fn ready(&self, end: QueueOffset, is_ordered: bool) -> u64 {
        if self.is_reading || self.is_blocked(is_ordered) {
            return 0;
        }
        let has_returned = self.returned(end).next().is_some();
        (end - self.next) + if has_returned { self.returned.len() as u64 } else { 0 }
    }

    /// The returned messages that a POP gets before any new one, in order.
    pub fn returned(&self, end: QueueOffset) -> impl Iterator<Item = QueueOffset> {
        self.returned.iter().map(|it| it.0).take_while(move |it| *it < self.next.min(end))
    }

    pub fn stats(&self, end: QueueOffset, now: Instant) -> PopStats {
        let taken = self.hidden.from(self.next).count() + self.acknowledged.len();
        let returned = self.returned.len() - self.returned.from(self.next).count();
        let ready = (end - self.next).saturating_sub(taken as u64) + returned as u64;
        PopStats {
            next: self.next,
            ready,
            in_flight: (self.hidden.len() + self.dead_lettering.len()) as u64,
            unmoved: self
                .oldest_unacked
                .map_or(Duration::ZERO, |it| now.saturating_duration_since(it.1)),
        }
    }

    /// No handle that is given out for the message at `offset` may pass for an earlier one.
    pub fn earliest_pop_time(&self, offset: QueueOffset) -> Timestamp {
        let replaced =
            self.batch.filter(|batch| offset < batch.end).map(|batch| batch.pop_time + 1);
        let earliest = self.since.max(self.takeover.1).max(self.retaken_at(offset));
        earliest.max(replaced.unwrap_or_default())
    }

    fn retaken_at(&self, offset: QueueOffset) -> Timestamp {
        self.retaken.get(offset).unwrap_or_default().visible_at
    }

    /// Whether `message` has not been handed out again since it got `handle`.
    pub fn is_latest(&self, handle: Handle, message: &PoppedMessage) -> bool {
        let count = self.hidden.get(message.offset).map(|it| it.count);
        let is_same_batch = self.batch.is_none_or(|batch| batch.pop_time == handle.pop_time);
        handle.pop_time >= self.since
            && is_same_batch
            && count == message.earlier_deliveries.checked_add(1)
    }

    pub fn is_dying(&self, offset: QueueOffset) -> bool {
        self.dead_lettering.get(offset).is_some()
    }

    /// Unless it is to be skipped, the message must be [hidden](Self::hide) or [die](Self::die).
    pub fn claim(&mut self, offset: QueueOffset, now: Timestamp) -> Claim {
        match self.returned.remove(offset) {
            Some(last) => {
                self.retaken.insert(offset, Delivery { visible_at: now, ..last });
                Claim::After(last.count.saturating_sub(last.is_uncounted.into()))
            }
            None if offset < self.next || self.acknowledged.contains(&offset) => Claim::Skip,
            None if self.hidden.get(offset).is_some() || self.is_dying(offset) => Claim::Skip,
            None => Claim::After(0),
        }
    }

    pub fn hide(&mut self, offset: QueueOffset, delivery: Delivery) {
        self.hidden.insert(offset, delivery);
        self.changed.push(offset);
    }

    pub fn begin_dead_letter(&mut self, offset: QueueOffset, count: u16) {
        self.dead_lettering.insert(offset, Delivery { count, ..Delivery::default() });
    }

    /// The log has taken a dead letter, or else its message is to be tried again at `retry_at`.
    pub fn end_dead_letter(&mut self, offset: QueueOffset, retry_at: Option<Timestamp>) {
        let Some(last) = self.dead_lettering.remove(offset) else { return };
        if let Some(visible_at) = retry_at {
            return self.hide(offset, Delivery { visible_at, ..last });
        }
        self.acknowledge(offset);
        // A consumer works through an ordered batch from its head, so it has not tried the rest.
        let end = self.batch.map_or(QueueOffset(0), |batch| batch.end);
        for (offset, waited) in Vec::from_iter(self.returned.iter().take_while(|it| it.0 < end)) {
            self.returned.insert(offset, Delivery { count: 0, ..waited });
            self.changed.push(offset);
        }
    }

    /// The position has passed all messages below `next`.
    pub fn advance(&mut self, next: QueueOffset) {
        self.next = self.next.max(next);
        while self.acknowledged.first().is_some_and(|first| *first < self.next) {
            self.acknowledged.pop_first();
        }
    }

    /// Gives up on a returned message that is lost, or that the group's filter rejects.
    pub fn pass_over(&mut self, offset: QueueOffset) {
        if self.returned.remove(offset).is_some() {
            self.acknowledge(offset);
        }
    }

    /// Forgets all below `floor`, and returns how many of those messages were not acknowledged.
    pub fn skip_to(&mut self, floor: QueueOffset) -> usize {
        self.advance(floor);
        self.retaken.remove_below(floor);
        let maps = [&mut self.hidden, &mut self.returned, &mut self.dead_lettering];
        maps.into_iter().map(|map| map.remove_below(floor)).sum()
    }

    /// Makes a hidden message visible, as if it had not been delivered.
    pub fn unhide(&mut self, offset: QueueOffset) {
        if let Some(delivery) = self.hidden.remove(offset) {
            self.returned.insert(offset, Delivery { is_uncounted: true, ..delivery });
            self.changed.push(offset);
        }
    }

    /// Makes the ordered batch visible. False if none of it is hidden.
    pub fn unhide_batch(&mut self) -> bool {
        let end = self.batch.map_or(QueueOffset(0), |batch| batch.end);
        let offsets = Vec::from_iter(self.hidden.iter().map(|it| it.0).take_while(|it| *it < end));
        offsets.iter().for_each(|offset| self.unhide(*offset));
        !offsets.is_empty()
    }

    /// Returns the messages whose time has come, or about `most` of them. The result is their
    /// number, and when the next are due.
    pub fn return_due(&mut self, now: Timestamp, most: usize) -> (usize, Option<Timestamp>) {
        let before = self.returned.len();
        let again = self.hidden.move_visible(now, most, &mut self.returned);
        (self.returned.len() - before, again)
    }

    /// Whether the handle of `ack` still counts.
    pub fn is_current(&self, Ack { offset, handle, .. }: &Ack) -> Result<bool, Error> {
        let (end_then, taken_over_at) = self.takeover;
        let is_lost = *offset >= end_then && handle.pop_time < taken_over_at;
        // Only an earlier master can have handed out a message that this one knows nothing of.
        let is_made_up = handle.pop_time > taken_over_at && !self.knows(*offset);
        let own_batch = self.batch.filter(|batch| batch.pop_time == handle.pop_time);
        match (handle.seal, own_batch) {
            _ if handle.pop_time < self.since || is_lost => Ok(false),
            (Some(_), _) if is_made_up => Ok(false),
            (Some(_), _) => {
                Ok(self.batch.is_none_or(|batch| *offset >= batch.end || !self.is_hidden(*offset)))
            }
            (None, Some(batch)) if *offset >= batch.end => {
                Err(Error::illegal(format_args!("offset {offset} is not in this handle's batch")))
            }
            (None, own_batch) => Ok(own_batch.is_some()),
        }
    }

    fn knows(&self, offset: QueueOffset) -> bool {
        let is_out = || self.is_hidden(offset) || self.returned.get(offset).is_some();
        offset < self.next || is_out() || self.acknowledged.contains(&offset)
    }

    fn is_hidden(&self, offset: QueueOffset) -> bool {
        self.hidden.get(offset).is_some()
    }

    /// True if the message was not acknowledged before. It is logged in any case, because the log
    /// may have refused an earlier ack.
    pub fn acknowledge(&mut self, offset: QueueOffset) -> bool {
        self.changed.push(offset);
        self.retaken.remove(offset);
        let maps = [&mut self.hidden, &mut self.returned, &mut self.dead_lettering];
        let was_out = maps.into_iter().any(|map| map.remove(offset).is_some());
        (offset >= self.next && self.acknowledged.insert(offset)) || was_out
    }

    /// The delivery that a change of the invisible time under `handle` concerns, if it is still the
    /// consumer's. The message must then be [hidden](Self::hide) again.
    pub fn reclaim(&mut self, offset: QueueOffset, handle: Handle) -> Option<Delivery> {
        if handle.pop_time < self.retaken_at(offset) {
            return None;
        }
        match self.hidden.get(offset).or_else(|| self.returned.remove(offset)) {
            Some(own) => Some(own),
            None if offset < self.next || self.acknowledged.contains(&offset) => None,
            None => {
                (!self.is_dying(offset)).then_some(Delivery { count: 1, ..Delivery::default() })
            }
        }
    }

    /// A change that says nothing new.
    pub fn head(&self, (queue, group): Key) -> PopChange {
        let (since, floor, batch) = (self.since, self.floor(), self.batch);
        PopChange { queue, group, since, floor, advance: floor..floor, batch, runs: Vec::new() }
    }

    /// All that the log has not been given. A message that becomes a dead letter has a record of its own.
    pub fn take_changes(
        &mut self,
        key: Key,
        to_wall: impl Fn(Timestamp) -> Timestamp,
    ) -> impl Iterator<Item = PopChange> {
        let (head, mut offsets) = (self.head(key), std::mem::take(&mut self.changed));
        let start = self.logged_next.max(head.floor);
        let first_dead_letter = self.dead_lettering.from(start).next().map(|it| it.0);
        let advance = start..first_dead_letter.map_or(self.next, |it| it.min(self.next));
        self.logged_next = advance.end;
        for map in [&self.hidden, &self.returned] {
            offsets.extend(map.from(start).map(|it| it.0).take_while(|it| *it < advance.end));
        }
        offsets.sort_unstable();
        offsets.dedup();
        offsets.retain(|offset| *offset >= head.floor && !self.is_dying(*offset));
        let mark = move |offset| -> Mark {
            let returned = || self.returned.get(offset).map(|it| (it, Timestamp(0)));
            let found = self.hidden.get(offset).map(|it| (it, to_wall(it.visible_at)));
            (offset, found.or_else(returned).map(|(it, visible_at)| Delivery { visible_at, ..it }))
        };
        PopChange { advance, ..head }.with_marks(offsets.into_iter().map(mark))
    }

    /// The log has refused `change`, so it is given all of that again.
    pub fn log_again(&mut self, change: &PopChange) {
        self.logged_next = self.logged_next.min(change.advance.start);
        self.changed.extend(change.marks().map(|(offset, _)| offset));
    }
}
