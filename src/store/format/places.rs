//! Places in the log, as checkpoints and index files have them.

use serde::{Deserialize, Serialize};

use crate::message::{LogOffset, TagHash};
use crate::runtime::buffers::BLOCK;

/// No log gets this far, and sums of smaller offsets cannot overflow.
pub const MAX_OFFSET: u64 = 1 << 59;
/// An envelope has three bytes for the length of its record.
const MAX_RECORD_BYTES: u32 = 1 << 24;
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
    /// Holds the queue offset of a message that damage has destroyed. The entry has the log
    /// offset of the last intact message before it, so that the two sort and expire together.
    pub(in crate::store) fn lost(after: LogOffset) -> Self {
        Self { log_offset: after, size: 0, tag: LOST }
    }

    #[inline]
    pub fn is_lost(&self) -> bool {
        self.size == 0 && self.tag == LOST
    }

    /// Whether any record has such a size.
    #[inline]
    pub fn is_plausible(&self) -> bool {
        (1..=MAX_RECORD_BYTES).contains(&self.size)
    }
}

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Where the next frame starts.
    pub offset: LogOffset,
    /// The checksum of the frame before, if that is known.
    pub previous: Option<u32>,
    /// The term and the run of the frame before, and what it calls committed.
    pub term: u32,
    pub run_id: u64,
    pub committed: LogOffset,
}

impl Position {
    /// The first frame of the segment at `base`.
    pub(in crate::store) fn start_of(base: LogOffset) -> Self {
        Self { offset: base + BLOCK as u64, ..Self::default() }
    }
}
