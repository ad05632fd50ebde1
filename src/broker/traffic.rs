//! What one shard has stored and delivered lately, for tools. It is counted once for each batch
//! and each pull, and the shards' counts are added up only when a tool asks.

use std::cell::Cell;
use std::iter::Sum;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::message::{GroupId, Timestamp, TopicId};
use crate::store::Descriptor;

const DAY_SECONDS: u64 = 24 * 3600;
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

/// What is sent to a topic or, with a group, what that group pulls from it.
pub type Key = (TopicId, Option<GroupId>);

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

/// The messages of one period, and the batches that they came in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub messages: u64,
    pub batches: u64,
    pub per_second: f64,
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            messages: a.messages + b.messages,
            batches: a.batches + b.batches,
            per_second: a.per_second + b.per_second,
        })
    }
}

/// Whole seconds since the Unix epoch. `now` never goes back.
#[derive(Clone, Copy)]
struct Clock {
    started: u64,
    now: u64,
}

/// `N` steps of `STEP` seconds, the last of which is still being filled.
#[derive(Clone, Copy)]
struct Window<const N: usize, const STEP: u64> {
    newest: u64,
    messages: [u64; N],
    batches: [u32; N],
}

impl<const N: usize, const STEP: u64> Default for Window<N, STEP> {
    fn default() -> Self {
        Self { newest: 0, messages: [0; N], batches: [0; N] }
    }
}

impl<const N: usize, const STEP: u64> Window<N, STEP> {
    /// Empties the steps that have begun since the newest, and returns the index of the current.
    #[inline]
    fn advance(&mut self, clock: Clock) -> usize {
        let current = clock.now / STEP;
        for step in (self.newest + 1..current + 1).take(N) {
            (self.messages[step as usize % N], self.batches[step as usize % N]) = (0, 0);
        }
        self.newest = current;
        current as usize % N
    }

    #[inline]
    fn add(&mut self, clock: Clock, messages: u64) {
        let at = self.advance(clock);
        self.messages[at] += messages;
        self.batches[at] = self.batches[at].saturating_add(1);
    }

    /// `fraction` is how much of the current second has passed.
    fn tally(mut self, clock: Clock, fraction: f64) -> Tally {
        self.advance(clock);
        let since = ((self.newest + 1).saturating_sub(N as u64) * STEP).max(clock.started);
        let (messages, seconds) =
            (self.messages.iter().sum(), (clock.now - since) as f64 + fraction);
        let batches = self.batches.iter().copied().map(u64::from).sum();
        Tally { messages, batches, per_second: messages as f64 / seconds.max(1.0) }
    }
}

/// One key's last minute, hour and day.
#[derive(Default)]
struct Counter(Window<7, 10>, Window<7, 600>, Window<13, 7200>);

impl Counter {
    #[inline]
    fn add(&mut self, clock: Clock, messages: u64) {
        self.0.add(clock, messages);
        self.1.add(clock, messages);
        self.2.add(clock, messages);
    }

    fn tallies(&self, clock: Clock, fraction: f64) -> [Tally; 3] {
        [
            self.0.tally(clock, fraction),
            self.1.tally(clock, fraction),
            self.2.tally(clock, fraction),
        ]
    }
}

#[derive(Default)]
struct Account {
    counter: Counter,
    total: Total,
    /// Its total has been read, and must not go down, so it never makes room for another.
    is_watched: Cell<bool>,
}

/// The whole shard's traffic of one kind.
#[derive(Default)]
struct Flow {
    ten_seconds: Window<11, 1>,
    ten_minutes: Window<11, 60>,
    counter: Counter,
    days: Window<2, DAY_SECONDS>,
    total: u64,
}

/// A [`Flow`] at one moment.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    /// The last 10 seconds, minute and 10 minutes.
    pub recent: [Tally; 3],
    /// The running total as yesterday began, as today began, and now. Days are those of UTC.
    pub totals: [u64; 3],
}

impl Flow {
    #[inline]
    fn add(&mut self, clock: Clock, count: u64) {
        self.ten_seconds.add(clock, count);
        self.ten_minutes.add(clock, count);
        self.counter.add(clock, count);
        self.days.add(clock, count);
        self.total += count;
    }

    fn rates(&self, clock: Clock, fraction: f64) -> Rates {
        let (a, b, c, mut days) = (self.ten_seconds, self.counter.0, self.ten_minutes, self.days);
        let today = days.advance(clock);
        let this_morning = self.total - days.messages[today];
        Rates {
            recent: [a.tally(clock, fraction), b.tally(clock, fraction), c.tally(clock, fraction)],
            totals: [this_morning - days.messages[1 - today], this_morning, self.total],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub stored: Rates,
    pub stored_bytes: u64,
    pub delivered: Rates,
    /// Pulls that were answered with messages, and without.
    pub found: Rates,
    pub missed: Rates,
    /// The last minute's sends, in each class of [`SEND_TIMES`].
    pub send_times: [u64; SEND_TIMES.len()],
    pub longest_send: Duration,
    pub longest_pull: Duration,
}

pub struct Traffic {
    clock: Clock,
    fraction: f64,
    counters: FxHashMap<Key, Box<Account>>,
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
    longest_send: Duration,
    pub longest_pull: Duration,
}

impl Traffic {
    /// Keys beyond `limit` are not counted, until others have been idle for a day.
    pub fn new(limit: usize, now: Timestamp) -> Self {
        let (stored, delivered, found, missed) = Default::default();
        Self {
            clock: Clock { started: now.0 / 1000, now: now.0 / 1000 },
            fraction: 0.0,
            counters: FxHashMap::default(),
            limit,
            swept_at: 0,
            uncounted: 0,
            stored,
            stored_bytes: 0,
            delivered,
            found,
            missed,
            send_times: Default::default(),
            longest_send: Duration::ZERO,
            longest_pull: Duration::ZERO,
        }
    }

    #[inline]
    pub fn set_clock(&mut self, now: Timestamp) {
        self.clock.now = self.clock.now.max(now.0 / 1000);
        self.fraction = (now.0 % 1000) as f64 * 0.001;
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
        self.longest_send = self.longest_send.max(after);
    }

    pub fn missed(&mut self) {
        self.missed.add(self.clock, 1);
    }

    #[inline]
    fn count(&mut self, key: Key, total: Total) {
        let clock = self.clock;
        if self.is_full() && self.swept_at + 600 <= clock.now {
            self.swept_at = clock.now;
            self.counters
                .retain(|_, it| it.is_watched.get() || it.counter.2.tally(clock, 0.0).batches > 0);
        }
        if !self.is_full() || self.counters.contains_key(&key) {
            let account = self.counters.entry(key).or_default();
            account.counter.add(clock, total.messages);
            account.total.add(total);
        } else {
            self.uncounted += total.messages;
        }
    }

    /// If so, a key that has no counter may have had traffic.
    pub fn is_full(&self) -> bool {
        self.counters.len() >= self.limit
    }

    pub fn retain(&mut self, keep: impl Fn(TopicId, Option<GroupId>) -> bool) {
        self.counters.retain(|&(topic, group), _| keep(topic, group));
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = Key> {
        self.counters.keys().copied()
    }

    /// It never goes down while the topic and the group exist.
    pub fn total(&self, key: Key) -> Total {
        let account = self.counters.get(&key).inspect(|it| it.is_watched.set(true));
        account.map(|it| it.total).unwrap_or_default()
    }

    /// The last minute, hour and day.
    pub fn of(&self, key: Key) -> Option<[Tally; 3]> {
        Some(self.counters.get(&key)?.counter.tallies(self.clock, self.fraction))
    }

    /// As [`of`](Self::of), for all that was stored or all that was delivered.
    pub fn of_all(&self, stored: bool) -> [Tally; 3] {
        let flow = if stored { &self.stored } else { &self.delivered };
        flow.counter.tallies(self.clock, self.fraction)
    }

    pub fn summary(&self) -> Summary {
        let rates = |flow: &Flow| flow.rates(self.clock, self.fraction);
        Summary {
            stored: rates(&self.stored),
            stored_bytes: self.stored_bytes,
            delivered: rates(&self.delivered),
            found: rates(&self.found),
            missed: rates(&self.missed),
            send_times: self.send_times.map(|class| class.tally(self.clock, 0.0).messages),
            longest_send: self.longest_send,
            longest_pull: self.longest_pull,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = (TopicId(1), Some(GroupId(1)));

    fn some(messages: u64) -> Total {
        Total { messages, bytes: 100 * messages }
    }

    fn at(seconds: u64) -> Timestamp {
        Timestamp((100 * DAY_SECONDS + seconds) * 1000)
    }

    #[test]
    fn messages_leave_each_window_in_turn() {
        let mut traffic = Traffic::new(1, at(0));
        traffic.delivered(TopicId(1), GroupId(1), some(30));
        let table = [
            // Seconds later, the three windows, and the three running totals.
            (60, [30, 30, 30], [0, 0, 30]),
            (70, [0, 30, 30], [0, 0, 30]),
            (5, [0, 30, 30], [0, 0, 30]),
            (4200, [0, 0, 30], [0, 0, 30]),
            (DAY_SECONDS + 7200, [0, 0, 0], [0, 30, 30]),
            (2 * DAY_SECONDS, [0, 0, 0], [30, 30, 30]),
        ];
        for (seconds, windows, totals) in table {
            traffic.set_clock(at(seconds));
            assert_eq!(traffic.of(KEY).unwrap().map(|tally| tally.messages), windows);
            assert_eq!(traffic.summary().delivered.totals, totals);
        }
    }

    #[test]
    fn a_steady_rate_is_reported_and_only_idle_counters_make_room() {
        let mut traffic = Traffic::new(1, at(0));
        for second in 0..95 {
            traffic.delivered(TopicId(1), GroupId(1), some(4));
            traffic.delivered(TopicId(2), GroupId(1), some(1));
            traffic.set_clock(at(second + 1));
        }
        assert_eq!(traffic.of(KEY).unwrap().map(|tally| tally.per_second), [4.0; 3]);
        assert_eq!(traffic.summary().delivered.recent.map(|tally| tally.per_second), [5.0; 3]);
        let other = (TopicId(2), Some(GroupId(1)));
        assert_eq!(traffic.of(other), None);
        traffic.set_clock(at(2 * DAY_SECONDS));
        traffic.delivered(TopicId(2), GroupId(1), some(1));
        assert!(traffic.of(other).is_some() && traffic.of(KEY).is_none());

        assert_eq!(traffic.total(other), some(1));
        traffic.set_clock(at(4 * DAY_SECONDS));
        traffic.delivered(TopicId(1), GroupId(1), some(2));
        assert_eq!((traffic.total(other), traffic.uncounted), (some(1), 97));
    }
}
