//! Counts over sliding windows of time, from ten seconds to a day.

use std::iter::Sum;
use std::time::Duration;

use crate::metrics::{Histogram, histogram};

pub(super) const DAY_SECONDS: u64 = 24 * 3600;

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

/// Seconds since the Unix epoch. `now` never goes back.
#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    pub started: u64,
    pub now: u64,
    /// How much of the current second has passed.
    pub fraction: f64,
}

/// `N` steps of `STEP` seconds, the last of which is still being filled.
#[derive(Clone, Copy)]
pub(super) struct Window<const N: usize, const STEP: u64> {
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
    /// Empties the steps that have begun since the newest, and returns the current step's index.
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
    pub fn add(&mut self, clock: Clock, messages: u64) {
        let at = self.advance(clock);
        self.messages[at] += messages;
        self.batches[at] = self.batches[at].saturating_add(1);
    }

    pub fn tally(mut self, clock: Clock) -> Tally {
        self.advance(clock);
        let since = ((self.newest + 1).saturating_sub(N as u64) * STEP).max(clock.started);
        let (messages, seconds) =
            (self.messages.iter().sum(), (clock.now - since) as f64 + clock.fraction);
        let batches = self.batches.iter().copied().map(u64::from).sum();
        Tally { messages, batches, per_second: messages as f64 / seconds.max(1.0) }
    }
}

/// One key's last minute, hour and day.
#[derive(Default)]
pub(super) struct Counter(Window<7, 10>, Window<7, 600>, Window<13, 7200>);

impl Counter {
    #[inline]
    pub fn add(&mut self, clock: Clock, messages: u64) {
        self.0.add(clock, messages);
        self.1.add(clock, messages);
        self.2.add(clock, messages);
    }

    /// Whether nothing has been counted for a day.
    pub fn is_idle(&self, clock: Clock) -> bool {
        self.2.tally(clock).batches == 0
    }

    pub fn tallies(&self, clock: Clock) -> [Tally; 3] {
        [self.0.tally(clock), self.1.tally(clock), self.2.tally(clock)]
    }
}

/// Histograms of microseconds for two minutes in a row, each with the number of its minute.
pub(super) struct Latencies([(u64, Histogram); 2]);

impl Default for Latencies {
    fn default() -> Self {
        Self([(); 2].map(|()| (0, histogram())))
    }
}

impl Latencies {
    pub fn add(&mut self, clock: Clock, latency: Duration, count: u64) {
        let current = clock.now / 60;
        let (minute, histogram) = &mut self.0[current as usize % 2];
        if std::mem::replace(minute, current) != current {
            histogram.reset();
        }
        // Recording fails only for a value of centuries.
        let _ = histogram.record_n(latency.as_micros() as u64, count);
    }

    /// The latencies of the current minute and the one before.
    pub fn recent(&self, clock: Clock) -> Histogram {
        let recent = self.0.iter().filter(|(minute, _)| minute + 1 >= clock.now / 60);
        recent.fold(histogram(), |sum, (_, more)| sum + more)
    }
}

/// The whole shard's traffic of one kind.
#[derive(Default)]
pub(super) struct Flow {
    ten_seconds: Window<11, 1>,
    ten_minutes: Window<11, 60>,
    pub counter: Counter,
    days: Window<2, DAY_SECONDS>,
    total: u64,
}

/// A [`Flow`] at one moment.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    /// The last 10 seconds, minute and 10 minutes.
    pub recent: [Tally; 3],
    /// The running total as yesterday began, as today began, and now. Days are in UTC.
    pub totals: [u64; 3],
}

impl Flow {
    #[inline]
    pub fn add(&mut self, clock: Clock, count: u64) {
        self.ten_seconds.add(clock, count);
        self.ten_minutes.add(clock, count);
        self.counter.add(clock, count);
        self.days.add(clock, count);
        self.total += count;
    }

    pub fn rates(&self, clock: Clock) -> Rates {
        let (a, b, c, mut days) = (self.ten_seconds, self.counter.0, self.ten_minutes, self.days);
        let today = days.advance(clock);
        let this_morning = self.total - days.messages[today];
        Rates {
            recent: [a.tally(clock), b.tally(clock), c.tally(clock)],
            totals: [this_morning - days.messages[1 - today], this_morning, self.total],
        }
    }
}
