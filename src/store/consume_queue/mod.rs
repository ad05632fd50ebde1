//! ConsumeQueues: for each queue, a flat array of entries that point into the log.
//! They are derived from the log, and can always be rebuilt from it.

mod files;
mod index;
mod pages;
mod queue;
mod writing;

pub(super) use files::{DIRECTORY, Flaw, QueueFiles, topic_directory};
pub(super) use index::{Gaps, Index};
pub(super) use queue::QueueIndex;

pub use super::format::Entry;
