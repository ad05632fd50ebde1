//! The records of POP on their way to the log, and the requests that wait for them.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;

use super::super::pop_request::Ack;
use super::deliveries::Key;
use crate::broker::api::{Answer, Caller};
use crate::message::QueueOffset;

/// A request that is answered once the log has all that has changed so far.
pub struct Waiter {
    pub caller: Caller,
    pub then: Then,
}

pub enum Then {
    Answer(Answer),
    /// Other shards have yet to take these.
    Acknowledge(Vec<Ack>),
}

/// A message whose attempts have run out.
pub struct DeadLetter {
    pub key: Key,
    pub offset: QueueOffset,
    pub record: Bytes,
    pub deliveries: u16,
}

/// What follows from the outcome of one append.
pub enum Appended {
    /// More records of the same turn come after this one.
    Part,
    Last(Vec<Waiter>),
    DeadLetter(QueueOffset),
}

#[derive(Default)]
pub struct Journal {
    /// Those of this turn.
    pub waiters: Vec<Waiter>,
    pub dead_lettering: Vec<DeadLetter>,
    /// When changes are logged that nobody waits for.
    pub write_at: Option<Instant>,
    /// One for each append that has not come back, in order.
    pub in_log: VecDeque<Appended>,
}

/// Since the start, for metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PopCounts {
    pub acknowledged: u64,
    /// Their invisible time has run out.
    pub returned: u64,
    pub dead_letters: u64,
    /// They were in flight when they expired, or when their topic was deleted.
    pub forgotten: u64,
}
