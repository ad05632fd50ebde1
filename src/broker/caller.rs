//! Who asked, and the answers that can come back to them from any thread.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use bytes::Bytes;

use crate::message::{QueueOffset, Timestamp};
use crate::protocol::{Head, Refusal};

/// A peer with this much waiting to be sent to it is given no more messages, and is not read.
const CONGESTED_BYTES: usize = 8 << 20;

/// Numbers a connection. None is used twice, so a late answer cannot reach a stranger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerId(pub u64);

/// What other threads may know of a connection.
#[derive(Debug)]
pub struct Peer {
    pub id: PeerId,
    pub address: SocketAddr,
    pub shard: usize,
    /// Its place in that shard's table.
    pub slot: usize,
    /// Bytes of records that are on their way to its shard.
    pub in_transit: AtomicUsize,
    /// Bytes that its shard has not yet been able to send.
    pub unsent: AtomicUsize,
    pub closed: AtomicBool,
}

impl Peer {
    pub fn new(id: PeerId, address: SocketAddr, shard: usize, slot: usize) -> Arc<Self> {
        let (in_transit, unsent, closed) = Default::default();
        Arc::new(Self { id, address, shard, slot, in_transit, unsent, closed })
    }

    pub fn is_congested(&self) -> bool {
        self.in_transit.load(Relaxed) + self.unsent.load(Relaxed) > CONGESTED_BYTES
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}

/// The return address of one request. Each is answered exactly once, which returns its credit.
#[derive(Debug)]
pub struct Caller {
    pub peer: Arc<Peer>,
    pub request: Head,
    /// What the request holds of its connection's credit.
    pub credit_bytes: usize,
    /// When it was read or, if it was parked, woken.
    pub since: Instant,
    pub from_disk: bool,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Done,
    Offset(QueueOffset),
    StoreTime(Option<Timestamp>),
    Pulled(Pulled),
    /// Success, with this body.
    Body(Vec<u8>),
    Refused(Refusal),
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Debug, PartialEq)]
pub struct Pulled {
    pub result: PullResult,
    /// Where to pull from next. It never passes a match that was not sent.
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

impl Answer {
    /// The bytes of records in the answer.
    pub fn record_bytes(&self) -> usize {
        match self {
            Self::Pulled(Pulled { result: PullResult::Found(records), .. }) => {
                records.iter().map(Bytes::len).sum()
            }
            _ => 0,
        }
    }
}

/// An answer on its way. Its records count against the peer from when it is made.
#[derive(Debug)]
pub struct Reply {
    pub caller: Caller,
    pub answer: Answer,
}

impl Caller {
    pub fn answer(self, answer: impl Into<Answer>) -> Reply {
        let answer = answer.into();
        self.peer.in_transit.fetch_add(answer.record_bytes(), Relaxed);
        Reply { caller: self, answer }
    }
}
