//! Lets the timers of other topics pass one topic's backlog.
//!
//! Timers are delivered in the order of their due times. When more are due than one turn takes, a
//! second pass runs ahead of that order. It skips the topics that have a backlog, without reading
//! their records, and delivers the timers of all other topics. Once it has skipped a timer it skips
//! all later ones of that topic, so each topic keeps its order.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use super::agenda::Agenda;
use super::cancellations::cancelled_key;
use super::outbox::Outbox;
use super::pending::Pending;
use super::quota::Quota;
use crate::message::{Timestamp, TopicId};
use crate::store::catalog::Catalog;
use crate::store::deferred::Kind;

/// One turn skips no more timers than this.
pub const TURN_SKIPS: usize = 1 << 16;

pub struct Overtaking {
    pub agenda: Agenda,
    /// The topics that are left to the first pass.
    behind: FxHashSet<TopicId>,
}

impl Overtaking {
    /// No timer that is due before `from` is waiting.
    pub fn new(from: Timestamp) -> Self {
        Self {
            agenda: Agenda::new(Kind::Timer, from..Timestamp(u64::MAX)),
            behind: FxHashSet::default(),
        }
    }

    pub fn leave_behind(&mut self, topics: impl IntoIterator<Item = TopicId>) {
        self.behind.extend(topics);
    }

    /// Does one turn's work, and raises `delivered_until` to the due times that it delivers.
    pub fn deliver(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        (now, delivered_until): (Timestamp, &mut Timestamp),
    ) -> io::Result<()> {
        let (mut quota, mut skips) = (Quota::default(), 0);
        let mut bytes_of = FxHashMap::<TopicId, usize>::default();
        while quota.is_left()
            && skips < TURN_SKIPS
            && let Some(deferred_id) = self.agenda.due(pending, now)?
        {
            let is_wanted =
                pending.topic(deferred_id)?.is_some_and(|it| !self.behind.contains(&it));
            let encoded = if is_wanted { pending.get_intact(deferred_id)? } else { None };
            self.agenda.remove(deferred_id);
            let Some((encoded, record)) = encoded.as_ref().and_then(|it| Some((it, it.record()?)))
            else {
                skips += 1;
                continue;
            };
            quota.spend(Some(encoded));
            *bytes_of.entry(encoded.topic).or_default() += encoded.record.len();
            if cancelled_key(deferred_id, &record).is_some() {
                self.behind.insert(encoded.topic);
            } else {
                outbox.deliver_timer(pending, catalog, (deferred_id, encoded.topic, &record));
                *delivered_until = deferred_id.due.max(*delivered_until);
            }
        }
        if !quota.is_left() {
            // The topics that took at least their share of a full turn have a backlog.
            let share = bytes_of.values().sum::<usize>() / bytes_of.len();
            self.behind.extend(bytes_of.iter().filter(|(_, it)| **it >= share).map(|(id, _)| id));
        }
        Ok(())
    }
}
