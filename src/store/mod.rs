//! Everything on disk: the CommitLog, the indexes derived from it, and checkpoints.
//!
//! [`open`] recovers a directory and returns a part for each kind of thread: the
//! [`Writer`](commit_log::Writer), which never blocks; the [`Indexer`], which works in memory;
//! [`Maintenance`], which does the slow file work; and the [`Reader`], which fetches what has
//! left memory.

mod ages;
mod applied;
pub mod catalog;
mod checkpoint;
mod clock;
pub mod commit_log;
pub mod consume_queue;
pub mod deferred;
pub mod disk;
mod folders;
pub(crate) mod foreign;
mod healing;
mod indexer;
pub mod key_index;
mod maintenance;
mod offsets;
mod pace;
mod reader;
mod rebuild;
mod recovery;
pub mod replica;
mod reserve;
pub mod shortage;
mod state;
mod time_search;
pub(crate) mod tools;
mod two_way_map;

use std::fmt::Display;
use std::io;
use std::time::Duration;

pub use applied::{Applied, Descriptor};
pub use clock::{CLOCK_TOLERANCE, is_far_ahead};
pub use indexer::{Indexer, Urgency};
pub use maintenance::{Maintenance, Report};
pub use offsets::OffsetTable;
pub use pace::Pace;
pub use reader::{Located, ReadError, Reader};
pub use recovery::{Opened, open};
pub use two_way_map::TwoWayMap;

/// The version of the files that this build writes. It is in each segment and each checkpoint.
pub const FORMAT_VERSION: u32 = 1;

/// When a write may be acknowledged and shown to consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FlushMode {
    /// Once it is durable: it survives power loss
    Sync,
    /// Once the disk has it, to be synced within 500 ms: it survives a killed process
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
    /// How much log one round of expiry takes, if that is more than a segment.
    pub expiry_bytes: u64,
    /// How much of an expired segment goes back to the file system at a time.
    pub release_bytes: u64,
    /// The least that is set aside for checkpoints on a full disk.
    pub reserve_bytes: u64,
    /// How much log lies between checkpoints, and so how much a restart replays.
    pub checkpoint_bytes: u64,
    /// A queue with fewer unwritten index entries than this keeps them in the checkpoint.
    pub inline_entries: usize,
    /// The most that all queues together keep there, and so in memory.
    pub all_inline_entries: usize,
    /// The memory for the parts of a backlog that several queues will read.
    pub backlog_cache_bytes: usize,
    /// Deferred messages that take this much memory bring a checkpoint, which moves them to a file.
    pub deferred_bytes: usize,
    /// The key index writes a file whenever it has this much in memory.
    pub key_run_bytes: usize,
}

impl Config {
    pub fn new(flush: FlushMode, segment_bytes: u64) -> Self {
        Self {
            flush,
            segment_bytes,
            retention: None,
            retention_bytes: None,
            expiry_bytes: 2 << 30,
            release_bytes: 16 << 20,
            reserve_bytes: (segment_bytes / 16).clamp(256 << 10, 64 << 20),
            checkpoint_bytes: 512 << 20,
            inline_entries: 256,
            all_inline_entries: 2_000_000,
            backlog_cache_bytes: 48 << 20,
            deferred_bytes: 32 << 20,
            key_run_bytes: key_index::USUAL_RUN_BYTES,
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
            ..self
        }
    }
}

/// Segments, index files and checkpoints are named by a number in 20 digits.
fn numbered(directory: &str, number: u64) -> String {
    format!("{directory}/{number:020}")
}

/// The numbers of the files in `directory` that are so named, in order.
fn list_numbered(disk: &dyn disk::Disk, directory: &str) -> io::Result<Vec<u64>> {
    let names = disk.list(directory)?;
    let mut numbers: Vec<u64> =
        names.iter().filter(|name| name.len() == 20).filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    // Sums of smaller numbers cannot overflow.
    if let Some(&last) = numbers.last().filter(|&&last| i64::try_from(last).is_err()) {
        return Err(damaged(&numbered(directory, last), "has a number that no store reaches"));
    }
    Ok(numbers)
}

fn damaged(path: &str, problem: impl Display) -> io::Error {
    let cure = "`ringmq store repair` keeps all that is intact, and says what is lost";
    io::Error::new(io::ErrorKind::InvalidData, format!("{path} {problem}; {cure}"))
}

fn check_version(path: &str, version: u32) -> io::Result<()> {
    if version == FORMAT_VERSION {
        return Ok(());
    }
    let message = format!(
        "{path} has format version {version}, and this build reads version {FORMAT_VERSION}; \
         run the release that wrote it, or a later one"
    );
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
