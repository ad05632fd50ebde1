//! All [`Deliveries`] of a shard, with their alarms, their memory, and lists of those that changed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::deliveries::{Deliveries, Key};
use crate::broker::features::two_way_map::TwoWayMap;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::runtime::memory::{Charge, Pool};
use crate::store::pop::AttemptId;

/// What a message in flight takes, here and in the store's own copy.
pub const MEMORY_PER_DELIVERY: usize = 32;
/// A queue's hidden messages are searched for those that are due at most this often.
const MIN_ALARM_GAP: Duration = Duration::from_millis(4);
/// The messages that may return in one turn. Consumers cannot take them as fast, and others' turns come.
const RETURNS_PER_TURN: usize = 8 << 10;
/// A group may have this many messages in flight in a queue, even when the pool is empty. They take
/// no more than the row itself.
const LEAST_ROOM: usize = 8;

#[derive(Default)]
struct Row {
    deliveries: Deliveries,
    alarm: Option<Timestamp>,
    /// The values last entered in `Table::attempts` and `Table::charge`.
    attempt: Option<AttemptId>,
    entries: usize,
    is_unsettled: bool,
    is_unlogged: bool,
}

pub struct Table {
    rows: TwoWayMap<QueueKey, GroupId, Box<Row>>,
    alarms: BTreeSet<(Timestamp, Key)>,
    attempts: BTreeSet<(AttemptId, Key)>,
    unsettled: Vec<Key>,
    unlogged: Vec<Key>,
    /// Later than every handle of deliveries that have been removed.
    next_since: Timestamp,
    charge: Charge,
}

impl Table {
    pub fn new(pool: &'static Pool) -> Self {
        let (rows, alarms, attempts, unsettled, unlogged, next_since) = Default::default();
        Self { rows, alarms, attempts, unsettled, unlogged, next_since, charge: pool.charge(0) }
    }

    pub fn clear(&mut self) {
        *self = Self { next_since: self.next_since, ..Self::new(self.charge.pool()) };
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&Deliveries> {
        self.rows.get(key).map(|row| &row.deliveries)
    }

    /// For a change that the log need not hear of. It is [settled](Self::settle_next) later.
    pub fn touch(&mut self, key: Key) -> Option<&mut Deliveries> {
        let row = self.rows.get_mut(key)?;
        if !std::mem::replace(&mut row.is_unsettled, true) {
            self.unsettled.push(key);
        }
        Some(&mut row.deliveries)
    }

    /// For a change that is settled and logged later.
    #[inline]
    pub fn change(&mut self, key: Key) -> Option<&mut Deliveries> {
        let row = self.rows.get_mut(key)?;
        if !std::mem::replace(&mut row.is_unsettled, true) {
            self.unsettled.push(key);
        }
        if !std::mem::replace(&mut row.is_unlogged, true) {
            self.unlogged.push(key);
        }
        Some(&mut row.deliveries)
    }

    /// Begins a group's POP of a queue at `next`.
    pub fn begin(&mut self, key: Key, next: QueueOffset, now: Timestamp) {
        self.insert(key, Deliveries::new(now.max(self.next_since), next));
        self.change(key);
    }

    pub fn insert(&mut self, key: Key, deliveries: Deliveries) {
        self.rows.insert(key, Row { deliveries, ..Row::default() }.into());
        self.touch(key);
    }

    /// Returns how many messages were in flight.
    pub fn remove(&mut self, key: Key) -> Option<usize> {
        let Row { deliveries, alarm, attempt, entries, .. } = *self.rows.remove(key)?;
        alarm.map(|at| self.alarms.remove(&(at, key)));
        attempt.map(|id| self.attempts.remove(&(id, key)));
        self.charge.set(self.charge.bytes() - entries * MEMORY_PER_DELIVERY);
        self.next_since = self.next_since.max(deliveries.latest_pop.max(deliveries.since) + 1);
        self.unsettle(key);
        Some(deliveries.entries())
    }

    pub fn keys_of_topic(&self, topic: TopicId) -> Vec<Key> {
        self.rows.with_left(topic.queues()).map(|(key, _)| key).collect()
    }

    pub fn keys_of_queue(&self, queue: QueueKey) -> Vec<Key> {
        self.rows.with_left(queue..=queue).map(|(key, _)| key).collect()
    }

    pub fn keys_of_group(&self, group: GroupId) -> Vec<Key> {
        self.rows.with_right(group).map(|(key, _)| key).collect()
    }

    /// The queues whose ordered batch was taken under this id.
    pub fn keys_of_attempt(&self, id: AttemptId) -> impl Iterator<Item = Key> {
        let all = self.attempts.range((id, Key::default())..);
        all.take_while(move |(other, _)| *other == id).map(|(_, key)| *key)
    }

    /// How many more messages `deliveries` may have. Its share shrinks as the pool fills, so a group
    /// with few messages in flight is served however many others have.
    pub fn room_for(&self, deliveries: &Deliveries) -> usize {
        let (free, taken) = (self.charge.pool().free() / MEMORY_PER_DELIVERY, deliveries.entries());
        free.saturating_sub(taken).div_ceil(2).max(LEAST_ROOM.saturating_sub(taken))
    }

    pub fn set_alarm(&mut self, key: Key, at: Timestamp) {
        let is_earlier = |row: &&mut Box<Row>| row.alarm.is_none_or(|set| at < set);
        if let Some(row) = self.rows.get_mut(key).filter(is_earlier) {
            row.alarm.replace(at).map(|later| self.alarms.remove(&(later, key)));
            self.alarms.insert((at, key));
        }
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// Returns the messages whose time has come to their queues, and counts them.
    pub fn return_due(&mut self, now: Timestamp) -> usize {
        let mut returned = 0;
        while let Some(&(at, key)) = self.alarms.first().filter(|(at, _)| *at <= now)
            && returned < RETURNS_PER_TURN
        {
            self.alarms.remove(&(at, key));
            let row = self.rows.get_mut(key).expect("an alarm goes with its row");
            let (count, again) = row.deliveries.return_due(now, RETURNS_PER_TURN);
            (row.alarm, returned) = (None, returned + count);
            again.inspect(|at| self.set_alarm(key, now.after(MIN_ALARM_GAP).max(*at)));
            if count > 0 {
                self.touch(key);
            }
        }
        returned
    }

    /// What the group could POP from the queue has changed, though it has no deliveries there.
    pub fn unsettle(&mut self, key: Key) {
        self.unsettled.push(key);
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// The next key whose deliveries have changed or gone, for those who depend on them.
    pub fn settle_next(&mut self, now: Instant) -> Option<Key> {
        let key = self.unsettled.pop()?;
        if let Some(row) = self.rows.get_mut(key) {
            row.deliveries.note_floor(now);
            let before = std::mem::replace(&mut row.entries, row.deliveries.entries());
            self.charge.set(
                self.charge.bytes() + (row.entries * MEMORY_PER_DELIVERY)
                    - (before * MEMORY_PER_DELIVERY),
            );
            let attempt = row.deliveries.batch.and_then(|batch| batch.attempt);
            if attempt != row.attempt {
                row.attempt.map(|old| self.attempts.remove(&(old, key)));
                self.attempts.extend(attempt.map(|new| (new, key)));
            }
            (row.attempt, row.is_unsettled) = (attempt, false);
        }
        Some(key)
    }

    pub fn has_unlogged(&self) -> bool {
        !self.unlogged.is_empty()
    }

    /// Passes each of the deliveries that the log has yet to hear of to `log`.
    pub fn for_unlogged(&mut self, mut log: impl FnMut(Key, &mut Deliveries)) {
        for key in self.unlogged.drain(..) {
            if let Some(row) = self.rows.get_mut(key).filter(|row| row.is_unlogged) {
                row.is_unlogged = false;
                log(key, &mut row.deliveries);
            }
        }
    }
}
