//! Goes through the tickets of one kind as they fall due, with only the next ones in memory.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::pending::Pending;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, Kind, Listing};

const MAX_UPCOMING: usize = 1 << 16;

pub struct Agenda {
    /// All that have not been taken and sort before `horizon`. Some may have ended since.
    upcoming: BTreeSet<DeferredId>,
    horizon: DeferredId,
    end: DeferredId,
}

impl Agenda {
    /// Of the tickets that are due in a span of time.
    pub fn new(kind: Kind, due: Range<Timestamp>) -> Self {
        let first_at = |due| DeferredId { due, ..DeferredId::first(kind) };
        Self { upcoming: BTreeSet::new(), horizon: first_at(due.start), end: first_at(due.end) }
    }

    pub fn of_all(kind: Kind) -> Self {
        Self::new(kind, Timestamp(0)..Timestamp(u64::MAX))
    }

    pub fn add(&mut self, deferred_id: DeferredId) {
        if deferred_id < self.horizon {
            self.upcoming.insert(deferred_id);
            self.trim();
        }
    }

    pub fn remove(&mut self, deferred_id: DeferredId) {
        self.upcoming.remove(&deferred_id);
    }

    fn trim(&mut self) {
        while self.upcoming.len() > MAX_UPCOMING {
            self.horizon = self.upcoming.pop_last().unwrap_or(self.horizon);
        }
    }

    /// The next ticket, if it is due. It stays the next until it is removed.
    pub fn due(&mut self, pending: &Pending, now: Timestamp) -> io::Result<Option<DeferredId>> {
        while self.upcoming.is_empty() && !self.has_all() {
            let Listing { deferred_ids, end } = pending.list(self.horizon)?;
            self.horizon = end.min(self.end);
            self.upcoming = deferred_ids.into_iter().filter(|it| *it < self.end).collect();
            self.trim();
        }
        Ok(self.upcoming.first().copied().filter(|deferred_id| deferred_id.due <= now))
    }

    /// When the next ticket is due, if that is known without a read.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.upcoming.first().map(|deferred_id| deferred_id.due)
    }

    fn has_all(&self) -> bool {
        self.horizon >= self.end
    }

    /// When to ask [`due`](Self::due) again.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.next_due().or((!self.has_all()).then_some(Timestamp(0)))
    }
}
