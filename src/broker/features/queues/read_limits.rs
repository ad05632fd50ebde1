//! Makes the reads of a group that is over its limit wait in line, before they are served.
//!
//! So no message is handed out, and no POP's invisible time runs, while a read waits. One whose
//! turn does not come in time is told that there is nothing yet, and is never refused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::pop_request::Pop;
use super::pull::{MAX_WAIT, Pull};
use crate::broker::api::Caller;
use crate::message::{GroupId, QueueKey};

/// Clients give 3 s to a read that has not asked to wait.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// A read from the disk is charged only when it returns, so the next in line leaves it this long.
const MAX_SPACING: Duration = Duration::from_millis(1);

pub enum Read {
    Pull(QueueKey, GroupId, Pull),
    Pop(Box<Pop>),
}

impl Read {
    fn group_and_wait(&mut self) -> (GroupId, &mut Duration) {
        match self {
            Self::Pull(_, group, pull) => (*group, &mut pull.max_wait),
            Self::Pop(pop) => (pop.scope.group, &mut pop.max_wait),
        }
    }
}

pub struct Released {
    pub caller: Caller,
    pub read: Read,
    /// Otherwise it has run out of time.
    pub has_turn: bool,
}

/// Numbers the reads in the order of their arrival.
type Ticket = u64;

#[derive(Default)]
pub struct ReadLines {
    /// Each read with its deadline. No line is empty for longer than until its next look.
    lines: FxHashMap<GroupId, BTreeMap<Ticket, (Caller, Read, Instant)>>,
    /// The next look at each line, and with a ticket the deadline of each read.
    timers: BTreeSet<(Instant, GroupId, Option<Ticket>)>,
    last_ticket: Ticket,
}

fn delay(caller: &Caller, now: Instant) -> Duration {
    caller.limiter.as_ref().map_or(Duration::ZERO, |it| it.delay(now))
}

impl ReadLines {
    /// Gives the read back if it need not wait.
    pub fn enter(&mut self, mut caller: Caller, mut read: Read, now: Instant) -> Option<Released> {
        let ((group, &mut max_wait), delay) = (read.group_and_wait(), delay(&caller, now));
        if delay.is_zero() && !self.lines.contains_key(&group) {
            return Some(Released { caller, read, has_turn: true });
        } else if !caller.peer.may_park() {
            return Some(Released { caller, read, has_turn: false });
        }
        let until = now + max_wait.clamp(LEAST_PATIENCE, MAX_WAIT);
        (self.last_ticket, caller.since) = (self.last_ticket + 1, now);
        let line = self.lines.entry(group).or_insert_with(|| {
            self.timers.insert((now + delay, group, None));
            BTreeMap::new()
        });
        line.insert(self.last_ticket, (caller, read, until));
        self.timers.insert((until, group, Some(self.last_ticket)));
        None
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|it| it.0)
    }

    /// The next read that is to be answered now. Serve it before asking for another.
    pub fn release(&mut self, now: Instant) -> Option<Released> {
        while self.deadline()? <= now {
            let (at, group, late) = self.timers.pop_first()?;
            let line = self.lines.get_mut(&group).expect("each timer has its line");
            let Some((&first, (caller, ..))) = line.first_key_value() else {
                self.lines.remove(&group);
                continue;
            };
            if late.is_none() {
                let spacing = caller.limiter.as_ref().map(|it| MAX_SPACING.min(it.last_cost() / 2));
                let delay = delay(caller, now);
                // A line that is served late catches up, as far as one spacing allows.
                let next = at.max(now - MAX_SPACING) + spacing.unwrap_or_default();
                let next = if delay.is_zero() { next } else { now + delay };
                self.timers.insert((next, group, None));
                if !delay.is_zero() {
                    continue;
                }
            }
            let ticket = late.unwrap_or(first);
            let (mut caller, mut read, until) = line.remove(&ticket).expect("it has a timer");
            self.timers.remove(&(until, group, Some(ticket)));
            let (waited, (_, max_wait)) = (now - caller.since, read.group_and_wait());
            (*max_wait, caller.since) = (max_wait.saturating_sub(waited), now);
            caller.limiter.iter().for_each(|it| it.count_slowed(waited));
            if !caller.peer.is_closed() {
                return Some(Released { caller, read, has_turn: late.is_none() });
            }
        }
        None
    }

    pub fn release_all(&mut self) -> impl Iterator<Item = Released> + use<> {
        let all = std::mem::take(self).lines.into_values().flat_map(BTreeMap::into_values);
        all.map(|(caller, read, _)| Released { caller, read, has_turn: false })
    }
}
