//! Every event that one of the broker's threads can send another, and the handles that send them.
//!
//! Events are plain data. A thread is given handles only to the inboxes that it may use.

use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use crossbeam::utils::CachePadded;
use tokio::sync::{mpsc, oneshot, watch};

use super::api::{Caller, CreateRequest, Error, Notice, Peer, PeerId, Reply};
use super::features::deferred::DeferredCommand;
use super::features::owners::Owners;
use super::features::queues::{MessageRef, QueueStats, Queues, Request, Reset, Update};
use super::features::replication::{self, Progress, Replicator, Role, SlaveState};
use super::features::traffic::{CounterKey, Summary, Tally, Total};
use crate::message::{GroupId, LogOffset, QueueKey, TopicId};
use crate::metrics::Measurements;
use crate::net::listener::Permit;
use crate::net::tls_session::TlsSession;
use crate::runtime::inbox::Inbox;
use crate::store::catalog::{Change, GroupOffset};
use crate::store::commit_log::{Batch, Placed, Refused, Segment, Unindexed, Writer};
use crate::store::deferred::DeferredStore;
use crate::store::replica::{Cursor, Outline, ReplicaState};
use crate::store::{Applied, Reader};

/// Where a thread sends the answer to another thread's question.
pub type Responder<T> = oneshot::Sender<T>;
/// Tells whether the log has taken some offsets.
pub type Logged = oneshot::Receiver<Result<(), Refused>>;
pub type CommandResponder = Responder<Result<Placed, Error>>;
pub type OffsetsResponder = Responder<Result<Logged, Error>>;

pub struct Accepted {
    pub stream: TcpStream,
    pub tls: Option<Box<TlsSession>>,
    pub permit: Permit,
    pub id: PeerId,
    pub address: SocketAddr,
}

pub enum ShardEvent {
    // For the shard as the owner of connections.
    Connect(Accepted),
    /// The shard's oldest batch, back from the log.
    Appended(Batch),
    /// The log has written, or refused, the oldest offsets whose logging the shard watches.
    Logged(Result<(), Refused>),
    Reply(Reply),
    /// The topic or group that the connection's next request needs now exists, or cannot.
    Created(Arc<Peer>, Result<(), Error>),
    Notify(Arc<Peer>, Notice),

    // For the shard as the owner of queues.
    Update(Update),
    Request(Caller, Request),
    Reset(Reset, OffsetsResponder),
    /// Offsets that were committed on a slave. Each counts unless the stored one is higher.
    Raise(Vec<GroupOffset>, OffsetsResponder),

    Query(ShardQuery),

    // The steps of a slave that cuts or replaces its log. In between, queues cannot be asked.
    CloseQueues(Responder<()>),
    OpenQueues(Box<Queues<OffsetsResponder>>, Arc<Reader>),

    // The steps of a shutdown.
    StopReading(Responder<()>),
    Finish(Responder<()>),
}

/// Reads what a shard knows, for tools and metrics.
pub enum ShardQuery {
    /// Each queue with a group's progress in it, under a number that the sender chooses.
    Stats(Vec<(usize, QueueKey, Option<GroupId>)>, Responder<Vec<(usize, QueueStats)>>),
    FirstMessages(Responder<Vec<MessageRef>>),
    Offsets(OffsetScope, Responder<Vec<GroupOffset>>),
    Pullers(GroupId, Responder<Vec<(QueueKey, PeerId)>>),
    /// Looks at up to so many offsets and as many counters.
    Consumption(usize, Responder<Consumption>),
    /// The last minute, hour and day of each counter, and whether there is no room for another.
    Tallies(Arc<[CounterKey]>, Responder<(Vec<Option<[Tally; 3]>>, bool)>),
    /// The same for all topics together: messages in if true, and messages out if false.
    BrokerTallies(bool, Responder<[Tally; 3]>),
    Totals(Arc<[CounterKey]>, Responder<Vec<Total>>),
    Summary(Responder<Summary>),
    /// The messages that found no room for a counter.
    Uncounted(Responder<u64>),
    Histograms(Responder<Measurements>),
}

#[derive(Clone, Copy)]
pub enum OffsetScope {
    All,
    Group(GroupId),
    Topic(TopicId),
}

pub struct Consumption {
    /// Each group with a topic that it reads, and whether it stores offsets there.
    pub pairs: Vec<((GroupId, TopicId), bool)>,
    /// The offsets and counters that were not looked at.
    pub unseen: usize,
}

pub enum LogEvent {
    Segment(Result<Arc<Segment>, Arc<str>>),
    Admission(Result<(), Arc<str>>),
    EndSegment(LogOffset),
    /// Ends the log for good.
    Close,
    /// Answers once a slave's writer has let go of the disk, for the store to be opened again.
    Detach(Responder<()>),
    Attach(Box<(Writer, Replicator<Caller>)>),
    /// With a random id for the run of frames that a promoted node writes.
    ChangeRole(ReplicaState, u64),

    Replication(replication::Command),
    Fetch(Caller, Cursor),
    Confirm(Caller, Progress),
    /// Takes no more messages, and answers once the slaves have all the others.
    Leave(Responder<()>),
    /// Answers once the log has all that it will ever have of the terms before this one.
    Fence(u32, Responder<()>),

    Status(Responder<LogStatus>),
    /// How many bytes each of these slaves lacks, and the age of the oldest.
    Lags(Vec<u32>, Responder<Vec<(u64, Duration)>>),
    Unindexed(Responder<Unindexed>),
    Histograms(Responder<Measurements>),
}

pub struct LogStatus {
    /// The log does not know where retention has left its start, and gives 0.
    pub outline: Outline,
    pub progress: Progress,
    pub slaves: Vec<SlaveState>,
    /// Why the log takes no messages, if it lacks space or descriptors.
    pub shortage: Option<Arc<str>>,
    /// How long the oldest write in flight has waited for the disk.
    pub overdue: Duration,
}

pub enum ControlEvent {
    /// A Remoting request off the hot path, as its frame.
    Request(Caller, Vec<u8>),
    Create(Arc<Peer>, CreateRequest),
    /// The connection has sent a half message of this producer group. The caller awaits no reply.
    Transacting(Caller, String),
    Disconnected(PeerId),
    /// A slave's fetch that memory cannot answer, from a log that is written up to here.
    ColdFetch(Caller, Cursor, LogOffset),
    /// On a slave, a change to the catalog from the master's log.
    Copied(Change),
    /// Answers once the work of every earlier event has begun.
    Flush(Responder<()>),
}

pub enum SchedulerEvent {
    /// A frame that defers messages.
    Written(Arc<Applied>),
    Appended(Batch),
    Command(DeferredCommand, CommandResponder),
    /// The pending timers and half messages.
    Count(Responder<std::io::Result<[u64; 2]>>),
    ProducerJoined,
    /// Takes up the timers and half messages that the store has, as a master does.
    Start,
    /// Answers once the commands that came before are done. The scheduler then idles.
    Stop(Responder<()>),
    /// The store has been opened again, while the scheduler was stopped.
    Reopened(Arc<DeferredStore>),
}

/// The inboxes of all shards, by shard number.
#[derive(Clone)]
pub struct Shards(pub Arc<[Inbox<ShardEvent>]>);

impl Deref for Shards {
    type Target = [Inbox<ShardEvent>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Shards {
    #[inline]
    pub fn owners(&self) -> Owners {
        Owners { shards: self.len() as u32 }
    }

    pub fn reply(&self, reply: Reply) {
        self[reply.caller.reply_to.shard as usize].post(ShardEvent::Reply(reply));
    }

    pub fn notify(&self, peer: Arc<Peer>, notice: Notice) {
        peer.in_transit.fetch_add(notice.bytes(), Ordering::Relaxed);
        self[peer.shard].post(ShardEvent::Notify(peer, notice));
    }

    pub fn update_all(&self, update: Update) {
        self.iter().for_each(|shard| shard.post(ShardEvent::Update(update.clone())));
    }

    /// Sends each shard an event with its own lot, as [`Owners::deal`] makes them.
    pub fn post_each<L>(&self, lots: Vec<L>, event: impl Fn(L) -> ShardEvent) {
        self.iter().zip(lots).for_each(|(shard, lot)| shard.post(event(lot)));
    }

    /// As [`post_each`](Self::post_each), and returns the shards' answers in their order.
    pub async fn ask_each<L, T>(
        &self,
        lots: impl IntoIterator<Item = L>,
        event: impl Fn(L, Responder<T>) -> ShardEvent,
    ) -> Vec<T> {
        let awaited = Vec::from_iter(self.iter().zip(lots).map(|(shard, lot)| {
            let (responder, answer) = oneshot::channel();
            shard.post(event(lot, responder));
            answer
        }));
        let mut answers = Vec::new();
        for answer in awaited {
            answers.push(answer.await.expect("shards end with the process"));
        }
        answers
    }

    pub async fn ask<T>(&self, event: impl Fn(Responder<T>) -> ShardEvent) -> Vec<T> {
        self.ask_each(std::iter::repeat(()), |(), responder| event(responder)).await
    }

    pub async fn query<T>(&self, query: impl Fn(Responder<T>) -> ShardQuery) -> Vec<T> {
        self.ask(|responder| ShardEvent::Query(query(responder))).await
    }

    /// Has each shard change its lot of offsets, and returns once all are in the log.
    pub async fn change_offsets<L>(
        &self,
        lots: Vec<L>,
        event: impl Fn(L, OffsetsResponder) -> ShardEvent,
    ) -> Result<(), Error> {
        for logged in self.ask_each(lots, event).await {
            logged?.await.expect("the log answers every batch")?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct LogInbox(pub Arc<Inbox<LogEvent>>);

impl LogInbox {
    pub fn post(&self, event: LogEvent) {
        self.0.post(event);
    }

    pub async fn ask<T>(&self, event: impl FnOnce(Responder<T>) -> LogEvent) -> T {
        let (responder, answer) = oneshot::channel();
        self.post(event(responder));
        answer.await.expect("the log ends with the process")
    }
}

#[derive(Clone)]
pub struct ControlInbox(pub mpsc::UnboundedSender<ControlEvent>);

impl ControlInbox {
    pub fn post(&self, event: ControlEvent) {
        // The control thread stops listening only when the process is about to end.
        let _ = self.0.send(event);
    }

    /// Returns once the control thread has begun the work of every event that was posted before.
    pub async fn flush(&self) {
        let (responder, flushed) = oneshot::channel();
        self.post(ControlEvent::Flush(responder));
        _ = flushed.await;
    }
}

#[derive(Clone)]
pub struct SchedulerInbox(pub crossbeam::channel::Sender<SchedulerEvent>);

impl SchedulerInbox {
    pub fn post(&self, event: SchedulerEvent) {
        self.0.send(event).expect("the scheduler ends with the process");
    }

    /// The event is posted before this returns. A stopped scheduler answers no command: `None`.
    pub fn ask<T, E: FnOnce(Responder<T>) -> SchedulerEvent>(
        &self,
        event: E,
    ) -> impl Future<Output = Option<T>> + use<T, E> {
        let (responder, answer) = oneshot::channel();
        self.post(event(responder));
        async { answer.await.ok() }
    }
}

/// A thread's end of a wait-free ring of batches to the log.
pub struct Lane {
    pub ring: rtrb::Producer<Batch>,
    pub log: LogInbox,
}

impl Lane {
    /// The lane must have room.
    #[inline]
    pub fn push(&mut self, batch: Batch) {
        self.ring.push(batch).expect("the lane has room");
        self.log.0.bell().ring();
    }
}

/// Reads a table that another thread owns, and replaces as a whole.
pub struct Published<T>(Arc<ArcSwap<T>>);

impl<T> Published<T> {
    pub fn of(owned: &Arc<ArcSwap<T>>) -> Self {
        Self(owned.clone())
    }

    #[inline]
    pub fn load(&self) -> Guard<Arc<T>> {
        self.0.load()
    }

    /// For a use that outlasts an `await`.
    pub fn load_full(&self) -> Arc<T> {
        self.0.load_full()
    }
}

impl<T> Clone for Published<T> {
    fn clone(&self) -> Self {
        Self::of(&self.0)
    }
}

/// The log offset below which everything is committed. Only the log sets it.
#[derive(Clone, Default)]
pub struct CommitPosition(Arc<CachePadded<AtomicU64>>);

impl CommitPosition {
    /// The position has passed every message that has been acknowledged or pulled.
    pub fn get(&self) -> LogOffset {
        LogOffset(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, offset: LogOffset) {
        if offset != self.get() {
            self.0.store(offset.0, Ordering::Release);
        }
    }
}

/// This node's place among its broker's replicas. The role service alone changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    /// 0 for a master.
    pub id: u32,
    /// The last term in which this node was the master.
    pub led: u32,
}

#[derive(Clone)]
pub struct RoleWatch(pub watch::Receiver<Identity>);

impl RoleWatch {
    pub fn get(&self) -> Identity {
        *self.0.borrow()
    }

    pub fn is_slave(&self) -> bool {
        self.get().role == Role::Slave
    }

    pub fn check_is_master(&self) -> Result<(), Error> {
        let is_master = self.get().role == Role::Master;
        is_master.then_some(()).ok_or_else(|| Error::unavailable("only the master can serve this"))
    }
}
