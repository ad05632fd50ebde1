//! What a message is: its stored record, its properties, its ids and the names around it.

pub mod ids;
mod labels;
pub mod names;
pub mod properties;
pub mod record;
pub(crate) mod search;

pub use ids::{GroupId, LogOffset, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
pub use labels::Labels;
