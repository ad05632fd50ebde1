//! The sends that are over a limit, until their replies are due.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::broker::api::{Answer, Caller, PeerId};

/// Replies leave in lots, so that a limit costs the shard no turn for each.
const GRAIN: Duration = Duration::from_millis(1);

pub enum Due {
    Reply(Caller, Answer),
    /// A one-way send has no reply to keep back, so its connection has not been served since.
    Connection(usize, PeerId),
}

#[derive(Default)]
pub struct Slowed {
    /// By their time, and then in the order of their arrival.
    all: BTreeMap<(Instant, u64), Due>,
    arrivals: u64,
}

impl Slowed {
    pub fn add(&mut self, at: Instant, due: Due) {
        self.arrivals += 1;
        self.all.insert((at, self.arrivals), due);
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.all.first_key_value().map(|((at, _), _)| *at)
    }

    /// What is due by `now`, or else everything.
    pub fn take_due(&mut self, now: Option<Instant>) -> impl Iterator<Item = Due> + use<'_> {
        let is_due = move |at: Instant| now.is_none_or(|now| at <= now + GRAIN);
        std::iter::from_fn(move || {
            Some(self.all.first_entry().filter(|it| is_due(it.key().0))?.remove())
        })
    }
}
