//! A short wait by the wall clock, which stays short if that is set back.

use std::time::Duration;

use crate::message::Timestamp;

/// After the disk has refused or failed. No pause is longer.
pub const SETBACK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pause {
    pub until: Timestamp,
}

impl Pause {
    pub fn take(&mut self, length: Duration, now: Timestamp) {
        self.until = self.until.max(now.after(length));
    }

    pub fn is_over(&mut self, now: Timestamp) -> bool {
        self.until = self.until.min(now.after(SETBACK));
        self.until <= now
    }
}
