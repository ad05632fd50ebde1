//! What a message is: its stored record, its properties, its ids and the names around it.

pub mod batch;
pub(crate) mod decimal;
pub mod ids;
mod labels;
pub mod names;
pub mod properties;
pub mod record;
pub(crate) mod search;

pub use ids::{GroupId, LogOffset, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
pub use labels::{Labels, tags_in};

/// Bits of a topic's `perm`.
pub mod perm {
    /// The topic may be the template for a topic that a send creates.
    pub const INHERIT: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const READ: u8 = 4;
}
