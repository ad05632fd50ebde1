//! Every event that one of the broker's threads can send another. Events are plain data.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::access::Account;
use crate::broker::api::{
    Caller, ClientRole, CreateRequest, Error, Notice, OwnedSend, Peer, PeerId, Reply,
};
use crate::broker::features::deferred::{DeferredCommand, Page};
use crate::broker::features::queues::{
    Ack, Handoff, MessageRef, PopCounts, Puller, QueueStats, Queues, Request, Reset, Update,
};
use crate::broker::features::replication::{self, LogView, Progress, Replicator, SlaveState};
use crate::broker::features::traffic::{CounterKey, Summary, Tally, Total};
use crate::message::{GroupId, LogOffset, QueueKey, TopicId};
use crate::metrics::Recorder;
use crate::net::listener::Permit;
use crate::net::tls_session::TlsSession;
use crate::store::catalog::{Change, GroupOffset};
use crate::store::commit_log::{Batch, Placed, Refused, Segment, Unindexed, Writer};
use crate::store::deferred::{DeferredId, DeferredStore};
use crate::store::format::archive::ArchiveChange;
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
    /// The commands of one turn of a gRPC thread.
    Relay(Vec<(Caller, Relayed)>),

    // For the shard as the owner of queues.
    Update(Update),
    Request(Caller, Request),
    Handoff(Handoff),
    Reset(Reset, OffsetsResponder),
    /// Offsets that were committed on a slave. Each counts unless the stored one is higher.
    Raise(Vec<GroupOffset>, OffsetsResponder),

    Query(ShardQuery),

    /// Whether the requests that need a master go to the control thread, to be passed on.
    Forward(bool, Responder<()>),

    // The steps of a slave that cuts or replaces its log. In between, queues cannot be asked.
    CloseQueues(Responder<()>),
    OpenQueues(Box<Queues<OffsetsResponder>>, Arc<Reader>),

    // The steps of a shutdown.
    StopReading(Responder<()>),
    Finish(Responder<()>),
}

pub enum Relayed {
    Send(OwnedSend),
    /// For one of the shard's own queues.
    Request(Request),
}

/// Reads what a shard knows, for tools and metrics.
pub enum ShardQuery {
    /// Each queue with a group's progress in it, under a number that the sender chooses.
    Stats(Vec<(usize, QueueKey, Option<GroupId>)>, Responder<Vec<(usize, QueueStats)>>),
    FirstMessages(Responder<Vec<MessageRef>>),
    Offsets(OffsetScope, Responder<Vec<GroupOffset>>),
    /// Up to so many messages in all that the group's next POPs of these queues would look at.
    Upcoming(Vec<QueueKey>, GroupId, usize, Responder<Vec<MessageRef>>),
    PopCounts(Responder<PopCounts>),
    Pullers(GroupId, Responder<Vec<Puller>>),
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
    Histograms(Responder<Box<Recorder>>),
}

#[derive(Clone, Copy)]
pub enum OffsetScope {
    All,
    /// From the one id to the other, both included.
    Groups(GroupId, GroupId),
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
    /// Answers once a frame that is written from now on is committed, or else has taken too long.
    Commit(Responder<Result<(), Error>>),

    Status(Responder<LogStatus>),
    View(Responder<LogView>),
    /// How many bytes each of these slaves lacks, and the age of the oldest.
    Lags(Vec<u32>, Responder<Vec<(u64, Duration)>>),
    Unindexed(Responder<Unindexed>),
    Histograms(Responder<Box<Recorder>>),
}

pub struct LogStatus {
    /// The log does not know where retention has left its start, and gives 0.
    pub outline: Outline,
    pub progress: Progress,
    pub slaves: Vec<SlaveState>,
    pub replication: replication::Replication,
    /// Why the log takes no messages, if it lacks space or descriptors.
    pub shortage: Option<Arc<str>>,
    /// How long the oldest write in flight has waited for the disk.
    pub overdue: Duration,
}

pub enum ControlEvent {
    /// A Remoting request off the hot path, as its frame.
    Request(Caller, Vec<u8>),
    /// A Remoting request that is for the master, as its frame.
    Forward(Caller, Vec<u8>),
    /// The connection, if one waits for this, is told of the outcome.
    Create(Option<Arc<Peer>>, CreateRequest),
    /// The connection has sent a half message of this producer group. The caller awaits no reply.
    Transacting(Caller, String),
    /// What a gRPC thread or the archiver needs of the services.
    Serve(ServiceCommand, Responder<Result<(), Error>>),
    Disconnected(PeerId),
    /// A slave's fetch that memory cannot answer, as `SlaveReply::Cold` has it.
    ColdFetch(Caller, Cursor, LogOffset, Option<u64>),
    /// On a slave, a change to the catalog from the master's log.
    Copied(Change),
    /// Answers once the work of every earlier event has begun.
    Flush(Responder<()>),
}

pub enum ServiceCommand {
    Create(CreateRequest),
    /// A heartbeat of the client with this id.
    Join(Arc<Peer>, String, ClientRole),
    Leave(PeerId, String, ClientRole),
    Archive(ArchiveChange),
    /// Answers once all that has been logged is committed.
    Commit,
    /// Copies the message at this offset to a group's dead letters.
    DeadLetter {
        group: String,
        offset: LogOffset,
        by: Option<Arc<Account>>,
    },
}

pub enum GrpcEvent {
    Connect(GrpcAccepted),
    /// The replies of one turn of a shard.
    Replies(Vec<Reply>),
    Notify(Arc<Peer>, Notice),
    /// A message that this connection has received has been dealt with over another.
    EndLease(PeerId, Ack),
    /// A tool's question to the client with this id on this connection.
    Ask(PeerId, Arc<str>, Question, Responder<Result<String, Error>>),
    /// The calls so far, by method and outcome, and the leases.
    Count(Responder<GrpcCounts>),
    /// Answers once the last replies have left.
    Finish(Responder<()>),
}

pub struct GrpcAccepted {
    pub stream: TcpStream,
    pub id: PeerId,
    pub address: SocketAddr,
    pub permits: Vec<Permit>,
    /// There is no room for the connection, and its first calls are to be told this.
    pub refusal: Option<String>,
}

pub enum Question {
    /// The stacks of the client's threads.
    Stacks,
    /// Has the listener consume this record. The answer is empty, or else says what has failed.
    Consume(Bytes),
}

#[derive(Clone, Default)]
pub struct GrpcCounts {
    /// By the method's name, and the code of the outcome.
    pub calls: BTreeMap<(&'static str, i32), u64>,
    pub connections: usize,
    pub leases: usize,
}

pub enum SchedulerEvent {
    /// A frame that defers messages.
    Written(Arc<Applied>),
    Appended(Batch),
    Command(DeferredCommand, CommandResponder),
    /// The pending timers and half messages.
    Count(Responder<std::io::Result<[u64; 2]>>),
    /// The pending messages from this id on, with the records of one topic or of none.
    Page(DeferredId, Option<TopicId>, Responder<std::io::Result<Page>>),
    ProducerJoined,
    /// Takes up the timers and half messages that the store has, as a master does.
    Start,
    /// Answers once the commands that came before are done. The scheduler then idles.
    Stop(Responder<()>),
    /// The store has been opened again, while the scheduler was stopped.
    Reopened(Arc<DeferredStore>),
}
