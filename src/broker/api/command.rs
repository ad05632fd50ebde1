//! The commands. Those of the hot path borrow their text from the request, and allocate nothing.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::access::Account;
use crate::message::{LogOffset, QueueOffset, Timestamp};

/// Stores a message, or a batch of them in one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Send<'a> {
    pub topic: &'a [u8],
    /// Negative for any queue.
    pub queue: i32,
    pub sys_flag: u32,
    pub flag: i32,
    pub born_at: i64,
    pub reconsume_times: i32,
    pub properties: &'a [u8],
    /// The body has several messages.
    pub is_batch: bool,
    pub body: &'a [u8],
    /// For a consumer's own send to its retry topic.
    pub retry: Option<RetryLimit>,
}

/// A send of one message that owns its parts, and so can travel between threads.
#[derive(Debug)]
pub struct OwnedSend {
    pub topic: Arc<str>,
    pub queue: i32,
    pub born_at: i64,
    pub properties: Vec<u8>,
    pub body: Bytes,
}

impl OwnedSend {
    pub fn borrowed(&self) -> Send<'_> {
        let Self { topic, queue, born_at, properties, body } = self;
        let (topic, queue, born_at) = (topic.as_bytes(), *queue, *born_at);
        Send { topic, queue, born_at, properties, body, ..Send::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RetryLimit {
    /// Without one, the group's limit counts.
    pub max_retries: Option<i32>,
    /// The send's `reconsume_times` includes the attempt that the consumer has just failed on.
    pub counts_last_attempt: bool,
}

/// Asks for a retry of the message at `offset`, which a consumer has failed on.
#[derive(Debug)]
pub struct SendBack<'a> {
    pub group: &'a str,
    pub offset: LogOffset,
    /// The delay level. 0 leaves it to the broker, and a negative one gives up.
    pub level: i64,
    pub max_retries: Option<i32>,
    /// The message is kept even if its group is set to have no retries.
    pub is_always_kept: bool,
    /// Under access control, the account that asks.
    pub by: Option<Arc<Account>>,
}

/// Asks about one queue.
#[derive(Clone, Debug)]
pub struct QueueCommand<'a> {
    pub topic: &'a str,
    pub queue: u32,
    pub operation: QueueOperation<'a>,
}

#[derive(Clone, Debug)]
pub enum QueueOperation<'a> {
    Pull(PullCommand<'a>),
    /// Stores the next offset that a group will consume. Without one, it only creates the group.
    CommitOffset {
        group: &'a str,
        offset: Option<QueueOffset>,
    },
    /// With `or_zero`, a new group starts a young queue at its first message.
    GroupOffset {
        group: &'a str,
        or_zero: bool,
    },
    MinOffset,
    MaxOffset,
    /// The first offset that was stored at or after `time`, or else the last one until `time`.
    Search {
        time: Timestamp,
        last_before: bool,
    },
    EarliestStoreTime,
}

#[derive(Clone, Debug)]
pub struct PullCommand<'a> {
    pub group: &'a str,
    /// `None` is before the start of any queue.
    pub offset: Option<QueueOffset>,
    pub max_records: usize,
    pub filter: PullFilter<'a>,
    /// How long to wait at the end of the queue.
    pub max_wait: Duration,
    /// An offset to store for the group first.
    pub commit: Option<QueueOffset>,
}

#[derive(Clone, Debug)]
pub enum PullFilter<'a> {
    /// The pull brings its own. An empty `kind` means `TAG`.
    Given { kind: Cow<'a, str>, expression: Cow<'a, str> },
    /// The subscription from the member's heartbeat, of at least this version.
    Subscribed { version: i64 },
}

/// Creates what another command has named, or needs.
#[derive(Debug)]
pub enum CreateRequest {
    Topic {
        name: Arc<str>,
        template: String,
        queues: i32,
    },
    Group(Arc<str>),
    /// A group's retry topic.
    Retries(Arc<str>),
    /// A group's topic of dead letters.
    DeadLetters(Arc<str>),
    /// The log's marker of POP, which every slave must be able to read.
    PopFormat,
}

/// What a consumer's heartbeat says of one of its groups.
#[derive(Clone, Debug, Default)]
pub struct Membership {
    pub group: String,
    pub broadcasting: bool,
    pub subscriptions: Vec<Subscribe>,
    /// Shown to tools, in the client's own words.
    pub consume_type: Option<&'static str>,
    pub starting_point: Option<&'static str>,
}

/// What one client does on its connection.
#[derive(Clone, Debug)]
pub enum ClientRole {
    /// With its producer groups.
    Producer(BTreeSet<String>),
    Consumer(Membership),
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub topic: String,
    /// The filter's kind: `TAG`, `SQL92`, or empty for `TAG`.
    pub kind: String,
    pub expression: String,
    pub version: i64,
}

/// Locks or unlocks queues for an orderly consumer.
#[derive(Debug)]
pub struct LockCommand {
    pub group: String,
    pub client_id: String,
    pub queues: Vec<QueueName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueName {
    pub broker: String,
    pub topic: String,
    pub queue: i64,
}
