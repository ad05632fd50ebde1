//! A wait after the disk has refused or failed. Setting the wall clock back does not prolong it.

use std::time::Duration;

use crate::message::Timestamp;

const LENGTH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backoff {
    pub until: Timestamp,
}

impl Backoff {
    pub fn start(&mut self, now: Timestamp) {
        self.until = self.until.max(now.after(LENGTH));
    }

    pub fn is_over(&mut self, now: Timestamp) -> bool {
        self.until = self.until.min(now.after(LENGTH));
        self.until <= now
    }
}
