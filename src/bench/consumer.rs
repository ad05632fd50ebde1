//! One group's connection to one broker. As in Apache's push consumer, each queue has one pull in
//! flight, which asks for 32 messages and waits at the end of the queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::cluster::Queue;
use super::stamp::Stamp;
use super::tally::Tally;
use crate::message::QueueOffset;
use crate::message::record::Record;
use crate::protocol::{Command, FrameWriter, Head, RequestCode, Status};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// A paced replay that has fallen behind makes up at most this much.
const CATCH_UP: Duration = Duration::from_millis(20);

pub enum Purpose {
    Follow(Ledger),
    /// Reads up to these offsets, at no more than so many bytes a second.
    Replay {
        ends: Vec<QueueOffset>,
        bytes_per_second: Option<u64>,
    },
}

/// Which of a run's messages a group has been given.
pub struct Ledger {
    run: u32,
    /// For each producer, by sequence number.
    pub seen: Vec<FixedBitSet>,
    /// The highest sequence number so far, for each queue and producer.
    highest: Vec<u64>,
    pub duplicates: u64,
    pub reordered: u64,
}

impl Ledger {
    pub fn new(run: u32, queues: usize, producers: usize) -> Self {
        let (seen, highest) = (vec![FixedBitSet::new(); producers], vec![0; queues * producers]);
        Self { run, seen, highest, duplicates: 0, reordered: 0 }
    }

    #[inline]
    fn enter(&mut self, queue: usize, body: &[u8], now: Duration, tally: &mut Tally) {
        let producers = self.seen.len();
        // A damaged stamp must not be believed: no connection makes a message in 10 ns.
        let Some(Stamp { producer, sequence, due, .. }) = Stamp::read(body).filter(|stamp| {
            stamp.run == self.run
                && (stamp.producer as usize) < producers
                && u128::from(stamp.sequence) <= now.as_nanos() / 10
        }) else {
            return;
        };
        let seen = &mut self.seen[producer as usize];
        if sequence as usize >= seen.len() {
            seen.grow(sequence as usize * 2 + 1);
        }
        if seen.put(sequence as usize) {
            self.duplicates += 1;
            return;
        }
        let highest = &mut self.highest[queue * producers + producer as usize];
        self.reordered += u64::from(sequence < *highest);
        *highest = sequence.max(*highest);
        tally.consumed += 1;
        tally.end_to_end.record(now.saturating_sub(due), 1);
    }
}

pub struct Consumer {
    group: String,
    queues: Arc<[Queue]>,
    pub purpose: Purpose,
    next: Vec<QueueOffset>,
    /// Messages that the broker's retention dropped before they were read.
    pub expired: u64,
    /// The queues that have no pull in flight.
    idle: VecDeque<usize>,
    not_before: Duration,
    /// What one pull is expected to take of a paced replay's time.
    pace: Duration,
}

impl Consumer {
    pub fn new(
        group: String,
        queues: Arc<[Queue]>,
        next: Vec<QueueOffset>,
        purpose: Purpose,
    ) -> Self {
        let (idle, zero) = ((0..queues.len()).collect(), Duration::ZERO);
        Self { group, queues, purpose, next, expired: 0, idle, not_before: zero, pace: zero }
    }

    /// How many messages this consumer has still to read before `ends`.
    pub fn distance_to(&self, ends: &[QueueOffset]) -> u64 {
        self.next.iter().zip(ends).map(|(next, end)| *end - *next).sum()
    }

    pub fn has_replayed(&self) -> bool {
        matches!(&self.purpose, Purpose::Replay { ends, .. } if self.distance_to(ends) == 0)
    }

    /// Writes the pulls that are due, and says when to call again if no reply comes first.
    pub fn poll(&mut self, now: Duration, out: &mut Vec<u8>) -> Option<Duration> {
        while let Some(at) = self.idle.pop_front_if(|_| self.not_before <= now) {
            if !matches!(&self.purpose, Purpose::Replay { ends, .. } if self.next[at] >= ends[at]) {
                self.write_pull(at, out);
                self.not_before = self.not_before.max(now.saturating_sub(CATCH_UP)) + self.pace;
            }
        }
        (!self.idle.is_empty()).then_some(self.not_before)
    }

    fn write_pull(&self, at: usize, out: &mut Vec<u8>) {
        let (queue, offset) = (&self.queues[at], self.next[at].0);
        FrameWriter::new(out, Head::request(RequestCode::PULL, at as i32))
            .plain("consumerGroup", self.group.as_bytes())
            .plain("topic", queue.topic.as_bytes())
            .int("queueId", queue.id)
            .int("queueOffset", offset)
            .plain("maxMsgNums", b"32")
            // Commit the offset, wait for messages, and use the subscription given here.
            .plain("sysFlag", b"7")
            .int("commitOffset", offset)
            .plain("suspendTimeoutMillis", b"15000")
            .plain("subscription", b"*")
            .plain("subVersion", b"0")
            .plain("expressionType", b"TAG")
            .finish(&[]);
    }

    pub fn reply(&mut self, reply: &Command, now: Duration, tally: &mut Tally) {
        let at = reply.head.opaque as usize;
        let Some(&asked) = self.next.get(at) else { return };
        self.idle.push_back(at);
        let next = reply.int("nextBeginOffset").map(QueueOffset);
        self.next[at] = match (reply.status(), next) {
            (Status::SUCCESS | Status::PULL_NOT_FOUND | Status::PULL_AGAIN, Ok(next)) => next,
            (Status::PULL_OFFSET_MOVED, Ok(next)) => {
                self.expired += next - asked;
                next
            }
            _ => {
                self.not_before = now + PAUSE_AFTER_ERROR;
                return tally.refused("pull", reply, 1);
            }
        };
        let mut rest = reply.body;
        while let Some(record) = Record::parse(rest) {
            rest = &rest[record.as_bytes().len()..];
            match &mut self.purpose {
                Purpose::Follow(ledger) => ledger.enter(at, record.body(), now, tally),
                Purpose::Replay { .. } => tally.replayed += 1,
            }
        }
        if let Purpose::Replay { bytes_per_second, .. } = self.purpose {
            tally.answered_at = now;
            tally.replayed_bytes += reply.body.len() as u64;
            let seconds =
                bytes_per_second.map_or(0.0, |rate| reply.body.len() as f64 / rate as f64);
            self.pace = Duration::from_secs_f64(seconds);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_tells_duplicates_from_reordering_and_passes_over_strangers() {
        let (mut ledger, mut tally) = (Ledger::new(7, 2, 2), Tally::default());
        // Run, queue, producer and sequence number.
        let deliveries =
            [(7, 0, 0, 4), (7, 1, 0, 1), (7, 0, 1, 0), (7, 0, 0, 2), (7, 0, 0, 4), (8, 0, 0, 9)];
        let damaged = [(7, 0, 2, 0), (7, 0, 0, u64::MAX)];
        for (run, queue, producer, sequence) in deliveries.into_iter().chain(damaged) {
            let mut body = Vec::new();
            Stamp { run, producer, sequence, due: Duration::ZERO }.write(&mut body);
            ledger.enter(queue, &body, Duration::from_secs(1), &mut tally);
        }
        assert_eq!((tally.consumed, ledger.duplicates, ledger.reordered), (4, 1, 1));
        assert_eq!(Vec::from_iter(ledger.seen[0].ones()), [1, 2, 4]);
    }
}
