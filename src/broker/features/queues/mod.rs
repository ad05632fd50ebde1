//! One shard's partition of the queues: their newest entries, parked pulls and group offsets.

mod alarms;
mod answering;
mod cache;
pub mod filter_scan;
mod job;
mod offsets;
pub mod pull;
mod queue;
mod request;
mod resets;
pub mod stats;

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;

use self::alarms::Alarms;
use self::cache::FrameCache;
pub use self::job::{Job, Task};
pub use self::offsets::Offsets;
pub use self::pull::Pull;
use self::queue::{Parked, QueueTable};
pub use self::request::{Ask, Request, no_offset};
use self::resets::Readings;
pub use self::resets::Reset;
use crate::broker::api::Error;
use crate::broker::api::{PeerId, Reply};
use crate::broker::features::round_robin::RoundRobin;
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::Descriptor;
use crate::store::catalog::GroupOffset;
use crate::store::commit_log::Refused;

pub enum Effect {
    Reply(Reply),
    Read(Job),
}

pub struct Queues {
    queues: QueueTable,
    pub offsets: Offsets,
    /// Consumers may have read further on another replica, so none is moved back.
    pub may_be_behind: bool,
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
    put_off: RoundRobin<PeerId, (QueueKey, Parked, bool)>,
}

impl Queues {
    pub fn new(
        bounds: Vec<(QueueKey, Range<QueueOffset>)>,
        offsets: Offsets,
        may_be_behind: bool,
    ) -> Self {
        Self {
            queues: QueueTable::new(bounds),
            readings: Readings::new(offsets.limit()),
            offsets,
            may_be_behind,
            cache: FrameCache::default(),
            keep_from: LogOffset(0),
            long_tails: Vec::new(),
            alarms: Alarms::default(),
            woken: Vec::new(),
            filter_work: 0,
            put_off: RoundRobin::default(),
        }
    }

    /// Makes committed messages readable. Parked pulls get them at the next [`poll`](Self::poll).
    pub fn commit(&mut self, offset: LogOffset, blocks: Bytes, messages: &[Descriptor]) {
        self.cache.push(offset, blocks);
        for message in messages {
            let queue = self.queues.get_or_add(message.queue);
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

    pub fn remove_topic(&mut self, topic: TopicId, effects: &mut Vec<Effect>) {
        self.offsets.remove_topic(topic);
        self.readings.remove_topic(topic);
        let parked = self.queues.remove_topic(topic).into_iter().flat_map(|queue| queue.parked);
        effects.extend(parked.map(topic_deleted));
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.offsets.remove_group(group);
        self.readings.remove_group(group);
    }

    /// Takes those of `offsets` that are higher than the stored ones, as far as the queues reach.
    pub fn raise(&mut self, offsets: &[GroupOffset], now: Instant) -> Result<(), Error> {
        for &GroupOffset { queue, group, offset } in offsets {
            let offset =
                self.queues.get(queue).map_or(QueueOffset(0), |it| it.bounds.end).min(offset);
            if self.offsets.get(queue, group) < Some(offset) {
                self.offsets.commit(queue, group, offset, now)?;
            }
        }
        Ok(())
    }
}

fn topic_deleted(waiter: Parked) -> Effect {
    Effect::Reply(waiter.caller.answer(Error::from(Refused::TopicDeleted)))
}
