//! The commands of POP, in which the broker keeps a group's position, and their answers.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::message::{QueueOffset, Timestamp};
use crate::store::pop::AttemptId;

/// Asks for messages, which then stay hidden from the group until they are acknowledged or their
/// time runs out.
#[derive(Clone, Debug)]
pub struct PopCommand<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    /// `None` for all queues.
    pub queue: Option<u32>,
    pub action: PopAction,
    /// The kind, where empty means `TAG`, and the expression.
    pub filter: (Cow<'a, str>, Cow<'a, str>),
    pub max_wait: Duration,
    /// A queue then has one batch in flight at a time.
    pub is_ordered: bool,
    pub attempt: Option<AttemptId>,
    /// The consumer acknowledges a message that fails in the last attempt that its group allows, as
    /// Java's Remoting consumer does. The dead letters then get the message instead of that attempt.
    pub drops_last_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PopAction {
    Take {
        max_records: usize,
        invisible: Duration,
        /// Where the group starts a queue in which it has no offset.
        from_first: bool,
    },
    /// Waits as a POP does, and takes nothing.
    Notify,
    CountWaiters,
}

/// What the messages of one POP have in common, and what their acks bring back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub pop_time: Timestamp,
    /// Counted from `pop_time`.
    pub invisible: Duration,
    /// `None` for an ordered POP, whose handles are known by their time.
    pub seal: Option<Seal>,
}

impl Handle {
    pub fn is_ordered(&self) -> bool {
        self.seal.is_none()
    }
}

/// Ties a handle to the names of its topic and its group. It catches mistakes, and is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal(pub u32);

impl Seal {
    /// From 2³⁰ to 2³¹, so that it passes for a positive 32-bit number that means nothing else.
    pub fn of(topic: &str, group: &str) -> Self {
        let hash = xxh3_64_with_seed(group.as_bytes(), xxh3_64_with_seed(topic.as_bytes(), 0));
        Self(hash as u32 >> 2 | 1 << 30)
    }
}

/// Names one delivered message.
#[derive(Clone, Copy, Debug)]
pub struct AckCommand<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    pub queue: i64,
    pub offset: QueueOffset,
    pub handle: Handle,
    /// What the front end has found the handle to be for, if not for this message.
    pub other: Option<&'static str>,
}

/// Hides a message for another time, from now on, instead of acknowledging it.
#[derive(Clone, Copy, Debug)]
pub struct Extension {
    pub invisible: Duration,
    /// The message's return does not count as an attempt.
    pub is_uncounted: bool,
}

#[derive(Debug, PartialEq)]
pub struct Popped {
    pub handle: Handle,
    /// Those of one queue are together, in order. There are none if the wait has run out.
    pub messages: Vec<PoppedMessage>,
    /// About how many more are ready.
    pub rest: u64,
    /// The POP has found nothing, and its connection has no room for another that waits.
    pub is_full: bool,
}

impl Popped {
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|it| it.record.len()).sum()
    }
}

#[derive(Debug, PartialEq)]
pub struct PoppedMessage {
    /// As it is stored, and so without the count.
    pub record: Bytes,
    pub queue: u32,
    pub offset: QueueOffset,
    pub earlier_deliveries: u16,
}
