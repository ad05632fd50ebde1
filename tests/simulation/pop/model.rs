//! What consumers have been told of each message, and the promises that follow from it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ringmq::broker::api::{Handle, Popped, PoppedMessage};
use ringmq::message::record::Record;
use ringmq::message::{QueueKey, QueueOffset, Timestamp, TopicId, names};
use ringmq::store::Reader;
use ringmq::store::catalog::Catalog;

use crate::disk::SimulatedDisk;
use crate::verdict::{Verdict, ensure};

pub const TOPIC: &str = "T";
pub const QUEUES: u32 = 4;
pub const MAX_DELIVERIES: u16 = 3;
/// A message returns within this time of the end of its invisible time.
const LATEST_RETURN: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Plain,
    Tagged,
    Sql,
    Ordered,
}

impl Group {
    pub const ALL: [Self; 4] = [Self::Plain, Self::Tagged, Self::Sql, Self::Ordered];

    pub fn name(self) -> &'static str {
        ["plain", "tagged", "sql", "ordered"][self as usize]
    }

    pub fn filter(self) -> (&'static str, &'static str) {
        match self {
            Self::Tagged => ("TAG", "a"),
            Self::Sql => ("SQL92", "TAGS = 'a'"),
            Self::Plain | Self::Ordered => ("", "*"),
        }
    }

    fn wants(self, serial: u64) -> bool {
        self.filter().1 == "*" || tag(serial) == "a"
    }
}

pub fn tag(serial: u64) -> &'static str {
    if serial.is_multiple_of(3) { "a" } else { "b" }
}

fn serial(record: &[u8]) -> u64 {
    u64::from_be_bytes(*Record::parse(record).unwrap().body().first_chunk().unwrap())
}

pub type Key = (Group, QueueKey, QueueOffset);

/// A message in a consumer's hands.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub key: Key,
    pub handle: Handle,
    pub reign: u32,
    /// The group's resets of the queue when the message was handed out, if that is known.
    pub resets: Option<u32>,
    /// A POP with the same attempt id may take the message away.
    pub may_repeat: bool,
}

/// One message, for one group.
#[derive(Default)]
pub struct Fate {
    /// An ack has reached the broker, and one has been answered.
    may_be_acknowledged: bool,
    is_acknowledged: bool,
    is_dead: bool,
    /// The message does not return before the one time, and does by the other if there is one.
    earliest: Timestamp,
    latest: Option<Timestamp>,
    open_extensions: u32,
    /// Counts deliveries and extensions.
    version: u32,
}

#[derive(Default)]
pub struct Model {
    pub last_serial: u64,
    /// Counts the starts and the promotions.
    pub reign: u32,
    /// The latest topic that a shard has heard is gone.
    pub deleted_topic: Option<TopicId>,
    /// All messages that the index has had, with their serial numbers.
    messages: BTreeMap<(QueueKey, QueueOffset), u64>,
    scanned: BTreeMap<QueueKey, QueueOffset>,
    fates: BTreeMap<Key, Fate>,
    passed: Vec<Key>,
    /// How often each group has been reset in each queue, and the highest target.
    resets: BTreeMap<(Group, QueueKey), (u32, QueueOffset)>,
}

impl Model {
    pub fn resets(&self, group: Group, queue: QueueKey) -> u32 {
        self.resets.get(&(group, queue)).map_or(0, |it| it.0)
    }

    pub fn fate(&mut self, key: Key) -> &mut Fate {
        self.fates.entry(key).or_default()
    }

    fn fates_in(
        &mut self,
        group: Group,
        queue: QueueKey,
    ) -> impl Iterator<Item = (&Key, &mut Fate)> {
        self.fates.range_mut((group, queue, QueueOffset(0))..(group, queue, QueueOffset(u64::MAX)))
    }

    /// Only an ordered delivery is sure to be in the log.
    pub fn begin_reign(&mut self) {
        self.reign += 1;
        for ((group, ..), fate) in &mut self.fates {
            let earliest = if *group == Group::Ordered { fate.earliest } else { Timestamp(0) };
            // The log may have an extension that was never answered.
            let earliest =
                if std::mem::take(&mut fate.open_extensions) > 0 { Timestamp(0) } else { earliest };
            (fate.earliest, fate.latest) = (earliest.before(Duration::from_millis(1)), None);
        }
    }

    pub fn reset(&mut self, group: Group, queue: QueueKey, target: QueueOffset) {
        let (count, highest) = self.resets.entry((group, queue)).or_default();
        (*count, *highest) = (*count + 1, target.max(*highest));
        for (_, fate) in self.fates_in(group, queue) {
            (fate.is_acknowledged, fate.earliest, fate.latest) = (false, Timestamp(0), None);
            fate.version += 1;
        }
    }

    /// Takes the messages and the dead letters that the index has gained.
    pub fn scan(&mut self, reader: &Reader, catalog: &Catalog, disk: &SimulatedDisk) -> Verdict {
        let topic = catalog.topic(TOPIC).into_iter();
        let queues =
            topic.flat_map(|it| (0..QUEUES).map(|queue| (None, QueueKey { topic: it.id, queue })));
        let letters = Group::ALL.into_iter().filter_map(|group| {
            let topic = catalog.topic(&names::dead_letter_topic(group.name()))?;
            Some((Some(group), QueueKey { topic: topic.id, queue: 0 }))
        });
        for (group, queue) in queues.chain(letters) {
            let (bounds, next) = (reader.bounds(queue), self.scanned.entry(queue).or_default());
            let from = std::mem::replace(next, bounds.end.max(*next)).max(bounds.start);
            for offset in (from.0..bounds.end.0).map(QueueOffset) {
                let (entry, mut found) = (reader.entries(queue, offset, 1)?[0], 0);
                reader.records(queue, &[(offset, entry)], |record| found = serial(&record))?;
                match group {
                    None => _ = self.messages.insert((queue, offset), found),
                    Some(group) => self.bury(group, found, disk)?,
                }
            }
        }
        Ok(())
    }

    fn bury(&mut self, group: Group, serial: u64, disk: &SimulatedDisk) -> Verdict {
        disk.note("a dead letter");
        // The message's topic may have been deleted before it was scanned.
        let Some((&(queue, offset), _)) = self.messages.iter().find(|it| *it.1 == serial) else {
            return Ok(());
        };
        let resets = self.resets(group, queue);
        let fate = self.fate((group, queue, offset));
        ensure!(
            resets > 0 || !fate.is_dead,
            "{group:?} has {queue:?} {offset} twice as a dead letter"
        );
        fate.is_dead = true;
        Ok(())
    }

    /// Checks the reply to a POP as it leaves the queue's owner. One that `may_repeat` loses its
    /// messages as soon as the next such POP arrives.
    pub fn deliver(
        &mut self,
        group: Group,
        (queue, min): (QueueKey, QueueOffset),
        popped: &Popped,
        may_repeat: bool,
        now: Timestamp,
    ) -> Verdict {
        let messages = Vec::from_iter(popped.messages.iter().filter(|it| it.queue == queue.queue));
        ensure!(messages.is_sorted_by(|a, b| a.offset < b.offset), "a reply is out of order");
        if group == Group::Ordered {
            for (key, fate) in self.fates_in(group, queue) {
                let is_held = fate.earliest > now && !fate.may_be_acknowledged && key.2 >= min;
                ensure!(!is_held, "{key:?} has two holders");
                (fate.earliest, fate.latest) = (Timestamp(0), None);
            }
        }
        let (resets, invisible) = (self.resets(group, queue), popped.handle.invisible);
        for PoppedMessage { record, offset, earlier_deliveries, .. } in messages {
            let key = (group, queue, *offset);
            ensure!(
                Record::parse(record).unwrap().stamps().queue_offset == *offset,
                "{key:?} is another"
            );
            ensure!(group.wants(serial(record)), "{key:?} does not match");
            ensure!(
                *earlier_deliveries < MAX_DELIVERIES || group == Group::Ordered,
                "{key:?} has no attempt left"
            );
            let fate = self.fate(key);
            ensure!(!fate.is_acknowledged, "{key:?} comes again after its ack was answered");
            let may_be_dead = resets > 0 || may_repeat;
            ensure!(may_be_dead || !fate.is_dead, "{key:?} comes again after it has died");
            ensure!(fate.earliest <= now, "{key:?} comes {} ms early", fate.earliest - now);
            let is_alone = fate.open_extensions == 0 && !may_repeat;
            fate.earliest = if is_alone {
                popped.handle.pop_time.min(now).after(invisible)
            } else {
                Timestamp(0)
            };
            fate.latest = Some(now.after(invisible))
                .filter(|_| is_alone && earlier_deliveries + 1 < MAX_DELIVERIES);
            fate.version += 1;
        }
        Ok(())
    }

    /// `resets_then` are the group's resets when the ack was sent.
    pub fn hear_ack(
        &mut self,
        held: &Held,
        resets_then: u32,
        is_done: bool,
        is_batch: bool,
    ) -> Verdict {
        let (key @ (group, queue, _), is_same_reign) = (held.key, held.reign == self.reign);
        let (resets, is_ordered) = (self.resets(group, queue), group == Group::Ordered);
        let is_stale = is_same_reign && held.resets.is_some_and(|it| it < resets_then);
        ensure!(is_batch || !(is_done && is_stale), "{key:?} is acknowledged from before a reset");
        // A crash may undo a reset that the log has refused.
        let is_current = held.resets == Some(resets)
            && (is_same_reign || resets == 0)
            && Some(queue.topic) > self.deleted_topic;
        ensure!(is_done || !is_current || is_ordered, "the handle of {key:?} is taken for stale");
        // A late ack of an ordered message does nothing, and a batch does not say so.
        self.fate(key).is_acknowledged |= is_done && is_current && !(is_ordered && is_batch);
        Ok(())
    }

    /// The ordered group has got the message after these. Any that it has not acknowledged must turn
    /// out to be a dead letter, which the index may not have yet.
    pub fn note_passed(&mut self, queue: QueueKey, offsets: Range<QueueOffset>) {
        let owed =
            self.owed(Group::Ordered, queue, offsets.start).take_while(|it| *it < offsets.end);
        self.passed.extend(Vec::from_iter(owed.map(|offset| (Group::Ordered, queue, offset))));
    }

    /// The index has all of the log.
    pub fn check_order(&mut self) -> Verdict {
        for key in std::mem::take(&mut self.passed) {
            ensure!(self.fate(key).is_dead, "a later message has come before {key:?}");
        }
        Ok(())
    }

    /// The retained messages that the group wants, and that it has neither acknowledged nor lost to
    /// the dead letters or a reset.
    pub fn owed(
        &self,
        group: Group,
        queue: QueueKey,
        min: QueueOffset,
    ) -> impl Iterator<Item = QueueOffset> {
        let from = self.resets.get(&(group, queue)).map_or(min, |it| min.max(it.1));
        let all = self.messages.range((queue, from)..(queue, QueueOffset(u64::MAX)));
        let is_done = move |offset| {
            self.fates
                .get(&(group, queue, offset))
                .is_some_and(|it| it.may_be_acknowledged || it.is_dead)
        };
        all.filter(move |((_, offset), serial)| group.wants(**serial) && !is_done(*offset))
            .map(|it| it.0.1)
    }

    /// A POP of the group waits, and the broker has nothing left to do.
    pub fn check_returned(
        &mut self,
        group: Group,
        queue: QueueKey,
        min: QueueOffset,
        now: Timestamp,
    ) -> Verdict {
        let out =
            self.fates_in(group, queue).filter(|(key, it)| key.2 >= min && !it.may_be_acknowledged);
        for (key, fate) in out {
            let late = fate.latest.map_or(0, |latest| now - latest);
            ensure!(late <= LATEST_RETURN, "{key:?} is {late} ms late for a POP that waits");
        }
        Ok(())
    }
}

impl Fate {
    pub fn ack_arrives(&mut self) {
        self.may_be_acknowledged = true;
    }

    /// Returns the version that the answer is about.
    pub fn extension_arrives(&mut self, until: Timestamp) -> u32 {
        (self.earliest, self.latest) = (self.earliest.min(until), None);
        (self.open_extensions, self.version) = (self.open_extensions + 1, self.version + 1);
        self.version
    }

    /// `until` is `None` if the extension has not been made.
    pub fn extension_is_answered(&mut self, version: u32, until: Option<Timestamp>) {
        self.open_extensions = self.open_extensions.saturating_sub(1);
        if let Some(until) = until.filter(|_| version == self.version) {
            self.earliest = until;
        }
    }
}
