//! A client's connection as every thread may know it, and the address of a reply on it.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::error::Error;
use crate::access::Account;
use crate::broker::budget::Budget;

/// A peer's share of a pool shrinks as the pool fills, so a peer that uses little is served however
/// much others use. Every peer may always use this much.
const LEAST_SHARE_BYTES: usize = 2 << 10;
/// A peer's unsent replies may take this part of the free output memory.
const OUTPUT_SHARE: usize = 8;

/// Numbers a connection. No number is used twice, so a late reply cannot reach a stranger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

/// What a front end needs in order to pair a reply with its request. The default awaits none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestTag(pub u64);

impl RequestTag {
    #[inline]
    pub fn awaits_reply(self) -> bool {
        self != Self::default()
    }
}

/// Where the reply to one request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    pub shard: u32,
    pub slot: u32,
    pub peer: PeerId,
    pub request: RequestTag,
}

#[derive(Debug)]
pub struct Peer {
    pub id: PeerId,
    pub address: SocketAddr,
    pub shard: usize,
    /// The connection's place in its shard's table.
    pub slot: usize,
    /// The gRPC thread that has the connection. Shards then only relay its requests and replies.
    pub grpc_thread: Option<usize>,
    /// Bytes of replies that are on their way to the connection's thread, or that its helper has.
    pub in_transit: AtomicUsize,
    /// Bytes that the shard has not yet been able to send.
    pub unsent: AtomicUsize,
    /// The memory of the connection's unanswered requests.
    pub request_bytes: AtomicUsize,
    /// Sends that are on their way to the master. Later ones must not overtake them.
    pub forwarded_sends: AtomicUsize,
    /// How many replicas have passed this connection's requests on.
    pub hops: u8,
    pub closed: AtomicBool,
    pub budget: &'static Budget,
    /// Known from the connection's first heartbeat.
    pub software: OnceLock<Software>,
    /// The account that signed this connection's first request.
    pub account: OnceLock<Arc<Account>>,
}

#[derive(Clone, Debug)]
pub struct Software {
    pub language: &'static str,
    pub version: i32,
    /// A gRPC client names its own release, which is none of the broker's.
    pub release: Option<String>,
}

impl ReplyTo {
    /// No connection of a shard has this slot.
    pub const RELAYED: u32 = u32::MAX;
    /// Nor this, which marks a send that is over a limit.
    pub const SLOWED: u32 = u32::MAX - 1;
}

impl Peer {
    pub fn new(
        id: PeerId,
        address: SocketAddr,
        shard: usize,
        slot: usize,
        budget: &'static Budget,
    ) -> Arc<Self> {
        Self::at(id, address, (shard, slot, None), budget)
    }

    /// A connection of a gRPC thread, whose sends and notices pass through `shard`.
    pub fn relayed(
        id: PeerId,
        address: SocketAddr,
        shard: usize,
        thread: usize,
        budget: &'static Budget,
    ) -> Arc<Self> {
        Self::at(id, address, (shard, ReplyTo::RELAYED as usize, Some(thread)), budget)
    }

    fn at(
        id: PeerId,
        address: SocketAddr,
        (shard, slot, grpc_thread): (usize, usize, Option<usize>),
        budget: &'static Budget,
    ) -> Arc<Self> {
        let (in_transit, unsent, request_bytes, closed, software, account) = Default::default();
        Arc::new(Self {
            id,
            address,
            shard,
            slot,
            grpc_thread,
            in_transit,
            unsent,
            request_bytes,
            forwarded_sends: AtomicUsize::new(0),
            hops: 0,
            closed,
            budget,
            software,
            account,
        })
    }

    #[inline]
    pub fn reply_to(&self, request: RequestTag) -> ReplyTo {
        ReplyTo { shard: self.shard as u32, slot: self.slot as u32, peer: self.id, request }
    }

    /// Of all the replies that have yet to reach the socket.
    #[inline]
    pub fn reply_bytes(&self) -> usize {
        self.in_transit.load(Relaxed) + self.unsent.load(Relaxed)
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        let waiting = self.reply_bytes();
        waiting > LEAST_SHARE_BYTES && waiting > self.budget.output.free() / OUTPUT_SHARE
    }

    /// A peer that may not be read has a reply to come, which makes its shard look at it again.
    #[inline]
    pub fn may_be_read(&self) -> bool {
        let used = self.request_bytes.load(Relaxed);
        !self.is_congested()
            && (used <= LEAST_SHARE_BYTES || used / 2 <= self.budget.requests.free())
    }

    pub fn may_be_given_messages(&self) -> bool {
        !self.is_congested() && self.budget.output.free() > 0
    }

    /// A small request can bring 16 MiB, so the replies to a peer that does not read must not add up.
    pub fn check_has_room(&self) -> Result<(), Error> {
        self.may_be_given_messages().then_some(()).ok_or(Error::TooManyUnreadReplies)
    }

    /// This share is half of the one for being read, so a peer cannot block itself by parking.
    pub fn may_park(&self) -> bool {
        self.request_bytes.load(Relaxed) <= self.budget.requests.free()
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}
