//! The replication mode, and what a node says of itself.

use serde::{Deserialize, Serialize};

pub use crate::store::replica::{Replication, Report, Role, SlaveState, Upstream};

/// Whether a master waits for a slave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Mode {
    /// Slaves follow as fast as they can
    Async,
    /// A message is acknowledged and shown only once a slave has it too
    Sync,
}
