//! Finds the retries, delay levels and first checks that were timed by a clock that was ahead.
//!
//! Such a message says that it was held in the future. It would wait for as long as the clock was
//! wrong, so its delay is counted again from when it is found. A timer keeps its time, as on
//! Apache's broker: its producer may have chosen that time, and its recall handle names it.

use std::collections::BTreeSet;
use std::io;

use super::agenda::Agenda;
use super::cancellations::is_set_by_producer;
use super::pending::Pending;
use super::quota::Quota;
use crate::message::Timestamp;
use crate::message::record::Record;
use crate::store::deferred::{DeferredId, EncodedMessage, Kind};
use crate::store::{CLOCK_TOLERANCE, is_far_ahead};

/// The search pauses while so many wait for their corrected times.
const MAX_FOUND: usize = 1 << 16;

pub fn is_misdated(deferred_id: DeferredId, record: &Record, now: Timestamp) -> bool {
    let is_level =
        || record.property("DELAY").is_some() && !is_set_by_producer(deferred_id, record);
    is_far_ahead(record.stamps().stored_at, now) && (deferred_id.kind == Kind::Half || is_level())
}

pub struct Misdated {
    kind: Kind,
    /// The latest time that the clock has shown since the last search began.
    latest: Timestamp,
    search: Option<Agenda>,
    /// Each with its corrected time.
    found: BTreeSet<(Timestamp, DeferredId)>,
    /// Those that were taken in the scheduler's last step.
    taken: BTreeSet<DeferredId>,
}

impl Misdated {
    /// `latest` is the latest time that the store has seen.
    pub fn new(kind: Kind, latest: Timestamp) -> Self {
        Self { kind, latest, search: None, found: BTreeSet::new(), taken: BTreeSet::new() }
    }

    /// Starts a search if the clock has been set back, and does one turn of it.
    pub fn search(&mut self, pending: &Pending, now: Timestamp) -> io::Result<()> {
        self.taken.clear();
        if is_far_ahead(self.latest, now) {
            self.search =
                Some(Agenda::new(self.kind, now.after(CLOCK_TOLERANCE)..Timestamp(u64::MAX)));
            self.found.clear();
            self.latest = now;
        }
        self.latest = self.latest.max(now);
        let mut quota = Quota::default();
        while let Some(search) = &mut self.search
            && quota.is_left()
            && self.found.len() < MAX_FOUND
        {
            let Some(deferred_id) = search.due(pending, Timestamp(u64::MAX))? else {
                self.search = None;
                break;
            };
            let encoded = pending.get_intact(deferred_id)?;
            search.remove(deferred_id);
            quota.spend(encoded.as_ref());
            let record = encoded.as_ref().and_then(EncodedMessage::record);
            if let Some(record) = record.filter(|it| is_misdated(deferred_id, it, now)) {
                self.found
                    .insert((now + (deferred_id.due - record.stamps().stored_at), deferred_id));
            }
        }
        Ok(())
    }

    /// The next message whose corrected time has come. It stays the next until it is taken.
    pub fn due(&self, now: Timestamp) -> Option<DeferredId> {
        self.found.first().filter(|(at, _)| *at <= now).map(|(_, deferred_id)| *deferred_id)
    }

    pub fn take(&mut self) {
        self.taken.extend(self.found.pop_first().map(|(_, deferred_id)| deferred_id));
    }

    /// The log has refused for now to end a message. If it was taken from here, it is due again.
    pub fn refused(&mut self, deferred_id: DeferredId) {
        self.found
            .extend(self.taken.take(&deferred_id).map(|deferred_id| (Timestamp(0), deferred_id)));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let can_search = self.search.is_some() && self.found.len() < MAX_FOUND;
        can_search.then_some(Timestamp(0)).or(self.found.first().map(|(at, _)| *at))
    }
}
