//! The archive's records in the log, and the parts of its objects.

use serde::{Deserialize, Serialize};

use crate::message::{LogOffset, QueueOffset, Timestamp, TopicId};

/// The value of a record of the kind [`ARCHIVE`](super::ARCHIVE).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArchiveChange {
    /// These objects may exist, and do not count. An upload begins with this.
    Loose(Vec<ObjectName>),
    /// These objects count from now on.
    Put(Vec<Object>),
    /// Where a topic's queues start in the archive, from the queue `first_queue` on.
    Floors { topic: TopicId, first_queue: u32, offsets: Vec<QueueOffset> },
    /// The topic's objects up to this log offset become loose, and nothing before it is copied.
    Expire { topic: TopicId, until: LogOffset },
    /// These loose objects are gone.
    Deleted(Vec<ObjectName>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    pub topic: TopicId,
    pub from: LogOffset,
    /// Random, so that no upload replaces an object of another master or another run.
    pub nonce: u64,
}

/// All messages of one topic in the log from `name.from` up to `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub name: ObjectName,
    pub until: LogOffset,
    /// The lowest and the highest store time.
    pub oldest: Timestamp,
    pub newest: Timestamp,
    pub copied_at: Timestamp,
    pub messages: u64,
    /// The directory has a [`Slot`] for each queue below this number.
    pub queues: u32,
    pub directory_at: u64,
    /// The object's last piece.
    pub footer: Piece,
}

/// Bytes in an object. The last four are a checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    #[serde(with = "postcard::fixint::be")]
    pub position: u64,
    #[serde(with = "postcard::fixint::be")]
    pub length: u32,
}

/// One queue's share of an object. All slots have one size, so arithmetic finds each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// Its queue offsets. If it has no message here, both say where the queue stood.
    #[serde(with = "postcard::fixint::be")]
    pub first: u64,
    #[serde(with = "postcard::fixint::be")]
    pub end: u64,
    /// The store times of its first and its last message.
    #[serde(with = "postcard::fixint::be")]
    pub first_at: u64,
    #[serde(with = "postcard::fixint::be")]
    pub last_at: u64,
    /// A list of [`BlockEntry`], or a length of 0.
    pub table: Piece,
}

/// Records of one queue with consecutive offsets, compressed with LZ4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockPlace {
    pub piece: Piece,
    pub record_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockEntry {
    pub place: BlockPlace,
    pub first: QueueOffset,
    pub end: QueueOffset,
    pub last_at: Timestamp,
}

/// Finds the blocks that may have a key or a log offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footer {
    pub blocks: Vec<BlockPlace>,
    pub pages: Vec<KeyPage>,
}

/// Pairs of a hash and a block's number, four bytes each, sorted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPage {
    pub piece: Piece,
    pub lowest: u32,
    pub highest: u32,
}
