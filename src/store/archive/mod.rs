//! The archive's objects: how they are written, and how readers find messages in them.
//!
//! An object has one topic's records from a stretch of the log, sorted by queue. Which objects
//! count is in the [catalog](super::catalog::Archived), and the archiver decides what to copy.

mod cache;
mod lookup;
mod objects;
mod pieces;
mod queues;
mod streams;
mod verify;
mod writer;

pub use self::objects::Objects;
pub use self::pieces::{checksum, folder, path};
pub use self::queues::ArchivedQueue;
pub use self::writer::ObjectWriter;
