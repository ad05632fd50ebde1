//! What maintenance tells the log and the shards.

use std::sync::Arc;

use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::commit_log::Segment;

pub enum Report {
    /// The next segment, or why there is none for now.
    Segment(Result<Arc<Segment>, Arc<str>>),
    /// Whether the log may take messages from now on, or why not.
    Admission(Result<(), Arc<str>>),
    /// The segment at this base is in use, and has only messages that are due to expire.
    EndSegment(LogOffset),
    /// The new minimum offsets of queues whose oldest messages are about to expire.
    Minimums(Vec<(QueueKey, QueueOffset)>),
}
