//! Masters and slaves, as logic without I/O.
//!
//! A slave greets its master and gets a [`Verdict`]. It then fetches frames and confirms what it
//! has written. The [`Replicator`] stands between the writer and the rest of the broker on both.

pub mod compatibility;
mod feed;
mod gate;
mod handshake;
pub mod identity;
pub mod promotion;
mod replicator;
mod report;
pub mod roster;

use serde::{Deserialize, Serialize};

pub use self::feed::SlaveReply;
pub use self::handshake::{Hello, Verdict, Welcome};
pub use self::replicator::{Output, Progress, Replicator, Settings};
pub use self::report::{Report, Role, SlaveState, Upstream};

/// Whether a master waits for a slave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Mode {
    /// Slaves follow as fast as they can
    Async,
    /// A message is acknowledged and shown only once a slave has it too
    Sync,
}
