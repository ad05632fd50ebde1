//! Topics and groups, and the log records that change them.

mod change;
mod tables;

pub use self::change::{Change, Group, MAX_QUEUES, Topic};
pub use self::tables::Catalog;
pub use super::format::v1::{GroupNotes, GroupOffset, Roster};
