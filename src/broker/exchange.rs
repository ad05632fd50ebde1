//! The letters that the broker's threads send each other, and where to send them.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::oneshot;

use super::caller::{Caller, Peer, PeerId, Reply};
use super::members::Subscriptions;
use super::queues::{Job, Request};
use super::topics::Wanted;
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::metrics::Snapshot;
use crate::protocol::Refusal;
use crate::runtime::listener::Permit;
use crate::runtime::mailbox::Mailbox;
use crate::store::Descriptor;
use crate::store::catalog::Catalog;
use crate::store::commit_log::{Batch, Segment};

/// Batches that one thread may have waiting for the log. While its lane is full, the thread's
/// next batch just grows.
pub const LANE_BATCHES: usize = 64;

pub struct Accepted {
    pub stream: TcpStream,
    pub permit: Permit,
    pub id: PeerId,
    pub address: SocketAddr,
}

pub enum ShardLetter {
    // For the shard as the owner of connections.
    Connect(Accepted),
    /// The shard's oldest batch, committed.
    Appended(Batch),
    Reply(Reply),
    /// What the connection's next request was waiting for now exists, or cannot.
    Created(Arc<Peer>, Result<(), Refusal>),
    /// The members of a group have changed.
    Notify(Arc<Peer>, Arc<str>),

    // For the shard as the owner of queues.
    Committed {
        offset: LogOffset,
        blocks: Bytes,
        messages: Vec<Descriptor>,
        at: Instant,
    },
    /// The log below this offset leaves the cache.
    Evict(LogOffset),
    Minimums(Vec<(QueueKey, QueueOffset)>),
    TopicDeleted(TopicId),
    Request(Caller, Request),
    /// A connection has closed, and some of its pulls may still be parked.
    PeerLeft,

    Measure(oneshot::Sender<Snapshot>),

    // The steps of a shutdown. The shard confirms each with `ControlLetter::StepDone`.
    StopReading,
    Finish,
}

pub enum LogLetter {
    Segment(Result<Arc<Segment>, Arc<str>>),
    Admission(Result<(), Arc<str>>),
    EndSegment(LogOffset),
    Measure(oneshot::Sender<Snapshot>),
    Close,
}

pub enum ControlLetter {
    /// A request off the hot path, as its frame.
    Request(Caller, Vec<u8>),
    Create(Arc<Peer>, Wanted),
    Disconnected(PeerId),
    Appended(Batch),
    /// A thread has done its part of the current step of the shutdown.
    StepDone,
}

pub struct Exchange {
    pub shards: Vec<Mailbox<ShardLetter>>,
    pub log: Mailbox<LogLetter>,
    pub control: tokio::sync::mpsc::UnboundedSender<ControlLetter>,
    pub readers: crossbeam::channel::Sender<Job>,
    /// Immutable, and replaced by the control thread before it answers the request that changed it.
    pub catalog: ArcSwap<Catalog>,
    pub subscriptions: ArcSwap<Subscriptions>,
}

impl Exchange {
    /// The shard that owns a queue. Nothing on disk depends on this.
    #[inline]
    pub fn owner(&self, queue: QueueKey) -> usize {
        (queue.topic.0.wrapping_add(queue.queue) % self.shards.len() as u32) as usize
    }

    /// Deals `items` to the shards that own their queues, one vector for each shard.
    #[inline]
    pub fn by_owner<T>(
        &self,
        items: impl ExactSizeIterator<Item = T>,
        queue: impl Fn(&T) -> QueueKey,
    ) -> Vec<Vec<T>> {
        if self.shards.len() == 1 {
            return vec![items.collect()];
        }
        let share = items.len() / self.shards.len();
        let mut lots: Vec<_> = self.shards.iter().map(|_| Vec::with_capacity(share)).collect();
        items.for_each(|item| lots[self.owner(queue(&item))].push(item));
        lots
    }

    pub fn reply(&self, reply: Reply) {
        self.shards[reply.caller.peer.shard].post(ShardLetter::Reply(reply));
    }

    pub fn to_all_shards(&self, letter: impl Fn() -> ShardLetter) {
        self.shards.iter().for_each(|shard| shard.post(letter()));
    }

    pub fn to_control(&self, letter: ControlLetter) {
        // The control thread stops listening only when the process is about to end.
        let _ = self.control.send(letter);
    }
}
