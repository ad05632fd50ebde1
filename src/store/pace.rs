//! Spreads maintenance's large writes over time.
//!
//! Index files and checkpoints are written megabytes at once. All of that in the disk's queue
//! would hold up the log's next write for milliseconds, and copying it would hold up whatever
//! shares its CPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// With the pause, this allows for the indexes of about six million small messages a second.
pub(super) const PIECE_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_micros(200);

/// The pace starts out hurried, which suits recovery and the store's tools.
#[derive(Debug, Default)]
pub struct Pace {
    is_leisurely: AtomicBool,
}

impl Pace {
    /// Hurry whenever the log may come to wait for maintenance.
    pub fn set_hurried(&self, is_hurried: bool) {
        self.is_leisurely.store(!is_hurried, Ordering::Relaxed);
    }

    pub(super) fn pause_after_piece(&self) {
        if self.is_leisurely.load(Ordering::Relaxed) {
            std::thread::sleep(PAUSE);
        }
    }
}
