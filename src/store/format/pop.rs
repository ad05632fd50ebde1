//! The layouts of the record kind `pop` and of the group's field `pop-settings`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp};

/// What has changed in one group's POP of one queue. A record has a list of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PopChange {
    pub queue: QueueKey,
    pub group: GroupId,
    /// When the group began to POP the queue, or began again after a reset. An earlier handle is
    /// stale. A change with another time than the state that it meets replaces that state.
    pub since: Timestamp,
    /// The group is done with every message below this offset.
    pub floor: QueueOffset,
    /// The position has moved over these offsets. Each of their messages that is not acknowledged
    /// is in `runs`.
    pub advance: Range<QueueOffset>,
    pub batch: Option<OrderedBatch>,
    /// In the order of their offsets.
    pub runs: Vec<Run>,
}

/// Consecutive messages that have the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The distance from the end of the run before, or from the floor.
    pub gap: u64,
    pub length: u8,
    /// `None` for messages that are acknowledged.
    pub delivery: Option<Delivery>,
}

/// The latest delivery of a message that is not acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub visible_at: Timestamp,
    /// How often the message has been delivered, with this time.
    pub count: u16,
    /// The next delivery takes this one's place in the count.
    pub is_uncounted: bool,
}

/// The latest ordered POP of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderedBatch {
    pub attempt: Option<AttemptId>,
    pub pop_time: Timestamp,
    /// Just past the batch's last message.
    pub end: QueueOffset,
}

/// The hash of the id under which a consumer repeats an ordered POP whose reply it has missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(u64);

impl AttemptId {
    pub fn of(id: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(id))
    }
}

/// What tools have set for one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PopSettings {
    /// By topic.
    pub modes: BTreeMap<Arc<str>, ConsumeMode>,
    /// The percentage of POPs that read a priority topic's highest level first. `None` is all.
    pub priority_factor: Option<u8>,
}

/// How the members of a group that ask the broker for their queues are to consume a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumeMode {
    Pull,
    /// Each member has its own queues, and those of so many other members. 0 is of all others.
    Pop {
        shares: u32,
    },
}
