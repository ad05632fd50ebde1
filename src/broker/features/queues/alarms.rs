//! When to look again at the queues that have parked pulls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use super::queue::{Queue, QueueTable};
use crate::message::QueueKey;

/// A queue's parked pulls are searched for expired ones at most this often.
const MIN_GAP: Duration = Duration::from_millis(20);
/// The pulls of closed connections are dropped within this time.
const PURGE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Alarms {
    /// About one alarm for each queue, however often pulls come and go there.
    heap: BinaryHeap<Reverse<(Instant, QueueKey)>>,
    purge_at: Option<Instant>,
}

impl Alarms {
    /// Has `queue` woken by `until`, or just after.
    pub fn set(&mut self, key: QueueKey, queue: &mut Queue, until: Instant, now: Instant) {
        let at = until.max(now + MIN_GAP);
        if queue.alarm.is_none_or(|earlier| at + MIN_GAP < earlier) {
            queue.alarm = Some(at);
            self.heap.push(Reverse((at, key)));
        }
    }

    pub fn purge_soon(&mut self, now: Instant) {
        if !self.heap.is_empty() {
            self.purge_at.get_or_insert(now + PURGE_AFTER);
        }
    }

    /// Adds the queues whose alarms are due to `woken`, and carries out a purge that is due.
    pub fn poll(&mut self, queues: &mut QueueTable, woken: &mut Vec<QueueKey>, now: Instant) {
        if self.purge_at.take_if(|at| *at <= now).is_some() {
            for Reverse((_, key)) in &self.heap {
                let Some(queue) = queues.get_mut(*key) else { continue };
                queue.parked.retain(|pending| !pending.caller.peer.is_closed());
                queue.parked.shrink_to_fit();
            }
        }
        while let Some(&Reverse((at, key))) = self.heap.peek().filter(|it| it.0.0 <= now) {
            self.heap.pop();
            // An earlier alarm may have replaced this one.
            let rung = queues.get_mut(key).and_then(|it| it.alarm.take_if(|set| *set == at));
            woken.extend(rung.map(|_| key));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.heap.peek().map(|Reverse((at, _))| *at).into_iter().chain(self.purge_at).min()
    }
}
