//! Goes through the deferred messages of one kind as they fall due, with the next ids in memory.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::pending::Pending;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, Kind, Listing};

const MAX_UPCOMING: usize = 1 << 16;

pub struct DueCursor {
    /// The ids before `horizon` that have not been removed. Some may have ended since.
    upcoming: BTreeSet<DeferredId>,
    horizon: DeferredId,
    end: DeferredId,
}

impl DueCursor {
    /// Covers the messages that are due in a span of time.
    pub fn new(kind: Kind, due: Range<Timestamp>) -> Self {
        let first_at = |due| DeferredId { due, ..DeferredId::first(kind) };
        Self { upcoming: BTreeSet::new(), horizon: first_at(due.start), end: first_at(due.end) }
    }

    pub fn from(kind: Kind, start: Timestamp) -> Self {
        Self::new(kind, start..Timestamp(u64::MAX))
    }

    pub fn add(&mut self, id: DeferredId) {
        if id < self.horizon {
            self.upcoming.insert(id);
            self.trim();
        }
    }

    pub fn remove(&mut self, id: DeferredId) {
        self.upcoming.remove(&id);
    }

    fn trim(&mut self) {
        while self.upcoming.len() > MAX_UPCOMING {
            self.horizon = self.upcoming.pop_last().unwrap_or(self.horizon);
        }
    }

    /// The next message, if it is due. The cursor stays there until that message is removed.
    pub fn due(&mut self, pending: &Pending, now: Timestamp) -> io::Result<Option<DeferredId>> {
        while self.upcoming.is_empty() && !self.has_all() {
            let Listing { deferred_ids, end } = pending.list(self.horizon)?;
            self.horizon = end.min(self.end);
            self.upcoming = deferred_ids.into_iter().filter(|it| *it < self.end).collect();
            self.trim();
        }
        Ok(self.upcoming.first().copied().filter(|id| id.due <= now))
    }

    /// When the next message is due, if that is known without a read.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.upcoming.first().map(|id| id.due)
    }

    fn has_all(&self) -> bool {
        self.horizon >= self.end
    }

    /// When to ask [`due`](Self::due) again.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.next_due().or((!self.has_all()).then_some(Timestamp(0)))
    }
}
