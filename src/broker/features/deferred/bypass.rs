//! Lets the timers of other topics pass one topic's backlog.
//!
//! Timers are delivered in the order of their due times. When more are due than one turn takes, a
//! bypass runs ahead of that order. The bypass skips the topics that have a backlog, without
//! reading their records, and delivers the timers of all other topics. After one timer of a topic
//! it skips all later ones too, so each topic keeps its order.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cancellations::cancelled_key;
use super::cursor::DueCursor;
use super::quota::{Quota, TURN_SKIPS};
use super::turn::{Message, Turn};
use crate::message::{Timestamp, TopicId};
use crate::store::deferred::Kind;

pub struct Bypass {
    pub cursor: DueCursor,
    /// The topics that are left to the delivery in order.
    pub skipped: FxHashSet<TopicId>,
}

impl Bypass {
    /// No timer that is due before `from` is waiting.
    pub fn new(from: Timestamp) -> Self {
        Self { cursor: DueCursor::from(Kind::Timer, from), skipped: FxHashSet::default() }
    }

    /// Does one turn's work, and raises `delivered_until` to the due times of what it delivers.
    pub fn deliver(&mut self, turn: &mut Turn, delivered_until: &mut Timestamp) -> io::Result<()> {
        let (mut quota, mut skips) = (Quota::default(), 0);
        let mut bytes_of = FxHashMap::<TopicId, usize>::default();
        while quota.is_left()
            && skips < TURN_SKIPS
            && let Some(id) = self.cursor.due(turn.pending, turn.now)?
        {
            let is_wanted = turn.pending.topic(id)?.is_some_and(|it| !self.skipped.contains(&it));
            let encoded = if is_wanted { turn.pending.read(id, &mut quota)? } else { None };
            self.cursor.remove(id);
            let Some(timer) = Message::parse(id, &encoded) else {
                skips += 1;
                continue;
            };
            *bytes_of.entry(timer.topic).or_default() += timer.record.as_bytes().len();
            if cancelled_key(&timer).is_some() {
                self.skipped.insert(timer.topic);
            } else {
                turn.deliver_timer(&timer);
                *delivered_until = id.due.max(*delivered_until);
            }
        }
        if !quota.is_left() {
            // The topics that took at least their share of a full turn have a backlog.
            let share = bytes_of.values().sum::<usize>() / bytes_of.len().max(1);
            self.skipped.extend(bytes_of.iter().filter(|(_, it)| **it >= share).map(|(id, _)| id));
        }
        Ok(())
    }
}
