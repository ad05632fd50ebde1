//! The CommitLog: segments hold frames, and frames hold records in envelopes.
//!
//! A [`Batch`] is encoded on a connection's shard. The framer stamps and packs its records, and
//! the [`Writer`] sends the frames to the disk and says when they count.

mod batch;
mod cold;
mod effect;
pub(super) mod envelope;
pub(super) mod frame;
mod framer;
mod raw;
mod scan;
pub(super) mod segment;
mod writer;
mod zeroing;

use serde::{Deserialize, Serialize};

pub use batch::{Batch, Outcome, Placed, Refused, Timeline};
pub(super) use cold::{ColdLog, Window};
pub use effect::{Commit, Effect, Io, IoId, IoKind};
pub(super) use framer::Framer;
pub use framer::max_append_bytes;
pub(super) use raw::RawLog;
pub(super) use scan::Scanner;
pub use segment::Segment;
pub use writer::Writer;

use crate::message::LogOffset;
use crate::runtime::buffers::BLOCK;

/// Bytes that the log adds to each record.
pub const ENVELOPE_BYTES: usize = envelope::BYTES;

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Where the next frame starts.
    pub offset: LogOffset,
    /// The checksum of the frame before, if that is known.
    pub previous: Option<u32>,
    /// The term of the frame before.
    pub term: u32,
}

impl Position {
    /// The first frame of the segment at `base`.
    pub(super) fn start_of(base: LogOffset) -> Self {
        Self { offset: base + BLOCK as u64, previous: None, term: 0 }
    }
}

/// A secret of each log, mixed into its checksums so that no message body can pose as a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

fn block_floor(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0 - offset.0 % BLOCK as u64)
}

fn block_ceiling(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0.next_multiple_of(BLOCK as u64))
}
