//! Finds messages by their unique key, or by a word of their `KEYS`.
//!
//! A send can afford neither a random access to the disk nor a share of a sort. So a key is hashed
//! where its message is parsed, and the indexer appends the hash to one of a run's buckets in
//! memory. A full run becomes a file that never changes, and a search reads one bucket of each.
//!
//! Store times rise within a run. Where they go back, a run without entries marks the place.

mod file;
mod index;
mod run;
mod search;
#[cfg(test)]
mod tests;

pub(super) use self::index::{KeyIndex, StepBack};
pub use self::search::{Among, Located, Query};
pub use super::applied::KeyHash;
