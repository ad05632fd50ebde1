//! What the writer asks of whoever drives it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::batch::Batch;
use super::segment::Segment;
use crate::message::LogOffset;
use crate::store::applied::Applied;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoId {
    /// The write of the frame at this offset.
    Frame(LogOffset),
    /// The sync that makes the log durable up to this offset.
    Sync(LogOffset),
    /// The write of the zeros at this offset.
    Zeros(LogOffset),
    /// The write that raises the format version in a segment's header.
    Header,
}

pub enum IoKind {
    /// With `durable`, the write completes only once it would survive power loss.
    Write {
        position: u64,
        data: Bytes,
        durable: bool,
    },
    Sync,
}

/// An operation to perform, and then to report to [`complete`](super::Writer::complete).
pub struct Io {
    pub id: IoId,
    pub segment: Arc<Segment>,
    pub kind: IoKind,
}

/// A frame, or on a slave several, that is now as safe as the flush mode asks.
pub struct Commit {
    /// The log offset of `blocks`.
    pub offset: LogOffset,
    pub blocks: Bytes,
    /// Where the frame's header and records are in `blocks`.
    pub frame: Range<usize>,
    pub contents: Arc<Applied>,
}

impl Commit {
    pub fn start(&self) -> LogOffset {
        self.offset + self.frame.start as u64
    }
}

/// Asks for the segment that starts at `base`.
pub struct SegmentRequest {
    pub base: LogOffset,
    /// On a slave, the size that the master's segment has.
    pub bytes: Option<u64>,
}

pub enum Effect {
    Io(Io),
    Commit(Commit),
    /// A batch whose appends are all committed or refused, and the origin it was given with.
    /// The answer follows the commits of the batch's frames.
    Answer(usize, Batch),
    /// Durable frames for the indexer, in order.
    Index(Vec<Arc<Applied>>),
    /// A request for maintenance.
    Prepare(SegmentRequest),
}
