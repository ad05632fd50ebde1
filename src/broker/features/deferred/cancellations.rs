//! Timers that cancel other timers, by naming their unique keys in `TIMER_DEL_UNIQKEY`.
//!
//! A cancellation applies to the timers of its topic that are due in the same second, which is
//! the precision of Apache's timers. It is held as a timer that is due just before that second.
//! The scheduler then gathers the second's cancellations, searches the second once for the timers
//! that they name, and drops those. The cancellations end last, so a crash only repeats the search.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;

use rustc_hash::FxHashSet;

use super::agenda::Agenda;
use super::outbox::Outbox;
use super::overtaking::TURN_SKIPS;
use super::pending::Pending;
use super::quota::Quota;
use crate::message::decimal::decimal;
use crate::message::record::Record;
use crate::message::{Timestamp, TopicId};
use crate::store::deferred::{DeferredId, Kind};

pub const CANCELLED_KEY: &str = "TIMER_DEL_UNIQKEY";
const SECOND_MS: u64 = 1000;
/// One search is for this many cancellations at most. Any more get another search.
const MAX_GATHERED: usize = 1 << 16;

/// When the cancellation of a timer that is set for `time` is due. A second includes its end.
pub fn cancellation_due(time: Timestamp) -> Timestamp {
    Timestamp(time.0.saturating_sub(1) / SECOND_MS * SECOND_MS)
}

/// The unique key that a deferred message cancels, if it is a cancellation.
pub fn cancelled_key<'a>(deferred_id: DeferredId, record: &Record<'a>) -> Option<&'a [u8]> {
    let key = record.property(CANCELLED_KEY)?;
    // The first release held a cancellation as an ordinary timer, until the time that it names.
    let is_before_its_second = deferred_id.due.0.is_multiple_of(SECOND_MS)
        && !names_due_time(deferred_id, record, "TIMER_DELIVER_MS");
    (!key.is_empty() && is_before_its_second && is_set_by_producer(deferred_id, record))
        .then_some(key)
}

/// Retries and delay levels are held as timers too, but have no `TIMER_OUT_MS` of their own.
pub fn is_set_by_producer(deferred_id: DeferredId, record: &Record) -> bool {
    names_due_time(deferred_id, record, "TIMER_OUT_MS")
}

fn names_due_time(deferred_id: DeferredId, record: &Record, property: &str) -> bool {
    record.property(property).and_then(decimal) == i64::try_from(deferred_id.due.0).ok()
}

/// The cancellations of one second.
pub struct Cancellations {
    due: Timestamp,
    deferred_ids: Vec<DeferredId>,
    pub topics: FxHashSet<TopicId>,
    /// Hashes of topic and key, since a key may be 32 KiB long. Two make a false match unthinkable.
    keys: HashSet<[u64; 2]>,
    hashers: [RandomState; 2],
    /// The timers of the second that the search has not seen yet.
    unsearched: Agenda,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Gathering,
    Searching,
    Ending,
}

impl Cancellations {
    pub fn new(due: Timestamp) -> Self {
        Self {
            due,
            deferred_ids: Vec::new(),
            topics: FxHashSet::default(),
            keys: HashSet::new(),
            hashers: Default::default(),
            unsearched: Agenda::new(Kind::Timer, due + 1..due + (SECOND_MS + 1)),
            stage: Stage::Gathering,
        }
    }

    /// Whether the timer that is `next` may be taken before these cancellations are carried out.
    pub fn can_wait_for(&self, next: DeferredId) -> bool {
        self.stage == Stage::Gathering
            && next.due == self.due
            && self.deferred_ids.len() < MAX_GATHERED
    }

    /// Apache's brokers can be set to expect the key as `topic+key`.
    pub fn gather(
        &mut self,
        deferred_id: DeferredId,
        topic: TopicId,
        topic_name: &[u8],
        key: &[u8],
    ) {
        let bare = key.strip_prefix(topic_name).and_then(|rest| rest.strip_prefix(b"+"));
        self.keys.insert(self.hash(topic, bare.unwrap_or(key)));
        self.deferred_ids.push(deferred_id);
        self.topics.insert(topic);
    }

    fn hash(&self, topic: TopicId, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one((topic, key)))
    }

    /// The cancellations that have not ended.
    pub fn into_ids(self) -> Vec<DeferredId> {
        self.deferred_ids
    }

    /// Does one turn's work. True once all of it is done.
    pub fn carry_out(&mut self, pending: &mut Pending, outbox: &mut Outbox) -> io::Result<bool> {
        if self.stage != Stage::Ending {
            // The turn ends here, so the log has taken these drops before a cancellation ends.
            self.stage = Stage::Searching;
            return self.search(pending, outbox).map(|()| false);
        }
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(&deferred_id) = self.deferred_ids.last()
        {
            // The cancellation may have been recalled since it was gathered.
            let encoded = pending.get_intact(deferred_id)?;
            quota.spend(encoded.as_ref());
            if encoded.is_some() {
                outbox.discard(pending, deferred_id, None);
            }
            self.deferred_ids.pop();
        }
        Ok(self.deferred_ids.is_empty())
    }

    fn search(&mut self, pending: &mut Pending, outbox: &mut Outbox) -> io::Result<()> {
        let (mut quota, mut skips) = (Quota::default(), 0);
        while quota.is_left() && skips < TURN_SKIPS {
            let Some(deferred_id) = self.unsearched.due(pending, self.due + SECOND_MS)? else {
                self.stage = Stage::Ending;
                break;
            };
            if !pending.topic(deferred_id)?.is_some_and(|topic| self.topics.contains(&topic)) {
                self.unsearched.remove(deferred_id);
                skips += 1;
                continue;
            }
            let encoded = pending.get_intact(deferred_id)?;
            self.unsearched.remove(deferred_id);
            quota.spend(encoded.as_ref());
            if let Some(encoded) = encoded
                && let Some(record) = encoded.record()
                && let Some(key) = record.property("UNIQ_KEY")
                && self.keys.contains(&self.hash(encoded.topic, key))
                && is_set_by_producer(deferred_id, &record)
                && cancelled_key(deferred_id, &record).is_none()
            {
                outbox.discard(pending, deferred_id, None);
            }
        }
        Ok(())
    }
}
