//! The CommitLog: segments hold frames, and frames hold records in envelopes.
//!
//! A [`Batch`] is encoded on a connection's shard. The framer stamps and packs its records, and
//! the [`Writer`] sends the frames to the disk and says when they count.

mod batch;
mod cold;
mod copier;
mod effect;
pub(super) mod envelope;
pub(super) mod frame;
mod framer;
mod raw;
mod scan;
pub(super) mod segment;
mod span_cache;
mod writer;
mod zeroing;

use serde::{Deserialize, Serialize};

pub use batch::{Batch, Outcome, Placed, Refused, Shortfall, Timeline};
pub(super) use cold::{ColdLog, Window};
pub use copier::{Flaw, Shipment};
pub use effect::{Commit, Effect, Io, IoId, IoKind, SegmentRequest};
pub(super) use framer::Framer;
pub use framer::{Bar, max_append_bytes};
pub(super) use raw::RawLog;
pub(super) use scan::{Scanner, Tail};
pub use segment::Segment;
pub use writer::{Unindexed, Writer};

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
    /// The term and the run of the frame before, and what it calls committed.
    pub term: u32,
    pub run_id: u64,
    pub committed: LogOffset,
}

impl Position {
    /// The first frame of the segment at `base`.
    pub(super) fn start_of(base: LogOffset) -> Self {
        Self { offset: base + BLOCK as u64, ..Self::default() }
    }
}

/// A secret of each log, mixed into its checksums so that no message body can pose as a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

pub(super) fn block_floor(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0 - offset.0 % BLOCK as u64)
}

pub(super) fn block_ceiling(offset: LogOffset) -> LogOffset {
    LogOffset(offset.0.next_multiple_of(BLOCK as u64))
}
