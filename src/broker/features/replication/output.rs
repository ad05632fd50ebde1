//! What the replicator hands to the log's thread.

use crate::message::LogOffset;
use crate::store::commit_log::{Batch, Commit};
use crate::store::replica::{Confirmation, Cursor, Fetched};

/// `C` is the reply address of a slave's request.
pub enum Output<C> {
    /// A frame that may now be read. Its blocks may have been left to the disk.
    Commit(Commit),
    /// The writer's answer to a batch, once its appends are committed or have a shortfall.
    Answer(usize, Batch),
    Reply(C, SlaveReply),
    /// The log's [`LogView`](super::LogView) has changed, and the controllers should hear at once.
    News,
}

/// The answer to a slave's fetch or confirmation.
#[derive(Debug)]
pub enum SlaveReply {
    Fetched(Fetched),
    /// A reader must serve the fetch from the disk. The log is written up to this offset, and a
    /// next segment that is yet to be made will have this size, if not the usual one.
    Cold(Cursor, LogOffset, Option<u64>),
    Confirmed(Confirmation),
    Refused(String),
}
