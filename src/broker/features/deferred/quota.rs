//! The work that one of the scheduler's jobs may do before the next job has its turn.

use crate::store::deferred::EncodedMessage;

const TURN_MESSAGES: usize = 4096;
pub const TURN_BYTES: usize = 512 << 10;
/// A turn passes over this many timers at most, without reading them.
pub const TURN_SKIPS: usize = 1 << 16;

/// Counts the messages that a job has looked at. The first is allowed whatever its size, so every
/// job makes progress in every step.
#[derive(Default)]
pub struct Quota {
    messages: usize,
    bytes: usize,
}

impl Quota {
    pub fn is_left(&self) -> bool {
        self.messages < TURN_MESSAGES && self.bytes < TURN_BYTES
    }

    /// Counts one message. `read` is None if the job has passed over it.
    pub fn spend(&mut self, read: Option<&EncodedMessage>) {
        self.messages += 1;
        self.bytes += read.map_or(0, |encoded| encoded.record.len());
    }
}
