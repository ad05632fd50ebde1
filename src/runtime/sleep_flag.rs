//! The protocol that lets a thread sleep without missing work, and lets others skip the system
//! call while it is awake. The inbox's tests compile this file against loom's atomics.

use super::atomic::{AtomicBool, Ordering, fence};

#[derive(Debug, Default)]
pub struct SleepFlag(AtomicBool);

impl SleepFlag {
    /// Called by the sleeper, which then looks for work once more before it sleeps.
    pub fn announce(&self) {
        self.0.store(true, Ordering::Relaxed);
        // Pairs with the fence in `claim_wake`: either the sleeper sees the work, or the
        // producer sees the flag.
        fence(Ordering::SeqCst);
    }

    /// Called by the sleeper when it is running again.
    pub fn retract(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Called by a producer after it has published work. True if it must wake the sleeper.
    pub fn claim_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) && self.0.swap(false, Ordering::Relaxed)
    }
}
