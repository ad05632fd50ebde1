//! When to look again at the queues that have parked pulls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use super::queue::Queue;
use crate::message::QueueKey;

/// A queue's parked pulls are searched for expired ones at most this often.
const LOOK_GAP: Duration = Duration::from_millis(20);
/// The pulls of closed connections are dropped within this time.
const PURGE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Alarms {
    /// About one for each queue, however often pulls come and go there.
    heap: BinaryHeap<Reverse<(Instant, QueueKey)>>,
    purge_at: Option<Instant>,
}

impl Alarms {
    /// Sees to it that `queue` is looked at by `until`, or just after.
    pub fn set(&mut self, key: QueueKey, queue: &mut Queue, until: Instant, now: Instant) {
        let at = until.max(now + LOOK_GAP);
        if queue.alarm.is_none_or(|earlier| at + LOOK_GAP < earlier) {
            queue.alarm = Some(at);
            self.heap.push(Reverse((at, key)));
        }
    }

    pub fn purge_soon(&mut self, now: Instant) {
        if !self.heap.is_empty() {
            self.purge_at.get_or_insert(now + PURGE_AFTER);
        }
    }

    /// The next alarm that is due. It may have been replaced by an earlier one.
    pub fn pop_due(&mut self, now: Instant) -> Option<(Instant, QueueKey)> {
        self.heap.peek().filter(|Reverse((at, _))| *at <= now)?;
        self.heap.pop().map(|Reverse(alarm)| alarm)
    }

    /// The queues that may have parked pulls, if it is time to drop those of closed connections.
    pub fn due_for_purge(&mut self, now: Instant) -> impl Iterator<Item = QueueKey> {
        let count = self.purge_at.take_if(|at| *at <= now).map_or(0, |_| self.heap.len());
        self.heap.iter().take(count).map(|Reverse((_, key))| *key)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.heap.peek().map(|Reverse((at, _))| *at).into_iter().chain(self.purge_at).min()
    }
}
