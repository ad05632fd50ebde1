//! Finds the retries, delay levels and first checks that were timed by a clock that was ahead.
//!
//! Such a message has a store time in the future, and would wait for as long as the clock was
//! wrong. So its delay is counted again from when it is found. A timer keeps its time, as on
//! Apache's broker: its producer may have chosen that time, and its recall handle names it.

use std::collections::BTreeSet;
use std::io;

use super::cancellations::is_set_by_producer;
use super::cursor::DueCursor;
use super::pending::Pending;
use super::quota::Quota;
use super::turn::Message;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, Kind};
use crate::store::{CLOCK_TOLERANCE, is_far_ahead};

/// The search pauses while so many messages wait for their corrected times.
const MAX_FOUND: usize = 1 << 16;

pub fn is_skewed(message @ Message { id, record, .. }: &Message, now: Timestamp) -> bool {
    let is_level = || record.property("DELAY").is_some() && !is_set_by_producer(message);
    is_far_ahead(record.stamps().stored_at, now) && (id.kind == Kind::Half || is_level())
}

pub struct Skewed {
    kind: Kind,
    /// The latest time that the clock has shown since the last search began.
    latest: Timestamp,
    search: Option<DueCursor>,
    /// The messages that were found, by their corrected times.
    found: BTreeSet<(Timestamp, DeferredId)>,
    /// The messages that were taken in the scheduler's last step.
    taken: BTreeSet<DeferredId>,
}

impl Skewed {
    /// `latest` is the latest time that the store has seen.
    pub fn new(kind: Kind, latest: Timestamp) -> Self {
        Self { kind, latest, search: None, found: BTreeSet::new(), taken: BTreeSet::new() }
    }

    /// Starts a search if the clock has been set back, and does one turn of it.
    pub fn search(&mut self, pending: &Pending, now: Timestamp) -> io::Result<()> {
        self.taken.clear();
        if is_far_ahead(self.latest, now) {
            self.search = Some(DueCursor::from(self.kind, now.after(CLOCK_TOLERANCE)));
            self.found.clear();
            self.latest = now;
        }
        self.latest = self.latest.max(now);
        let mut quota = Quota::default();
        while let Some(search) = &mut self.search
            && quota.is_left()
            && self.found.len() < MAX_FOUND
        {
            let Some(id) = search.due(pending, Timestamp(u64::MAX))? else {
                self.search = None;
                break;
            };
            let encoded = pending.read(id, &mut quota)?;
            search.remove(id);
            if let Some(message) = Message::parse(id, &encoded).filter(|it| is_skewed(it, now)) {
                self.found.insert((now + (id.due - message.record.stamps().stored_at), id));
            }
        }
        Ok(())
    }

    /// The next message whose corrected time has come, until that message is taken.
    pub fn due(&self, now: Timestamp) -> Option<DeferredId> {
        self.found.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id)
    }

    pub fn take(&mut self) {
        self.taken.extend(self.found.pop_first().map(|(_, id)| id));
    }

    /// The log has refused for now to end a message. One that was taken here is due again.
    pub fn refused(&mut self, id: DeferredId) {
        self.found.extend(self.taken.take(&id).map(|id| (Timestamp(0), id)));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let can_search = self.search.is_some() && self.found.len() < MAX_FOUND;
        can_search.then_some(Timestamp(0)).or(self.found.first().map(|(at, _)| *at))
    }
}
