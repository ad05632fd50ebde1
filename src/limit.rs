//! Limits on the rate of sends and reads, and the arithmetic that keeps them.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::display::format::count;

/// How far ahead of its rate a client may get without being slowed.
const BURST: Duration = Duration::from_millis(50);
const MAX_MESSAGES: u64 = 100_000_000;
const BYTES: std::ops::RangeInclusive<u64> = 1 << 10..=100 << 30;
/// Time is counted in parts of a nanosecond, so that rounding does not bend a high rate.
const TICKS_PER_NANO: u128 = 4;

/// So much in a second. Its text, such as `20000/s` or `50MiB/s`, is also what the log stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Rate {
    Messages(u64),
    Bytes(u64),
}

impl Rate {
    /// The word `none` stands for no limit.
    pub fn parse_or_none(text: &str) -> Result<Option<Self>, String> {
        if text.trim().eq_ignore_ascii_case("none") { Ok(None) } else { text.parse().map(Some) }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = || "write messages or bytes a second, such as 20000/s or 50MiB/s".to_string();
        let amount = text.trim().strip_suffix("/s").ok_or_else(form)?.trim();
        // A small `b` is refused, since people mean bits by it.
        if !amount.ends_with('B') {
            let messages = count(amount).map_err(|_| form())?;
            let is_possible = messages <= MAX_MESSAGES;
            return is_possible
                .then_some(Self::Messages(messages))
                .ok_or("the most is 100M/s".into());
        }
        let bytes = amount.parse::<ByteSize>().map_err(|_| form())?.as_u64();
        let why = || "a rate of bytes is from 1KiB/s to 100GiB/s".into();
        BYTES.contains(&bytes).then_some(Self::Bytes(bytes)).ok_or_else(why)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
        match *self {
            Self::Messages(count) => write!(f, "{count}/s"),
            Self::Bytes(bytes) => {
                let unit = units.into_iter().find(|(size, _)| bytes.is_multiple_of(*size));
                let (size, name) = unit.unwrap_or((1, "B"));
                write!(f, "{}{name}/s", bytes / size)
            }
        }
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

/// Keeps one rate for all threads. Traffic is charged after the fact, and whoever comes next waits
/// until that is paid off. So a message of any size gets through.
#[derive(Debug)]
pub struct Limiter {
    pub rate: Rate,
    first_use: OnceLock<Instant>,
    /// When all that was charged is paid off, in ticks since the first use.
    paid_at: AtomicU64,
    last_cost: AtomicU64,
    slowed: AtomicU64,
    slowed_micros: AtomicU64,
    refused: AtomicU64,
}

/// What a limiter has done since it got its rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub slowed: u64,
    pub delay: Duration,
    pub refused: u64,
}

impl Limiter {
    /// `old` goes on, with its debt and its counts, if it has this rate.
    pub fn keep_or_new(old: Option<&Arc<Self>>, rate: Rate) -> Arc<Self> {
        let (first_use, paid_at, last_cost, slowed, slowed_micros, refused) = Default::default();
        let new = || {
            Arc::new(Self { rate, first_use, paid_at, last_cost, slowed, slowed_micros, refused })
        };
        old.filter(|old| old.rate == rate).cloned().unwrap_or_else(new)
    }

    fn ticks(&self, now: Instant) -> u64 {
        let elapsed = now.saturating_duration_since(*self.first_use.get_or_init(|| now));
        (elapsed.as_nanos() * TICKS_PER_NANO) as u64
    }

    /// How long a request that comes now must wait.
    pub fn delay(&self, now: Instant) -> Duration {
        let debt = self.paid_at.load(Relaxed).saturating_sub(self.ticks(now));
        Duration::from_nanos(debt / TICKS_PER_NANO as u64).saturating_sub(BURST)
    }

    pub fn charge(&self, messages: usize, bytes: usize, now: Instant) {
        let (amount, per_second) = match self.rate {
            Rate::Messages(per_second) => (messages, per_second),
            Rate::Bytes(per_second) => (bytes, per_second),
        };
        let cost = (amount as u128 * TICKS_PER_NANO * 1_000_000_000).div_ceil(per_second.into());
        let now = self.ticks(now);
        self.paid_at.update(Relaxed, Relaxed, |at| at.max(now).saturating_add(cost as u64));
        self.last_cost.store((cost / TICKS_PER_NANO) as u64, Relaxed);
    }

    /// The time that the latest charge takes at the rate.
    pub fn last_cost(&self) -> Duration {
        Duration::from_nanos(self.last_cost.load(Relaxed))
    }

    pub fn count_slowed(&self, delay: Duration) {
        self.slowed.fetch_add(1, Relaxed);
        self.slowed_micros.fetch_add(delay.as_micros() as u64, Relaxed);
    }

    pub fn count_refused(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    pub fn tally(&self) -> Tally {
        let delay = Duration::from_micros(self.slowed_micros.load(Relaxed));
        Tally { slowed: self.slowed.load(Relaxed), delay, refused: self.refused.load(Relaxed) }
    }
}

impl PartialEq for Limiter {
    fn eq(&self, other: &Self) -> bool {
        self.rate == other.rate
    }
}

impl Eq for Limiter {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_reads_back_from_its_text() {
        let table = [
            (" 20k/s", "20000/s"),
            ("1.5M/s", "1500000/s"),
            ("50 MiB/s", "50MiB/s"),
            ("50MB/s", "50MB/s"),
            ("1.5KiB/s", "1536B/s"),
        ];
        for (typed, stored) in table {
            let rate: Rate = typed.parse().unwrap();
            assert_eq!((rate.to_string().as_str(), stored.parse()), (stored, Ok(rate)));
        }
        for text in ["", "20000", "0/s", "-1/s", "0.5/s", "50Mb/s", "5/m", "1B/s", "1e30/s", "B/s"]
        {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_client_that_waits_as_told_gets_its_rate_and_saves_up_nothing() {
        let table = [
            (Rate::Messages(1000), 100, 10_000),
            (Rate::Bytes(1 << 20), 1024, 10_240),
            (Rate::Bytes(1 << 20), 2 << 20, 5),
        ];
        for (rate, bytes, in_ten_seconds) in table {
            let (limiter, first_use) = (Limiter::keep_or_new(None, rate), Instant::now());
            assert_eq!(limiter.delay(first_use), Duration::ZERO);
            let start = first_use + Duration::from_secs(3600);
            let (mut now, mut sent) = (start, 0_u64);
            while now < start + Duration::from_secs(10) - BURST {
                limiter.charge(1, bytes, now);
                (now, sent) = (now + limiter.delay(now), sent + 1);
            }
            assert!(sent.abs_diff(in_ten_seconds) <= 1, "{rate}: {sent}");
        }
    }
}
