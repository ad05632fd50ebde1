//! Topics, groups, accounts and the archive's objects, and the log records that change them.

mod archived;
mod change;
mod retention;
mod tables;

pub use self::archived::{Archived, ArchivedTopic, PER_RECORD};
pub use self::change::{Change, Group, MAX_QUEUES, Topic};
pub use self::retention::Retention;
pub use self::tables::Catalog;
pub use super::format::v1::{GroupNotes, GroupOffset, Roster};
