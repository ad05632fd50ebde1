//! When to ask a producer about an undecided half message, and when to give up.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::agenda::Agenda;
use super::pending::Pending;
use crate::message::Timestamp;
use crate::store::held::{Kind, Ticket};

/// So many are between two checks at most. Others wait as if they had no producer.
const MAX_CHECKING: usize = 1 << 16;
/// One call passes over no more than this, so that timers get their turn.
const MAX_PASSED: usize = 4096;
/// Those without a producer are looked at again this soon after one has joined.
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
    pub agenda: Agenda,
    /// How often each has been checked, and when they are next, in order.
    counts: FxHashMap<Ticket, u32>,
    again: VecDeque<(Timestamp, Ticket)>,
    /// Those without a producer take no memory: the agenda starts over for them at this time.
    start_over_at: Option<Timestamp>,
    /// First and repeated checks take turns, so that many of one kind cannot keep the other out.
    is_turn_of_repeats: bool,
}

impl Checks {
    pub fn new(policy: CheckPolicy) -> Self {
        let (counts, again, start_over_at, is_turn_of_repeats) = Default::default();
        Self {
            policy,
            agenda: Agenda::new(Kind::Half),
            counts,
            again,
            start_over_at,
            is_turn_of_repeats,
        }
    }

    /// Takes the next half message that is due, with the number of checks that it has had.
    /// Unless it has ended, pass it on to [`again`](Self::again) or [`put_off`](Self::put_off).
    pub fn take_due(
        &mut self,
        pending: &Pending,
        now: Timestamp,
    ) -> io::Result<Option<(Ticket, u32)>> {
        self.follow_clock(now);
        self.is_turn_of_repeats = !self.is_turn_of_repeats;
        if self.is_turn_of_repeats
            && let Some(repeat) = self.take_repeat(now)
        {
            return Ok(Some(repeat));
        }
        for _ in 0..MAX_PASSED {
            let Some(ticket) = self.agenda.due(pending, now)? else {
                if self.start_over_at.take_if(|at| *at <= now).is_some() {
                    self.agenda = Agenda::new(Kind::Half);
                }
                return Ok(self.take_repeat(now));
            };
            self.agenda.remove(ticket);
            if self.counts.len() >= MAX_CHECKING {
                self.put_off(now);
            } else if !self.counts.contains_key(&ticket) {
                return Ok(Some((ticket, pending.checks(ticket))));
            }
        }
        Ok(None)
    }

    fn take_repeat(&mut self, now: Timestamp) -> Option<(Ticket, u32)> {
        let (_, ticket) = self.again.pop_front_if(|(at, _)| *at <= now)?;
        Some((ticket, self.counts.remove(&ticket).unwrap_or(0)))
    }

    /// If the clock has been set back, no wait becomes longer than an interval.
    fn follow_clock(&mut self, now: Timestamp) {
        let latest = now.after(self.policy.interval);
        let too_late = self.again.iter_mut().rev().take_while(|(at, _)| *at > latest);
        too_late.for_each(|(at, _)| *at = latest);
        self.start_over_at = self.start_over_at.map(|at| at.min(latest));
    }

    /// It is due again after the interval, and has had `count` checks.
    pub fn again(&mut self, ticket: Ticket, count: u32, now: Timestamp) {
        self.counts.insert(ticket, count);
        self.again.push_back((now.after(self.policy.interval), ticket));
    }

    pub fn put_off(&mut self, now: Timestamp) {
        self.start_over_at.get_or_insert(now.after(self.policy.interval));
    }

    pub fn producer_joined(&mut self, now: Timestamp) {
        self.start_over_at = self.start_over_at.map(|at| at.min(now.after(AFTER_JOIN)));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let again = self.again.front().map(|(at, _)| *at);
        [self.agenda.deadline(), again, self.start_over_at].into_iter().flatten().min()
    }
}
