//! ConsumeQueues: for each queue, a flat array of entries that point into the log.
//! They are derived from the log, and can always be rebuilt from it.

mod files;
mod index;
mod pages;
mod queue;

use serde::{Deserialize, Serialize};

pub(super) use files::{DIRECTORY, Flaw, QueueFiles, topic_directory};
pub(super) use index::Index;
pub(super) use queue::QueueIndex;

use crate::message::{LogOffset, TagHash};
use crate::protocol::MAX_FRAME_BYTES;

/// With a size of 0 this marks a lost message. Neither zeros nor a flipped bit can pose as both.
const LOST: TagHash = TagHash(i32::from_be_bytes(*b"LOST"));

/// Where a message's record is, and enough of its tag to filter without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub log_offset: LogOffset,
    pub size: u32,
    pub tag: TagHash,
}

impl Entry {
    /// Holds the queue offset of a message that damage has destroyed. It has the log offset of
    /// the last intact message before it, so that it sorts and expires with that one.
    pub(super) fn lost(after: LogOffset) -> Self {
        Self { log_offset: after, size: 0, tag: LOST }
    }

    #[inline]
    pub fn is_lost(&self) -> bool {
        self.size == 0 && self.tag == LOST
    }

    /// Whether any record has such a size.
    #[inline]
    pub fn is_plausible(&self) -> bool {
        (1..=MAX_FRAME_BYTES).contains(&(self.size as usize))
    }
}
