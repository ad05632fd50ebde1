//! Everything on disk: the CommitLog, the indexes derived from it, and checkpoints.
//!
//! [`open`] recovers a directory and returns a part for each kind of thread: the
//! [`Writer`](commit_log::Writer), which never blocks; the [`Indexer`], which works in memory;
//! [`Maintenance`], which does the slow file work; and the [`Reader`], which fetches what has
//! left memory.

mod ages;
mod applied;
pub mod archive;
mod archiver;
pub mod catalog;
mod checkpoint;
mod clock;
pub mod commit_log;
mod config;
pub mod consume_queue;
pub mod deferred;
pub mod disk;
mod error;
mod files;
mod folders;
pub(crate) mod foreign;
pub mod format;
mod healing;
mod history;
mod indexer;
pub mod key_index;
mod maintenance;
mod offsets;
mod pace;
pub mod pop;
mod reader;
mod rebuild;
mod recovery;
pub mod replica;
mod reserve;
pub mod shortage;
mod state;
mod time_search;
pub(crate) mod tools;

pub use applied::{Applied, Descriptor};
pub use archiver::{Archiver, Journal};
pub use clock::{CLOCK_TOLERANCE, is_far_ahead};
pub use config::{Config, FlushMode};
pub use error::ReadError;
pub use indexer::{Indexer, Urgency};
pub use key_index::Located;
pub use maintenance::{Maintenance, Report};
pub use offsets::OffsetTable;
pub use pace::Pace;
pub use reader::Reader;
pub use recovery::{Opened, open, open_or_found};
