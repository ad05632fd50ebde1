//! What the store makes of a wall clock that may be wrong, and may be set at any time.

use std::time::{Duration, Instant};

use crate::message::Timestamp;

/// A clock that is set by more than this has jumped. After a smaller step back, store times stand
/// still until the clock has caught up.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// Whether `time` is too far ahead of `other` for one steady clock to have shown both just now.
#[inline]
pub fn is_far_ahead(time: Timestamp, other: Timestamp) -> bool {
    time - other > CLOCK_TOLERANCE.as_millis() as u64
}

/// The wall clock shows `to`, at a moment when it was due to show `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Jump {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl std::fmt::Display for Jump {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let direction = if self.to > self.from { "forward" } else { "back" };
        write!(f, "{direction} by {}", distance(self.from, self.to))
    }
}

/// In whole seconds, for a log line.
pub(super) fn distance(one: Timestamp, other: Timestamp) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(one.0.abs_diff(other.0) / 1000))
}

/// Both clocks, as they were read at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub instant: Instant,
    pub wall: Timestamp,
}

impl Reading {
    /// Finds a jump of the wall clock, by comparing it with the monotonic clock.
    pub fn jump_since(self, earlier: Self) -> Option<Jump> {
        let (from, to) = (earlier.wall.after(self.instant - earlier.instant), self.wall);
        (is_far_ahead(to, from) || is_far_ahead(from, to)).then_some(Jump { from, to })
    }
}
