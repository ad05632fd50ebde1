//! What the operator and the memory budget decide about a store.

use std::fmt::Display;
use std::time::Duration;

use super::catalog::{Catalog, Retention};
use crate::message::TopicId;

/// The size of a run of the key index under the default memory budget.
pub(super) const USUAL_RUN_BYTES: usize = 8 << 20;

/// When a write may be acknowledged and shown to consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushMode {
    /// Once it is durable: it survives power loss.
    Sync,
    /// Once the disk has it, to be synced within 500 ms: it survives a killed process.
    Async,
}

impl Display for FlushMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Sync => "sync",
            Self::Async => "async",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub flush: FlushMode,
    /// The size of new segments, a multiple of the block size.
    pub segment_bytes: u64,
    /// How long a segment is kept after its newest message.
    pub retention: Option<Duration>,
    /// The log's files take at most this much, and two segments.
    pub retention_bytes: Option<u64>,
    pub has_archive: bool,
    /// How much log one round of expiry takes, if that is more than a segment.
    pub expiry_bytes: u64,
    /// How much of an expired segment goes back to the file system at a time.
    pub release_bytes: u64,
    /// The least that is set aside for checkpoints on a full disk.
    pub reserve_bytes: u64,
    /// How much log lies between checkpoints, and so how much a restart replays.
    pub checkpoint_bytes: u64,
    /// A queue with fewer unwritten index entries than this keeps them inline, in the checkpoint.
    pub inline_entries: usize,
    /// The most entries that all queues together keep inline, and so in memory.
    pub all_inline_entries: usize,
    /// The memory for the parts of a backlog that several queues will read.
    pub backlog_cache_bytes: usize,
    /// Deferred messages that take this much memory bring a checkpoint, which moves them to a file.
    pub deferred_bytes: usize,
    /// The key index writes a file whenever it has this much in memory.
    pub key_run_bytes: usize,
    /// The memory for what is read from the archive, and as much again for an upload.
    pub archive_cache_bytes: usize,
    /// The most objects that the archive may have. Memory and each checkpoint list them all.
    pub max_objects: usize,
}

impl Config {
    pub fn new(flush: FlushMode, segment_bytes: u64) -> Self {
        Self {
            flush,
            segment_bytes,
            retention: None,
            retention_bytes: None,
            has_archive: false,
            expiry_bytes: 2 << 30,
            release_bytes: 16 << 20,
            reserve_bytes: (segment_bytes / 16).clamp(256 << 10, 64 << 20),
            checkpoint_bytes: 512 << 20,
            inline_entries: 256,
            all_inline_entries: 2_000_000,
            backlog_cache_bytes: 48 << 20,
            deferred_bytes: 32 << 20,
            key_run_bytes: USUAL_RUN_BYTES,
            archive_cache_bytes: 32 << 20,
            max_objects: 128 << 10,
        }
    }

    /// Fits what the store keeps in memory to a budget for the whole broker.
    pub fn within(self, memory_bytes: u64) -> Self {
        Self {
            checkpoint_bytes: self.checkpoint_bytes.min(memory_bytes),
            all_inline_entries: self.all_inline_entries.min((memory_bytes / 256) as usize),
            backlog_cache_bytes: (memory_bytes / 32 * 3) as usize,
            deferred_bytes: (memory_bytes / 16).min(128 << 20) as usize,
            key_run_bytes: (memory_bytes / 64).min(32 << 20) as usize,
            archive_cache_bytes: (memory_bytes / 16) as usize,
            max_objects: (memory_bytes / 4096) as usize,
            ..self
        }
    }

    /// The retention of a topic that is kept for less time than the log.
    pub(super) fn short_retention(&self, catalog: &Catalog, topic: TopicId) -> Option<Duration> {
        catalog.retentions.get(&topic).filter(|it| !self.is_outlasted_by(**it))?.time()
    }

    /// Whether a topic with this retention needs the archive, however little is sent.
    pub fn is_outlasted_by(&self, retention: Retention) -> bool {
        retention > self.retention.into()
            || (retention == Retention::Forever && self.retention_bytes.is_some())
    }

    /// Whether no message of such a topic may leave the log early, unless it has been copied.
    pub(super) fn protects(&self, retention: Retention) -> bool {
        self.is_outlasted_by(retention) || (self.has_archive && self.retention_bytes.is_some())
    }
}
