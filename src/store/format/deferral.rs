//! What a deferred message is, and what names it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::message::record::{Draft, Record, Stamps};
use crate::message::{LogOffset, Timestamp, TopicId};

/// What a message takes in memory beside its record.
const OVERHEAD_BYTES: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Timer,
    Half,
}

/// Names a deferred message. Ids of one kind sort in the order in which they fall due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeferredId {
    pub kind: Kind,
    /// When a timer is delivered, or a half message first checked.
    pub due: Timestamp,
    /// The log offset of its [`Deferral`].
    pub log_offset: LogOffset,
}

impl DeferredId {
    /// No id of this kind sorts before the result.
    pub fn first(kind: Kind) -> Self {
        Self { kind, due: Timestamp(0), log_offset: LogOffset(0) }
    }

    /// Every id of this kind sorts before the result.
    pub fn end(kind: Kind) -> Self {
        Self { kind, due: Timestamp(u64::MAX), log_offset: LogOffset(u64::MAX) }
    }
}

/// A message record with no offsets yet, which names the queue that it is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedMessage {
    pub topic: TopicId,
    pub record: Bytes,
}

impl EncodedMessage {
    /// The record says when it was deferred, for look-ups while it waits.
    pub fn of(topic: TopicId, draft: &Draft, now: Timestamp) -> Self {
        let mut record = Vec::with_capacity(draft.encoded_len());
        draft.encode(&mut record);
        Stamps { stored_at: now, ..Stamps::default() }.write(&mut record);
        Self { topic, record: record.into() }
    }

    pub fn record(&self) -> Option<Record<'_>> {
        Record::parse(&self.record)
    }

    /// The memory that the message takes.
    pub fn weight(&self) -> usize {
        self.record.len() + OVERHEAD_BYTES
    }
}

/// The log record that defers a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deferral {
    pub kind: Kind,
    pub due: Timestamp,
    pub encoded: EncodedMessage,
}

impl Deferral {
    pub fn deferred_id(&self, log_offset: LogOffset) -> DeferredId {
        DeferredId { kind: self.kind, due: self.due, log_offset }
    }
}
