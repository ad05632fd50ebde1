//! The only producer of one queue of `T`, which therefore knows what the queue must hold.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::request::send;
use super::{Client, payload};

/// A producer sends this many more while as many are still in flight.
const BURST: u64 = 100;

/// A message that the queue is known to hold, or to have held until it expired.
#[derive(Clone, Copy)]
struct Stored {
    run: u64,
    log_offset: Option<u64>,
    /// When it was sent and when it was acknowledged, if that was since the last audit.
    round_trip: Option<(Instant, Instant)>,
}

pub struct Producer {
    pub queue: u32,
    history: Vec<Stored>,
    /// The highest log offset that was ever acknowledged.
    pub log_reach: u64,
}

impl Producer {
    pub fn new(queue: u32) -> Self {
        Self { queue, history: Vec::new(), log_reach: 0 }
    }

    /// A body tells which run sent it, so one that comes back from a cut-off tail is caught.
    pub fn body(run: u64, queue: u32, offset: u64) -> Vec<u8> {
        payload(offset << 16 | run << 8 | u64::from(queue), 100 + (offset % 200) as usize)
    }

    /// Sends until the connection fails.
    pub fn flood(&mut self, mut client: Client, run: u64, acks: &AtomicU64) -> io::Result<()> {
        let (queue, mut next, mut in_flight) = (self.queue, self.end(), (Instant::now(), 0..0));
        loop {
            let burst = (next..next + BURST).map(|n| send("T", queue, Self::body(run, queue, n)));
            next += BURST;
            let posted = (Instant::now(), client.post_all(burst)?);
            let (sent_at, opaques) = std::mem::replace(&mut in_flight, posted);
            for opaque in opaques {
                let reply = client.try_reply_to(opaque)?.expect(0);
                assert_eq!(reply.number("queueOffset"), self.end());
                let (log_offset, round_trip) = (reply.log_offsets()[0], (sent_at, Instant::now()));
                self.log_reach = self.log_reach.max(log_offset);
                let (log_offset, round_trip) = (Some(log_offset), Some(round_trip));
                self.history.push(Stored { run, log_offset, round_trip });
                acks.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// The end of what was acknowledged, or found by the last audit.
    pub fn end(&self) -> u64 {
        self.history.len() as u64
    }

    /// What [`end`](Self::end) was at `time`, which is after the last audit.
    pub fn end_at(&self, time: Instant) -> u64 {
        let by_then = |it: &Stored| it.round_trip.is_none_or(|(_, acked_at)| acked_at <= time);
        self.history.partition_point(by_then) as u64
    }

    /// When the last message that was acknowledged since the last audit was sent.
    pub fn last_sent_at(&self) -> Option<Instant> {
        Some(self.history.last()?.round_trip?.0)
    }

    /// The end of the messages that lie below `log_offset`, as far as that is known.
    pub fn end_below(&self, log_offset: u64) -> u64 {
        let beyond = self.history.iter().position(|it| it.log_offset >= Some(log_offset));
        beyond.unwrap_or(self.history.len()) as u64
    }

    /// Checks that the queue holds a stretch of what was sent, up to `run`, without a gap and with
    /// each message where it was acknowledged. Returns that stretch, and goes on from its end.
    pub fn audit(&mut self, client: &mut Client, run: u64) -> Range<u64> {
        let (start, records) = client.read_retained("T", self.queue);
        let end = start + records.len() as u64;
        self.history.resize(end as usize, Stored { run, log_offset: None, round_trip: None });
        self.history.iter_mut().for_each(|stored| stored.round_trip = None);
        for (record, stored) in records.iter().zip(&mut self.history[start as usize..]) {
            let body = Self::body(stored.run, self.queue, record.queue_offset);
            assert_eq!(record.body, body, "{record:?}");
            assert_eq!(record.log_offset, *stored.log_offset.get_or_insert(record.log_offset));
        }
        start..end
    }
}
