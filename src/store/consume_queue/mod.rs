//! ConsumeQueues: for each queue, a flat array of entries that point into the log.
//! They are derived from the log, and can always be rebuilt from it.

mod files;
mod index;

use serde::{Deserialize, Serialize};

pub(super) use files::DIRECTORY;
pub use files::locate;
pub(super) use index::{Index, QueueIndex};

use crate::message::{LogOffset, TagHash};

/// Where a message's record is, and enough of its tag to filter without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub log_offset: LogOffset,
    pub size: u32,
    pub tag: TagHash,
}
