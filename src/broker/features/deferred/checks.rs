//! When to ask a producer about an undecided half message.
//!
//! The store sorts half messages by the time of their first check, and only a record names its
//! producer group. So each half message is read once when it falls due, and entered in the
//! [`Schedule`] of its group. A sweep of the store finds the ones that were overdue at the start,
//! and the ones that the schedule had no room for.

use std::io;
use std::time::Duration;

use super::cursor::DueCursor;
use super::pending::Pending;
use super::quota::Quota;
use super::schedule::{GroupKey, Schedule};
use super::skew::Skewed;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, EncodedMessage, Kind};

/// A producer that has joined is given this long to finish starting.
const AFTER_JOIN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct CheckPolicy {
    /// From a half message to its first check, unless it asks for another time.
    pub timeout: Duration,
    pub interval: Duration,
    /// Only checks that were sent count, so a message outwaits its producers' absence.
    pub limit: u32,
}

pub struct Checks {
    pub policy: CheckPolicy,
    /// The half messages that have not fallen due yet.
    pub cursor: DueCursor,
    sweep: DueCursor,
    /// A sweep ends before the half messages that are due at this time.
    sweep_end: Timestamp,
    /// When the next sweep starts, by the steady clock.
    sweep_at: Option<Timestamp>,
    skewed: Skewed,
    schedule: Schedule,
    /// The last reading of the wall clock.
    wall: Option<Timestamp>,
    /// How far the wall clock has been set back in all. The steady clock leads by this much.
    set_back_ms: u64,
}

impl Checks {
    /// `latest` is the latest time that the store has seen.
    pub fn new(policy: CheckPolicy, latest: Timestamp) -> Self {
        Self {
            policy,
            cursor: DueCursor::from(Kind::Half, Timestamp(0)),
            sweep: DueCursor::new(Kind::Half, Timestamp(0)..Timestamp(0)),
            sweep_end: Timestamp(0),
            sweep_at: None,
            skewed: Skewed::new(Kind::Half, latest),
            schedule: Schedule::default(),
            wall: None,
            set_back_ms: 0,
        }
    }

    /// Reads the steady clock. The first reading leaves what is overdue to a sweep, so that a
    /// backlog from before a restart holds up no new transaction.
    fn steady(&mut self, now: Timestamp) -> Timestamp {
        match self.wall.replace(now) {
            Some(before) => self.set_back_ms += before - now,
            None => {
                self.cursor = DueCursor::from(Kind::Half, now);
                (self.sweep_end, self.sweep_at) = (now, Some(now));
            }
        }
        now + self.set_back_ms
    }

    /// Schedules the half messages that have fallen due, as far as one turn goes.
    pub fn take_in(&mut self, pending: &Pending, now: Timestamp) -> io::Result<()> {
        let steady = self.steady(now);
        if self.sweep.due(pending, now)?.is_none()
            && self.sweep_at.take_if(|at| *at <= steady).is_some()
        {
            self.sweep = DueCursor::new(Kind::Half, Timestamp(0)..self.sweep_end);
        }
        self.skewed.search(pending, now)?;
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(id) = self.cursor.due(pending, now)?
        {
            self.enter(id, pending, &mut quota, steady)?;
            self.cursor.remove(id);
        }
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(id) = self.skewed.due(now)
        {
            self.enter(id, pending, &mut quota, steady)?;
            self.skewed.take();
        }
        while quota.is_left()
            && let Some(id) = self.sweep.due(pending, now)?
        {
            self.enter(id, pending, &mut quota, steady)?;
            self.sweep.remove(id);
        }
        Ok(())
    }

    fn enter(
        &mut self,
        id: DeferredId,
        pending: &Pending,
        quota: &mut Quota,
        steady: Timestamp,
    ) -> io::Result<()> {
        if self.schedule.checks(id).is_some() {
            quota.spend(None);
            return Ok(());
        }
        let encoded = pending.read(id, quota)?;
        let Some(record) = encoded.as_ref().and_then(EncodedMessage::record) else { return Ok(()) };
        let group = GroupKey::of(record.property("PGROUP").unwrap_or_default());
        if let Some(left_out) = self.schedule.add(id, group, pending.checks(id), steady) {
            self.sweep_end = self.sweep_end.max(left_out.due + 1);
            self.sweep_at.get_or_insert(steady.after(self.policy.interval));
        }
        Ok(())
    }

    /// The half message whose turn it is, and the number of its checks. The caller then calls
    /// [`asked`](Self::asked), [`put_off`](Self::put_off) or [`forget`](Self::forget).
    pub fn next(&mut self, now: Timestamp) -> Option<(DeferredId, u32)> {
        let steady = self.steady(now);
        self.schedule.next(steady)
    }

    /// The half message has now had `checks`, and is due again after the interval.
    pub fn asked(&mut self, id: DeferredId, checks: u32, now: Timestamp) {
        let steady = self.steady(now);
        self.schedule.asked(id, checks, steady, steady.after(self.policy.interval));
    }

    /// No producer could be asked. The half message waits for the interval, or until one joins.
    pub fn put_off(&mut self, id: DeferredId, now: Timestamp) {
        let steady = self.steady(now);
        self.schedule.put_off(id, steady, steady.after(self.policy.interval));
    }

    pub fn forget(&mut self, id: DeferredId) {
        self.cursor.remove(id);
        self.schedule.remove(id);
    }

    /// The checks of a half message, with those that the store does not know of yet.
    pub fn count(&self, pending: &Pending, id: DeferredId) -> u32 {
        self.schedule.checks(id).unwrap_or_else(|| pending.checks(id))
    }

    pub fn producer_joined(&mut self, group: &str, now: Timestamp) {
        let at = self.steady(now).after(AFTER_JOIN.min(self.policy.interval));
        self.schedule.producer_joined(GroupKey::of(group.as_bytes()), at);
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let steady = [self.schedule.deadline(), self.sweep_at].into_iter().flatten();
        let by_wall = steady.map(|at| Timestamp(at.0.saturating_sub(self.set_back_ms)));
        let sources = [self.cursor.deadline(), self.sweep.deadline(), self.skewed.deadline()];
        by_wall.chain(sources.into_iter().flatten()).min()
    }
}
