//! One group's connection to one broker. As in Apache's push consumer, each queue has one pull in
//! flight, which asks for 32 messages and waits at the end of the queue. Or else it [POPs](Popper).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::cluster::Queue;
use super::popper::{Answered, Popper};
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

impl Purpose {
    /// Whether a message that has been popped counts.
    pub fn counts(&mut self, body: &[u8], now: Duration, tally: &mut Tally) -> bool {
        match self {
            Self::Follow(ledger) => ledger.enter(None, body, now, tally),
            Self::Replay { .. } => true,
        }
    }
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

    /// True for a message of this run that is new. POP keeps no order, and names no `queue`.
    #[inline]
    fn enter(
        &mut self,
        queue: Option<usize>,
        body: &[u8],
        now: Duration,
        tally: &mut Tally,
    ) -> bool {
        let producers = self.seen.len();
        // A damaged stamp must not be believed: no connection makes a message in 10 ns.
        let Some(Stamp { producer, sequence, due, .. }) = Stamp::read(body).filter(|stamp| {
            stamp.run == self.run
                && (stamp.producer as usize) < producers
                && u128::from(stamp.sequence) <= now.as_nanos() / 10
        }) else {
            return false;
        };
        let seen = &mut self.seen[producer as usize];
        if sequence as usize >= seen.len() {
            seen.grow(sequence as usize * 2 + 1);
        }
        if seen.put(sequence as usize) {
            self.duplicates += 1;
            return false;
        }
        if let Some(queue) = queue {
            let highest = &mut self.highest[queue * producers + producer as usize];
            self.reordered += u64::from(sequence < *highest);
            *highest = sequence.max(*highest);
            tally.consumed += 1;
        }
        tally.end_to_end.record(now.saturating_sub(due), 1);
        true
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
    /// With one, `next` stays where the run began.
    popper: Option<Popper>,
}

impl Consumer {
    pub fn new(
        group: String,
        queues: Arc<[Queue]>,
        next: Vec<QueueOffset>,
        purpose: Purpose,
    ) -> Self {
        let (idle, zero) = ((0..queues.len()).collect(), Duration::ZERO);
        Self {
            group,
            queues,
            purpose,
            next,
            expired: 0,
            idle,
            not_before: zero,
            pace: zero,
            popper: None,
        }
    }

    /// Has the group POP instead, with so many `consumers`. It must have its offsets at the start.
    pub fn popping(self, broker: &str, consumers: usize) -> Self {
        let popper = Popper::new(self.group.clone(), broker.into(), &self.queues, consumers);
        Self { popper: Some(popper), idle: VecDeque::new(), ..self }
    }

    /// The group, and each queue with the offset to go on from.
    pub fn position(&self) -> (&str, impl Iterator<Item = (&Queue, QueueOffset)>) {
        (&self.group, self.queues.iter().zip(self.next.iter().copied()))
    }

    /// How many messages this consumer has still to read before `ends`.
    pub fn distance_to(&self, ends: &[QueueOffset]) -> u64 {
        let all: u64 = self.next.iter().zip(ends).map(|(next, end)| *end - *next).sum();
        all.saturating_sub(self.popper.as_ref().map_or(0, |it| it.done + self.expired))
    }

    pub fn has_replayed(&self) -> bool {
        matches!(&self.purpose, Purpose::Replay { ends, .. } if self.distance_to(ends) == 0)
    }

    /// Writes the pulls that are due, and says when to call again if no reply comes first.
    pub fn poll(&mut self, now: Duration, out: &mut Vec<u8>) -> Option<Duration> {
        if let Some(popper) = &mut self.popper {
            popper.write_acks(out);
            while let Some(topic) = self.begin_pop(now) {
                self.popper().write_pop(topic, out);
            }
            return self.next_pop_at();
        }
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
        if let Some(popper) = &mut self.popper {
            let answered =
                popper.reply(reply, tally, |it, tally| self.purpose.counts(it.body(), now, tally));
            return self.note(answered, now, tally);
        }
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
                return tally.refused("pull", reply.head.code, &reply.remark(), 1);
            }
        };
        let mut rest = reply.body;
        while let Some(record) = Record::parse(rest) {
            rest = &rest[record.as_bytes().len()..];
            match &mut self.purpose {
                Purpose::Follow(ledger) => _ = ledger.enter(Some(at), record.body(), now, tally),
                Purpose::Replay { .. } => tally.replayed += 1,
            }
        }
        self.note_replayed(reply.body.len(), now, tally);
    }

    pub fn popper(&mut self) -> &mut Popper {
        self.popper.as_mut().expect("the group POPs")
    }

    /// When the next POP is due, unless a reply must come first.
    pub fn next_pop_at(&self) -> Option<Duration> {
        (self.popper.as_ref()?.can_pop() && !self.has_replayed()).then_some(self.not_before)
    }

    /// The number of the topic of a POP that is due.
    pub fn begin_pop(&mut self, now: Duration) -> Option<usize> {
        let due = self.next_pop_at().filter(|due| *due <= now)?;
        self.not_before = due.max(now.saturating_sub(CATCH_UP)) + self.pace;
        self.popper().begin_pop()
    }

    /// A message that has been popped counts as consumed once its ack is answered.
    pub fn note(&mut self, answered: Answered, now: Duration, tally: &mut Tally) {
        self.popper().done += u64::from(matches!(answered, Answered::Ack));
        match (answered, &self.purpose) {
            (Answered::Ack, Purpose::Follow(_)) => tally.consumed += 1,
            (Answered::Ack, Purpose::Replay { .. }) => {
                (tally.replayed, tally.answered_at) = (tally.replayed + 1, now)
            }
            (Answered::Nothing, Purpose::Replay { ends, .. }) => {
                self.expired += self.distance_to(ends)
            }
            (Answered::Refusal, _) => self.not_before = now + PAUSE_AFTER_ERROR,
            (Answered::Messages(bytes), _) => self.note_replayed(bytes, now, tally),
            (Answered::Nothing | Answered::Other, _) => {}
        }
    }

    fn note_replayed(&mut self, bytes: usize, now: Duration, tally: &mut Tally) {
        if let Purpose::Replay { bytes_per_second, .. } = self.purpose {
            tally.answered_at = now;
            tally.replayed_bytes += bytes as u64;
            let seconds = bytes_per_second.map_or(0.0, |rate| bytes as f64 / rate as f64);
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
            ledger.enter(Some(queue), &body, Duration::from_secs(1), &mut tally);
        }
        assert_eq!((tally.consumed, ledger.duplicates, ledger.reordered), (4, 1, 1));
        assert_eq!(Vec::from_iter(ledger.seen[0].ones()), [1, 2, 4]);
    }
}
