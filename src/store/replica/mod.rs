//! What a store needs in order to be one of several with the same log.

mod copies;
mod cut;
mod files;
mod report;
mod shipping;
mod snapshot;
mod state;

pub use self::cut::cut;
pub use self::files::{OFFSETS_FILE, load, replace, save};
pub use self::report::{Failover, Replication, Report, Role, SlaveState, Upstream};
pub use self::shipping::{Confirmation, Cursor, Fetched, MAX_FETCH_BYTES};
pub use self::snapshot::{Installer, Manifest, Snapshot, has_log};
pub use self::state::{BootId, Control, ControllerGroupId, Cut, NodeId, ReplicaState};
pub use super::format::v1::History;
pub use super::history::Outline;
