//! The time by which messages return. It starts as the wall clock, and then never jumps.

use std::time::{Duration, Instant};

use crate::broker::Now;
use crate::message::Timestamp;

/// Times are rounded down to milliseconds, and read at the start of a turn. So a message is hidden
/// for this much longer than was asked, and is never early.
const MARGIN: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct SteadyClock {
    pub origin: Now,
}

impl SteadyClock {
    pub fn at(&self, now: Instant) -> Timestamp {
        self.origin.wall.after(now.saturating_duration_since(self.origin.instant))
    }

    pub fn instant_of(&self, time: Timestamp) -> Instant {
        self.origin.instant + Duration::from_millis(time - self.origin.wall)
    }

    /// When a message that is hidden `now` becomes visible. With no time at all, it is so at once.
    pub fn visible_at(&self, now: Instant, invisible: Duration) -> Timestamp {
        self.at(now).after(if invisible.is_zero() { invisible } else { invisible + MARGIN })
    }

    /// `time` as the wall clock has it `now`, for the log.
    pub fn to_wall(self, time: Timestamp, now: Now) -> Timestamp {
        Timestamp(time + now.wall.0 - self.at(now.instant))
    }
}
