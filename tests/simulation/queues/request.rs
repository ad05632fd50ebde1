//! A client's request, with all that the checks need to know of its way through the broker.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq::broker::api::{Answer, Error, Peer, QueueCommand, QueueOperation};
use ringmq::message::{QueueKey, QueueOffset};

use super::messages::{Serial, Wants};
use super::offsets::Key;

/// The group of all requests that are not a consumer's. Nobody resets it.
pub const STRAY: &str = "stray";

/// A consumer has one queue, by topic and number, for the group with this index.
pub type Assignment = (&'static str, u32, usize);

pub enum Command {
    /// A batch has no properties of its own.
    Send {
        topic: &'static str,
        queue: i32,
        serials: Range<Serial>,
        properties: Vec<u8>,
        body: Vec<u8>,
    },
    Queue(QueueCommand<'static>),
}

pub enum Response {
    Stored(QueueKey, QueueOffset),
    Refused(Error),
    /// The topic or the group is being created.
    AskAgain,
    Answer(Answer),
}

/// A request that has not had its response.
pub struct Asked {
    pub peer: Arc<Peer>,
    pub command: Command,
    pub group: &'static str,
    pub wants: Wants,
    /// The consumer that waits for the response before it pulls again.
    pub awaited_by: Option<Assignment>,
    /// The queue in which this pull must find a message that has just been acknowledged.
    pub proves: Option<QueueKey>,
    /// How many resets the consumer had followed when it asked.
    pub resets_followed: usize,
    /// The queue that the request was routed to, alone and with the group.
    pub queue: Option<QueueKey>,
    pub key: Option<Key>,
    /// The queue whose owner has the request, and since when.
    pub at_owner: Option<(QueueKey, Instant)>,
    /// The queue's end and the group's offset when the owner got the request.
    pub end_then: QueueOffset,
    pub stored_then: Option<QueueOffset>,
    /// The number of the group's resets when the owner was done with the request.
    pub resets_then: usize,
}

impl Asked {
    pub fn new(peer: Arc<Peer>, command: Command) -> Self {
        let (awaited_by, proves, resets_followed, queue, key) = Default::default();
        let (at_owner, end_then, stored_then, resets_then) = Default::default();
        let (group, wants) = (STRAY, Wants::Everything);
        Self {
            peer,
            command,
            group,
            wants,
            awaited_by,
            proves,
            resets_followed,
            queue,
            key,
            at_owner,
            end_then,
            stored_then,
            resets_then,
        }
    }

    pub fn serials(&self) -> Range<Serial> {
        let Command::Send { serials, .. } = &self.command else { return 0..0 };
        serials.clone()
    }

    pub fn operation(&self) -> Option<&QueueOperation<'static>> {
        let Command::Queue(command) = &self.command else { return None };
        Some(&command.operation)
    }

    /// A pull's offset, and how long it may wait.
    pub fn pull(&self) -> Option<(QueueOffset, Duration)> {
        let QueueOperation::Pull(pull) = self.operation()? else { return None };
        Some((pull.offset?, pull.max_wait))
    }
}
