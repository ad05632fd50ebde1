//! What comes back: answers to commands, and notices that a client has not asked for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;

use super::error::Error;
use super::peer::{Peer, ReplyTo, RequestTag};
use super::pop::{Handle, Popped};
use crate::limit::Limiter;
use crate::message::{GroupId, QueueOffset, Timestamp, TopicId};
use crate::runtime::memory::Charge;
use crate::store::commit_log::Shortfall;
use crate::store::deferred::DeferredId;
use crate::store::replica::{Confirmation, Fetched};

/// A request that has left its connection's shard. It counts against its peer's memory, and is
/// answered exactly once unless the peer has gone.
#[derive(Debug)]
pub struct Caller {
    pub reply_to: ReplyTo,
    pub peer: Arc<Peer>,
    charge: Charge,
    /// When the request was read or, if it was parked, woken.
    pub since: Instant,
    pub from_disk: bool,
    /// The topic and the group whose traffic a pull counts towards.
    pub reads: Option<(TopicId, GroupId)>,
    /// Of the group that reads, or of the account of a relayed send.
    pub limiter: Option<Arc<Limiter>>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done,
    Offset(QueueOffset),
    StoreTime(Option<Timestamp>),
    /// A relayed send is in the log. A deferred message has an id, and no offset yet.
    Stored {
        offset: QueueOffset,
        deferred: Option<DeferredId>,
    },
    Pulled(Pulled),
    Popped(Box<Popped>),
    /// The handle of a message whose invisible time has been changed.
    Extended(Handle),
    /// An ack or a change has done nothing, because its handle is from before a reset, or its
    /// message is no longer the consumer's.
    Stale(Handle),
    /// Whether a POP would find a message, and whether the request could not wait for one.
    Notified {
        has_message: bool,
        is_full: bool,
    },
    Waiters(usize),
    /// Frames of the log, for a slave.
    Fetched(Fetched),
    Confirmed(Confirmation),
    /// A reply that a front end has encoded itself, away from the shard.
    Encoded(Vec<u8>),
    Failed(Error),
}

impl Answer {
    /// The messages that it gives to a consumer.
    #[inline]
    pub fn messages(&self) -> usize {
        match self {
            Self::Pulled(Pulled { result: PullResult::Found(records), .. }) => records.len(),
            Self::Popped(popped) => popped.messages.len(),
            _ => 0,
        }
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, PartialEq)]
pub struct Pulled {
    pub result: PullResult,
    /// Where to pull from next. This offset never passes a match that was not sent.
    pub next: QueueOffset,
    pub bounds: Range<QueueOffset>,
}

#[derive(Debug, PartialEq)]
pub enum PullResult {
    /// Views of the records, wherever in memory they are.
    Found(Vec<Bytes>),
    /// The offset is the end of the queue.
    Nothing,
    /// Nothing this time, though there may be more.
    Again,
    /// The offset is outside the queue.
    Moved,
}

/// The answer to a send that the log has stored.
pub struct Stored<'a, Offsets> {
    /// One for each of the send's messages.
    pub log_offsets: Offsets,
    pub queue: u32,
    pub queue_offset: QueueOffset,
    /// The producer's id for the message. Empty without one.
    pub unique_key: &'a [u8],
    /// Why the message is not committed, though a slave is required.
    pub shortfall: Option<Shortfall>,
}

#[derive(Debug)]
pub enum Notice {
    /// The members of this group must divide its queues again.
    MembersChanged(Arc<str>),
    /// Asks a producer what has become of the transaction whose half message has this record.
    CheckTransaction(DeferredId, Vec<u8>),
    /// A request that a front end has encoded itself.
    Encoded(Vec<u8>),
}

impl Notice {
    /// About what the notice adds to its connection's output.
    pub fn bytes(&self) -> usize {
        match self {
            Self::MembersChanged(group) => 128 + group.len(),
            Self::CheckTransaction(_, bytes) | Self::Encoded(bytes) => bytes.len(),
        }
    }
}

/// An answer on its way to the connection's shard. Its bytes count against the peer meanwhile.
#[derive(Debug)]
pub struct Reply {
    pub caller: Caller,
    pub answer: Answer,
    pub in_transit: Charge,
}

impl Caller {
    /// `bytes` is the memory that the request takes while it is away.
    pub fn new(peer: Arc<Peer>, request: RequestTag, bytes: usize, now: Instant) -> Self {
        peer.request_bytes.fetch_add(bytes, Relaxed);
        let (reply_to, charge) = (peer.reply_to(request), peer.budget.requests.charge(bytes));
        Self { reply_to, peer, charge, since: now, from_disk: false, reads: None, limiter: None }
    }

    /// Charges the request for more memory that the broker spends on it.
    pub fn charge_more(&mut self, bytes: usize) {
        self.peer.request_bytes.fetch_add(bytes, Relaxed);
        self.charge.set(self.charge.bytes() + bytes);
    }

    pub fn answer(self, answer: impl Into<Answer>) -> Reply {
        let answer = answer.into();
        let bytes = match &answer {
            Answer::Pulled(Pulled { result: PullResult::Found(records), .. }) => {
                records.iter().map(Bytes::len).sum()
            }
            Answer::Popped(popped) => popped.bytes(),
            Answer::Fetched(Fetched { bytes, .. }) | Answer::Encoded(bytes) => bytes.len(),
            _ => 0,
        };
        if let Some(limiter) = &self.limiter
            && let messages @ 1.. = answer.messages()
        {
            limiter.charge(messages, bytes, self.since);
        }
        self.peer.in_transit.fetch_add(bytes, Relaxed);
        Reply { in_transit: self.peer.budget.output.charge(bytes), caller: self, answer }
    }
}

impl Reply {
    /// Ends the request's and the answer's charges to the peer, once the answer is written out.
    pub fn settle(self) {
        let Self { caller: Caller { peer, charge, .. }, in_transit, .. } = self;
        let requested = peer.request_bytes.fetch_sub(charge.bytes(), Relaxed);
        let travelling = peer.in_transit.fetch_sub(in_transit.bytes(), Relaxed);
        assert!(requested >= charge.bytes() && travelling >= in_transit.bytes(), "charges balance");
    }
}
