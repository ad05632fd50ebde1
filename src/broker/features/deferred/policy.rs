//! Which sends are deferred, and until when.

use std::str::FromStr;
use std::time::Duration;

use super::cancellations::{CANCELLED_KEY, cancellation_due};
use super::checks::CheckPolicy;
use crate::broker::api::Error;
use crate::display::times;
use crate::message::decimal::decimal;
use crate::message::{Timestamp, properties};

const MAX_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);

/// The delays that the property `DELAY` chooses among, counted from 1.
#[derive(Clone, Debug)]
pub struct DelayLevels(Vec<Duration>);

impl DelayLevels {
    pub const USUAL: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";

    /// A level beyond the last counts as the last.
    pub fn clamp(&self, level: i64) -> usize {
        level.clamp(1, self.0.len() as i64) as usize
    }

    pub fn due(&self, level: i64, now: Timestamp) -> Timestamp {
        no_sooner_than(self.0[self.clamp(level) - 1], now)
    }
}

impl std::fmt::Display for DelayLevels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().copied().map(times::in_one_unit)).join(" "))
    }
}

impl FromStr for DelayLevels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words =
            text.split(|it: char| it == ',' || it.is_whitespace()).filter(|it| !it.is_empty());
        let level = |word| match times::duration(word) {
            Ok(delay) if delay <= MAX_DELAY => Ok(delay),
            Ok(_) => Err(format!("the level {word} is longer than a year")),
            Err(_) => Err(format!("the level {word:?} is not a time such as 500ms, 5s or 2h")),
        };
        let levels = words.map(level).collect::<Result<Vec<_>, _>>()?;
        if levels.is_empty() {
            Err("there must be at least one level".into())
        } else {
            Ok(Self(levels))
        }
    }
}

/// What a send's properties ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    AtOnce,
    Level { due: Timestamp },
    Timer { due: Timestamp },
    Half { first_check: Timestamp },
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub levels: DelayLevels,
    pub checks: CheckPolicy,
}

impl Policy {
    pub fn delivery(
        &self,
        text: &[u8],
        reconsume_times: i32,
        now: Timestamp,
    ) -> Result<Delivery, Error> {
        let get = |name| properties::get(text, name).filter(|value| !value.is_empty());
        let bad =
            |name| Error::IllegalMessage(format!("the property {name} is not a whole number"));
        let number = |name| get(name).map(|it| decimal(it).ok_or_else(|| bad(name))).transpose();
        let timer = |delivery| match delivery {
            _ if get(CANCELLED_KEY).is_none() => Ok(delivery),
            Delivery::Timer { due } => Ok(Delivery::Timer { due: cancellation_due(due) }),
            _ => Err(Error::illegal(format_args!("{CANCELLED_KEY} is for a time that has passed"))),
        };
        let delayed = if let Some(level @ 1..) = number("DELAY")? {
            Delivery::Level { due: self.levels.due(level, now) }
        } else if get("TIMER_OUT_MS").is_some() {
            // The message has had its delay, and is being sent on.
            Delivery::AtOnce
        } else if let Some(seconds) = number("TIMER_DELAY_SEC")? {
            timer(timer_in(seconds.saturating_mul(1000), now)?)?
        } else if let Some(milliseconds) = number("TIMER_DELAY_MS")? {
            timer(timer_in(milliseconds, now)?)?
        } else if let Some(time) = number("TIMER_DELIVER_MS")? {
            timer(timer_at(Timestamp(time.max(0) as u64), now)?)?
        } else {
            Delivery::AtOnce
        };

        let is_retry = reconsume_times > 0 && matches!(delayed, Delivery::Level { .. });
        if is_retry || !get("TRAN_MSG").is_some_and(|value| value.eq_ignore_ascii_case(b"true")) {
            return Ok(delayed);
        }
        if delayed != Delivery::AtOnce {
            return Err(Error::illegal("a transactional message cannot also be delayed"));
        }
        get("PGROUP")
            .ok_or_else(|| Error::illegal("a transactional message needs the property PGROUP"))?;
        let timeout = match number("CHECK_IMMUNITY_TIME_IN_SECONDS")? {
            Some(seconds @ 0..) => Duration::from_secs(seconds as u64).min(MAX_DELAY),
            _ => self.checks.timeout,
        };
        Ok(Delivery::Half { first_check: no_sooner_than(timeout, now) })
    }
}

/// `now` is rounded down, so a millisecond more keeps a delay from being short.
fn no_sooner_than(delay: Duration, now: Timestamp) -> Timestamp {
    now.after(delay) + 1
}

fn timer_in(milliseconds: i64, now: Timestamp) -> Result<Delivery, Error> {
    match u64::try_from(milliseconds) {
        Ok(delay @ 1..) => timer_at(no_sooner_than(Duration::from_millis(delay), now), now),
        _ => Ok(Delivery::AtOnce),
    }
}

fn timer_at(due: Timestamp, now: Timestamp) -> Result<Delivery, Error> {
    if due > no_sooner_than(MAX_DELAY, now) {
        return Err(Error::illegal("a timer can be set for at most 366 days ahead"));
    }
    Ok(if due <= now { Delivery::AtOnce } else { Delivery::Timer { due } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_decide_in_apaches_order() {
        let second = Duration::from_secs(1);
        let checks = CheckPolicy { timeout: 6 * second, interval: second, limit: 1 };
        let policy = Policy { levels: "1s, 5s".parse().unwrap(), checks };
        let level = |due| Some(Delivery::Level { due: Timestamp(due) });
        let timer = |due| Some(Delivery::Timer { due: Timestamp(due) });
        let half = |at| Some(Delivery::Half { first_check: Timestamp(at) });
        let table = [
            ("DELAY=0", 0, Some(Delivery::AtOnce)),
            ("DELAY=1 TIMER_DELAY_MS=7", 0, level(2001)),
            ("DELAY=99", 0, level(6001)),
            ("DELAY=soon", 0, None),
            ("TIMER_DELAY_MS=7 TIMER_DELAY_SEC=2", 0, timer(3001)),
            ("TIMER_DELIVER_MS=5000 TIMER_DELAY_MS=7", 0, timer(1008)),
            ("TIMER_DELIVER_MS=5000", 0, timer(5000)),
            ("TIMER_DELIVER_MS=1000", 0, Some(Delivery::AtOnce)),
            ("TIMER_DELAY_SEC=-4", 0, Some(Delivery::AtOnce)),
            ("TIMER_DELAY_SEC=31622400", 0, timer(31_622_401_001)),
            ("TIMER_DELAY_SEC=31622401", 0, None),
            ("TIMER_DELAY_SEC=9223372036854775807", 0, None),
            ("TIMER_DELAY_SEC=2 TIMER_OUT_MS=1", 0, Some(Delivery::AtOnce)),
            ("TIMER_DELIVER_MS=5000 TIMER_DEL_UNIQKEY=U", 0, timer(4000)),
            ("TIMER_DELIVER_MS=5001 TIMER_DEL_UNIQKEY=U", 0, timer(5000)),
            ("TIMER_DELIVER_MS=1000 TIMER_DEL_UNIQKEY=U", 0, None),
            ("DELAY=1 TIMER_DEL_UNIQKEY=U", 0, level(2001)),
            ("TRAN_MSG=true PGROUP=P", 0, half(7001)),
            ("TRAN_MSG=true PGROUP=P CHECK_IMMUNITY_TIME_IN_SECONDS=1", 0, half(2001)),
            ("TRAN_MSG=true", 0, None),
            ("TRAN_MSG=true PGROUP=P DELAY=1", 0, None),
            ("TRAN_MSG=true PGROUP=P DELAY=1", 1, level(2001)),
        ];
        for (pairs, reconsume_times, expected) in table {
            let text = pairs.replace('=', "\u{1}").replace(' ', "\u{2}");
            let delivery = policy.delivery(text.as_bytes(), reconsume_times, Timestamp(1000));
            assert_eq!(delivery.ok(), expected, "{pairs}");
        }
    }
}
