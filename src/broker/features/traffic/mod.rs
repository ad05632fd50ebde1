//! What one shard has stored and delivered lately, for tools. Traffic is counted once for each
//! batch and each pull, and the shards' counts are added up only when a tool asks.

mod windows;

use std::cell::Cell;
use std::time::Duration;

use self::windows::{Clock, Counter, Flow, Latencies, Window};
pub use self::windows::{Rates, Tally};
use crate::broker::features::two_way_map::TwoWayMap;
use crate::message::{GroupId, Timestamp, TopicId};
use crate::metrics::Histogram;
use crate::store::Descriptor;

/// Apache's classes of send latency: each one's name, and the milliseconds that it stays below.
pub const SEND_TIMES: [(&str, u128); 13] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1000),
    ("1~2s", 2000),
    ("2~3s", 3000),
    ("3~4s", 4000),
    ("4~5s", 5000),
    ("5~10s", 10_000),
    ("10s~", u128::MAX),
];

/// Names what is sent to a topic or, with a group, what that group pulls from it.
pub type CounterKey = (TopicId, Option<GroupId>);

/// Messages, and their bytes as stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    pub messages: u64,
    pub bytes: u64,
}

impl Total {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

#[derive(Default)]
struct KeyCounts {
    counter: Counter,
    total: Total,
    /// The total has been read, and must not go down, so this key never makes room for another.
    is_watched: Cell<bool>,
}

pub struct Summary {
    pub stored: Rates,
    pub stored_bytes: u64,
    pub delivered: Rates,
    /// Pulls that were answered with messages, and without.
    pub found: Rates,
    pub missed: Rates,
    /// The last minute's sends, in each class of [`SEND_TIMES`].
    pub send_times: [u64; SEND_TIMES.len()],
    /// The microseconds that sends have taken, in this minute and the one before.
    pub send_latencies: Histogram,
    pub longest_send: Duration,
    pub longest_pull: Duration,
}

#[derive(Default)]
pub struct Traffic {
    clock: Clock,
    counters: TwoWayMap<TopicId, Option<GroupId>, Box<KeyCounts>>,
    limit: usize,
    swept_at: u64,
    /// Messages whose key found no room.
    pub uncounted: u64,
    stored: Flow,
    stored_bytes: u64,
    delivered: Flow,
    found: Flow,
    missed: Flow,
    send_times: [Window<7, 10>; SEND_TIMES.len()],
    send_latencies: Latencies,
    longest_send: Duration,
    pub longest_pull: Duration,
}

impl Traffic {
    /// Keys beyond `limit` are not counted, until others have been idle for a day.
    pub fn new(limit: usize, now: Timestamp) -> Self {
        let clock = Clock { started: now.0 / 1000, now: now.0 / 1000, fraction: 0.0 };
        Self { clock, limit, ..Self::default() }
    }

    #[inline]
    pub fn set_clock(&mut self, now: Timestamp) {
        self.clock.now = self.clock.now.max(now.0 / 1000);
        self.clock.fraction = (now.0 % 1000) as f64 * 0.001;
    }

    pub fn stored(&mut self, messages: &[Descriptor]) {
        self.stored.add(self.clock, messages.len() as u64);
        for run in messages.chunk_by(|a, b| a.queue.topic == b.queue.topic) {
            let bytes = run.iter().map(|it| u64::from(it.entry.size)).sum();
            self.stored_bytes += bytes;
            self.count((run[0].queue.topic, None), Total { messages: run.len() as u64, bytes });
        }
    }

    pub fn delivered(&mut self, topic: TopicId, group: GroupId, total: Total) {
        self.found.add(self.clock, 1);
        self.delivered.add(self.clock, total.messages);
        self.count((topic, Some(group)), total);
    }

    pub fn acknowledged(&mut self, sends: u64, after: Duration) {
        let class = SEND_TIMES.iter().take_while(|(_, below)| after.as_millis() >= *below).count();
        self.send_times[class].add(self.clock, sends);
        self.send_latencies.add(self.clock, after, sends);
        self.longest_send = self.longest_send.max(after);
    }

    pub fn missed(&mut self) {
        self.missed.add(self.clock, 1);
    }

    #[inline]
    fn count(&mut self, key: CounterKey, total: Total) {
        let clock = self.clock;
        if self.is_full() && self.swept_at + 600 <= clock.now {
            self.swept_at = clock.now;
            self.counters.retain(|_, it| it.is_watched.get() || !it.counter.is_idle(clock));
        }
        if !self.is_full() && self.counters.get(key).is_none() {
            self.counters.insert(key, Box::default());
        }
        if let Some(counts) = self.counters.get_mut(key) {
            counts.counter.add(clock, total.messages);
            counts.total.add(total);
        } else {
            self.uncounted += total.messages;
        }
    }

    /// While the table is full, a key that has no counter may have had traffic.
    pub fn is_full(&self) -> bool {
        self.counters.len() >= self.limit
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.counters.remove_left(topic..=topic);
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.counters.remove_right(Some(group));
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = CounterKey> {
        self.counters.iter().map(|(key, _)| key)
    }

    /// A total never goes down while the topic and the group exist.
    pub fn total(&self, key: CounterKey) -> Total {
        let counts = self.counters.get(key).inspect(|it| it.is_watched.set(true));
        counts.map(|it| it.total).unwrap_or_default()
    }

    /// The last minute, hour and day.
    pub fn tallies(&self, key: CounterKey) -> Option<[Tally; 3]> {
        Some(self.counters.get(key)?.counter.tallies(self.clock))
    }

    /// As [`tallies`](Self::tallies), for all that was stored or all that was delivered.
    pub fn broker_tallies(&self, stored: bool) -> [Tally; 3] {
        let flow = if stored { &self.stored } else { &self.delivered };
        flow.counter.tallies(self.clock)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            stored: self.stored.rates(self.clock),
            stored_bytes: self.stored_bytes,
            delivered: self.delivered.rates(self.clock),
            found: self.found.rates(self.clock),
            missed: self.missed.rates(self.clock),
            send_times: self.send_times.map(|class| class.tally(self.clock).messages),
            send_latencies: self.send_latencies.recent(self.clock),
            longest_send: self.longest_send,
            longest_pull: self.longest_pull,
        }
    }
}

#[cfg(test)]
mod tests;
