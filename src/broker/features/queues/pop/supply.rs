//! Which of a shard's queues have messages for the POPs of a scope, and what its home knows of that.
//!
//! An offer stands until POPs have used it up, so a group with no waiting POP costs the home
//! nothing. The owner offers again after each visit, and when the home would otherwise not know
//! that there is anything. So no POP sleeps through a message.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::super::pop_request::{Offer, Pop, Purpose, Scope};
use crate::message::{GroupId, QueueKey, TopicId};

/// A scope that has messages and no visit for this long is idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Supply {
    pub part: usize,
    /// The topic's number of queues at the latest POP. 0 until the group has offsets in all of them.
    pub queues: u32,
    pub is_ordered: bool,
    /// The messages of each queue that has any.
    ready: BTreeMap<u32, u64>,
    total: u64,
    /// Queues take turns.
    pub next_queue: u32,
    /// What is left, at least, of the latest offer.
    offered: Offer,
    is_visited: bool,
    visited_at: Option<Instant>,
    /// A notification waits at the home.
    pub is_watched: bool,
    has_news: bool,
}

impl Supply {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn set(&mut self, queue: u32, ready: u64) {
        self.has_news |= ready > 0 && std::mem::take(&mut self.is_watched);
        if queue >= self.queues {
            return;
        }
        let before =
            if ready > 0 { self.ready.insert(queue, ready) } else { self.ready.remove(&queue) };
        self.total = self.total + ready - before.unwrap_or(0);
    }

    pub fn clear(&mut self) {
        (self.ready, self.total, self.queues) = Default::default();
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        let is_unvisited = self.visited_at.is_none_or(|at| at + IDLE_AFTER < now);
        is_unvisited && !self.is_watched && (self.total > 0 || self.queues == 0)
    }

    pub fn is_ready(&self, queue: u32) -> bool {
        self.ready.contains_key(&queue)
    }

    /// The first so many queues for `pop` to read, in order.
    pub fn choose(&self, pop: &Pop, most: usize) -> Vec<u32> {
        if pop.by_priority {
            return self
                .ready
                .range(pop.way.lowest_queue..)
                .rev()
                .take(most)
                .map(|it| *it.0)
                .collect();
        }
        let in_turn =
            self.ready.range(self.next_queue..).chain(self.ready.range(..self.next_queue));
        in_turn.take(most).map(|it| *it.0).collect()
    }

    /// A POP that comes back from a reader is not `from_home`.
    pub fn note_visit(&mut self, pop: &Pop, from_home: bool, now: Instant) {
        (self.part, self.is_visited, self.visited_at) = (pop.way.part, true, Some(now));
        if from_home && pop.way.purpose == Purpose::Offer {
            self.offered.ready = self.offered.ready.saturating_sub(pop.max_records() as u64);
        }
    }

    /// The offer that the home needs, if it needs one.
    pub fn offer(&mut self) -> Option<Offer> {
        let top_queue = self.ready.last_key_value().map_or(0, |(queue, _)| *queue);
        let offer = Offer {
            queues: self.queues,
            ready: self.total,
            top_queue,
            is_news: std::mem::take(&mut self.has_news),
        };
        let is_due = match std::mem::take(&mut self.is_visited) {
            true => offer.ready > 0 || self.offered.ready > 0 || self.queues == 0,
            false => {
                offer.ready > 0 && (self.offered.ready == 0 || top_queue > self.offered.top_queue)
            }
        };
        (is_due || offer.is_news).then_some(offer).inspect(|offer| self.offered = *offer)
    }
}

/// The scopes of all groups that read `queue`: as one of all its topic's queues, and by itself.
pub fn scopes_of(queue: QueueKey) -> [RangeInclusive<Scope>; 2] {
    [None, Some(queue.queue)].map(|only| {
        let scope = |group| Scope { topic: queue.topic, queue: only, group: GroupId(group) };
        scope(0)..=scope(u32::MAX)
    })
}

pub fn scopes_of_topic(topic: TopicId) -> RangeInclusive<Scope> {
    let last = Scope { topic, queue: Some(u32::MAX), group: GroupId(u32::MAX) };
    Scope { topic, queue: None, group: GroupId(0) }..=last
}
