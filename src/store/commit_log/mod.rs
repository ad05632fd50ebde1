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
mod zeroing_policy;

pub use batch::{Batch, Outcome, Placed, Refused, Shortfall, Timeline};
pub(super) use cold::ColdLog;
pub use copier::{Flaw, Shipment};
pub use effect::{Commit, Effect, Io, IoId, IoKind, SegmentRequest};
pub(super) use framer::Framer;
pub use framer::{Bar, max_append_bytes};
pub(super) use raw::RawLog;
pub(super) use scan::{Scanner, Tail};
pub use segment::Segment;
pub(super) use span_cache::Window;
pub use writer::Writer;

pub use super::applied::Unindexed;
pub use super::format::Position;
/// Bytes that the log adds to each record.
pub use envelope::BYTES as ENVELOPE_BYTES;
pub(super) use envelope::Salt;
