//! The handles that send events. A thread is given only those of the inboxes that it may use.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::events::*;
use super::published::RoleWatch;
use crate::broker::api::{Answer, Error, Notice, Peer, PeerId, Reply};
use crate::broker::features::deferred::DeferredCommand;
use crate::broker::features::owners::Owners;
use crate::broker::features::queues::{Concluded, Job, Update};
use crate::runtime::inbox::Inbox;
use crate::store::commit_log::{Batch, Placed};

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

    /// Passes on the answer of a reader.
    pub fn conclude(&self, job: Job, answer: Answer) {
        match job.conclude(answer) {
            Concluded::Reply(reply) => self.reply(reply),
            Concluded::ToOwner(queue, it) => {
                self[self.owners().of(queue)].post(ShardEvent::Handoff(it))
            }
        }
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

    /// Under controllers, returns once all that this node has logged is sure to outlast a failover.
    /// That also shows that no other node has been the master since the call.
    pub async fn await_commit(&self, role: &RoleWatch) -> Result<(), Error> {
        match role.get().is_controlled {
            true => self.ask(LogEvent::Commit).await,
            false => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct ControlInbox(pub mpsc::UnboundedSender<ControlEvent>);

impl ControlInbox {
    pub fn post(&self, event: ControlEvent) {
        // The control thread stops listening only when the process is about to end.
        let _ = self.0.send(event);
    }

    /// The command is posted before this returns.
    pub fn serve(
        &self,
        command: ServiceCommand,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let (responder, outcome) = oneshot::channel();
        self.post(ControlEvent::Serve(command, responder));
        async { outcome.await.unwrap_or_else(|_| Err(Error::shutting_down())) }
    }

    /// Returns once the control thread has begun the work of every event that was posted before.
    pub async fn flush(&self) {
        let (responder, flushed) = oneshot::channel();
        self.post(ControlEvent::Flush(responder));
        _ = flushed.await;
    }
}

/// The inboxes of the gRPC threads. Without a listener there are none.
#[derive(Clone)]
pub struct GrpcThreads(pub Arc<[mpsc::UnboundedSender<GrpcEvent>]>);

impl GrpcThreads {
    /// The thread that has a gRPC connection.
    pub fn of(&self, connection: PeerId) -> usize {
        (connection.0 % self.0.len() as u64) as usize
    }

    pub fn post(&self, thread: usize, event: GrpcEvent) {
        self.0[thread].send(event).expect("gRPC threads end with the process");
    }

    /// Each thread's answer.
    pub async fn ask<T>(&self, event: impl Fn(Responder<T>) -> GrpcEvent) -> Vec<T> {
        let answers = (0..self.0.len()).map(|thread| {
            let (responder, answer) = oneshot::channel();
            self.post(thread, event(responder));
            answer
        });
        join_all(answers).await.into_iter().flatten().collect()
    }

    /// Puts a question to a client on `connection`, and returns its answer.
    pub async fn ask_client(
        &self,
        connection: PeerId,
        client_id: Arc<str>,
        question: Question,
    ) -> Result<String, Error> {
        let (responder, answer) = oneshot::channel();
        self.post(self.of(connection), GrpcEvent::Ask(connection, client_id, question, responder));
        answer.await.unwrap_or_else(|_| Err(Error::failed("the client has gone")))
    }
}

#[derive(Clone)]
pub struct SchedulerInbox(pub crossbeam::channel::Sender<SchedulerEvent>);

impl SchedulerInbox {
    /// The scheduler has the command before the first wait, so commands keep their order.
    pub async fn submit(
        &self,
        role: &RoleWatch,
        command: DeferredCommand,
    ) -> Result<Placed, Error> {
        role.check_is_master()?;
        let outcome = self.ask(|responder| SchedulerEvent::Command(command, responder));
        outcome.await.ok_or_else(Error::shutting_down)?
    }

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
