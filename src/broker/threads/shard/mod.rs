//! A shard: one pinned thread that owns some connections and some queues, in a plain completion
//! loop. Nothing in it blocks.

mod appends;
mod connection;
mod connections;
mod input;
mod meter;
mod output;
mod paused;
mod queries;
mod relay;
mod requests;
mod slowed;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::Sender;
use crossbeam::queue::SegQueue;

use self::appends::Appends;
use self::connections::Connections;
use self::meter::Meter;
use self::paused::Paused;
use self::relay::Relay;
use self::requests::{Requests, Stop};
use self::slowed::Due;
use super::log::Log;
use crate::broker::api::{Caller, Error, PeerId, Reply, ReplyTo};
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::queues::{DeadLetterSite, Effect, Job, Queues, Request};
use crate::broker::features::routing::{AutoCreate, Tables};
use crate::broker::inboxes::{
    ControlEvent, ControlInbox, GrpcThreads, Lane, OffsetsResponder, Published, Relayed, Responder,
    RoleWatch, ShardEvent, Shards,
};
use crate::broker::{Config, Now};
use crate::message::LogOffset;
use crate::message::record::Host;
use crate::protocol::Decoder;
use crate::runtime::driver::{Completion, Driver};
use crate::store::Reader;
use crate::store::catalog::{Catalog, GroupOffset};
use crate::store::commit_log::IoId;

/// How long a shutdown waits for clients to read their last replies.
const LAST_REPLIES: Duration = Duration::from_secs(2);
/// Nothing announces that a client has read its replies, so the shard looks this often.
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// The most connections that one turn serves, so that replies and writes are not held up.
const CONNECTIONS_PER_TURN: usize = 64;
/// A turn that has read this much leaves the other connections to the next, so that the disk works
/// on one part while the shard parses another.
const SEND_BYTES_PER_TURN: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Token {
    Received(usize, PeerId),
    Sent(usize, PeerId),
    Log(IoId),
}

impl From<IoId> for Token {
    fn from(id: IoId) -> Self {
        Self::Log(id)
    }
}

enum Phase {
    Serving,
    /// Shutting down: no request is read, but those from other shards are still served.
    NotReading,
    /// The shard waits for its appends, and until this time for its replies to leave.
    Finishing(Instant, Responder<()>),
}

/// What a shard may use of the other threads.
#[derive(Clone)]
pub struct Handles {
    pub shards: Shards,
    pub control: ControlInbox,
    pub grpc: GrpcThreads,
    pub readers: Sender<Job>,
    /// `None` while the store is closed.
    pub reader: Option<Arc<Reader>>,
    pub catalog: Published<Catalog>,
    pub subscriptions: Published<Subscriptions>,
    pub role: RoleWatch,
    /// A slave cannot log the offsets that are committed on it, and leaves them here instead.
    pub slave_offsets: Arc<SegQueue<GroupOffset>>,
}

impl Handles {
    #[inline]
    fn indexed(&self) -> Option<LogOffset> {
        self.reader.as_ref().map(|reader| reader.indexed())
    }
}

pub struct Shard {
    index: usize,
    handles: Handles,
    auto_create: AutoCreate,
    store_host: Host,
    driver: Driver<Token>,
    connections: Connections,
    paused: Paused,
    decoder: Decoder,
    requests: Requests,
    relay: Relay,
    appends: Appends,
    queues: Queues<OffsetsResponder>,
    log: Option<Log>,
    meter: Meter,
    phase: Phase,
}

impl Shard {
    pub fn new(
        index: usize,
        (lane, queues, log): (Lane, Queues<OffsetsResponder>, Option<Log>),
        driver: Driver<Token>,
        handles: Handles,
        config: &Arc<Config>,
    ) -> Self {
        let Handles { shards, control, .. } = &handles;
        Self {
            index,
            auto_create: config.auto_create,
            store_host: config.advertise.into(),
            driver,
            connections: Connections::new(index, shards.clone(), control.clone(), config),
            paused: Paused::new(log.is_some()),
            decoder: Decoder::default(),
            requests: Requests::new(
                index,
                shards.clone(),
                lane.log.clone(),
                control.clone(),
                config,
            ),
            relay: Relay::new(handles.grpc.clone()),
            appends: Appends::new(lane, config),
            queues,
            log,
            meter: Meter::new(config.budget.max_counters() / shards.len(), Now::read()),
            phase: Phase::Serving,
            handles,
        }
    }

    pub fn run(mut self) {
        let mut completions = Vec::new();
        loop {
            let now = Now::read();
            let has_written = self.complete(&mut completions, now);
            // Events come before requests, so a pull sees every message that was acknowledged.
            self.read_events(now);
            self.queues.poll(now);
            self.apply_effects();
            self.release_slowed(now.instant);
            if self.relay.has_sends() {
                self.serve_relayed_sends(now);
            }
            if matches!(self.phase, Phase::Serving) {
                self.serve_connections(now);
            }
            self.end_pops(now);
            self.relay.flush();
            self.fire_deadlines(now);
            // The next write waits one turn for the sends that paused connections have ready.
            let log_waits = has_written && self.paused.any();
            let end = self.start_output(log_waits, now);
            self.meter.end_turn(now.instant, end);
            self.wait(&mut completions, log_waits, end);
        }
    }

    /// Starts the turn's write and replies, and the reads of paused connections. Returns the time.
    fn start_output(&mut self, log_waits: bool, now: Now) -> Instant {
        let served = Now { instant: Instant::now(), ..now };
        self.appends.flush(served.instant);
        let is_writing = match &mut self.log {
            Some(_) if log_waits => false,
            Some(log) => {
                log.step(&mut self.driver, served);
                log.is_writing()
            }
            None => !self.appends.is_idle(),
        };
        self.connections.flush(&mut self.driver, now.instant);
        let end = Instant::now();
        for (slot, id) in self.paused.take_due(is_writing, end) {
            self.connections.resume(slot, id, &mut self.driver, end);
        }
        end
    }

    /// True if the log has written a frame.
    fn complete(&mut self, completions: &mut Vec<Completion<Token>>, now: Now) -> bool {
        let mut has_written = false;
        for done in completions.drain(..) {
            match (done.token, &mut self.log) {
                (Token::Log(id), Some(log)) => {
                    has_written |= matches!(id, IoId::Frame(_));
                    log.complete(id, done.result, now);
                }
                _ => self.connections.complete(done, &mut self.driver, now.instant),
            }
        }
        if let Some(log) = self.log.as_mut().filter(|_| has_written) {
            log.pass_on_commits(&mut self.driver, now);
        }
        has_written
    }

    fn read_events(&mut self, now: Now) {
        self.meter.start_turn(now.instant);
        // Events that arrive meanwhile wait for the next turn.
        for _ in 0..self.handles.shards[self.index].len() {
            let Some(event) = self.handles.shards[self.index].pop() else { return };
            self.handle(event, now);
        }
    }

    #[inline]
    fn handle(&mut self, event: ShardEvent, now: Now) {
        let Self { connections, relay, queues, meter, handles, .. } = self;
        match event {
            ShardEvent::Connect(accepted) => connections.add(accepted, now.instant),
            ShardEvent::Logged(outcome) => self.appends.tell_watcher(outcome),
            ShardEvent::Appended(batch) => {
                meter.sends_committed(batch.timeline, batch.outcomes().len() as u64);
                queues.appended(&batch, now);
                self.appends.answer(batch, connections, now.instant, |it| relay.answer_send(it))
            }
            ShardEvent::Reply(reply) => deliver(reply, meter, connections, relay),
            ShardEvent::Created(peer, result) => connections.created(&peer, result),
            ShardEvent::Notify(peer, notice) if peer.grpc_thread.is_some() => {
                relay.notify(peer, notice)
            }
            ShardEvent::Notify(peer, notice) => connections.notify(&peer, &notice),
            ShardEvent::Relay(commands) => {
                for (caller, command) in commands {
                    match command {
                        Relayed::Send(send) => relay.take_send(caller, send),
                        Relayed::Request(request) => serve(queues, handles, caller, request, now),
                    }
                }
            }
            ShardEvent::Update(update) => meter.applied(
                &update,
                queues.apply(&update, handles.indexed().unwrap_or_default(), now),
            ),
            ShardEvent::Reset(_, responder) | ShardEvent::Raise(_, responder)
                if !matches!(self.phase, Phase::Serving) =>
            {
                drop(responder.send(Err(Error::shutting_down())))
            }
            ShardEvent::Reset(reset, responder) => queues.reset(reset, responder, now),
            ShardEvent::Raise(offsets, responder) => queues.raise(&offsets, responder, now),
            ShardEvent::Request(caller, request) => serve(queues, handles, caller, request, now),
            ShardEvent::Handoff(handoff) => queues.hand(handoff),
            ShardEvent::Query(query) => queries::answer(query, queues, meter, now.instant),
            ShardEvent::Forward(forwards, responder) => {
                self.requests.forwards = forwards;
                if forwards {
                    queues.answer_waiting_pops(now);
                    self.apply_effects();
                    self.appends.flush(now.instant);
                }
                _ = responder.send(());
            }
            ShardEvent::CloseQueues(responder) => {
                handles.reader = None;
                queues.close(now);
                self.apply_effects();
                _ = responder.send(());
            }
            ShardEvent::OpenQueues(reopened, reader) => {
                // The new log may give the ids that the counters go by to other topics and groups.
                meter.forget_traffic(now);
                (*queues, handles.reader) = (*reopened, Some(reader));
            }
            ShardEvent::StopReading(responder) => {
                self.phase = Phase::NotReading;
                _ = responder.send(());
            }
            ShardEvent::Finish(responder) => {
                self.phase = Phase::Finishing(now.instant + LAST_REPLIES, responder);
                queues.finish(now);
            }
        }
    }

    /// A shutdown keeps no reply back.
    #[inline]
    fn release_slowed(&mut self, now: Instant) {
        let until = matches!(self.phase, Phase::Serving).then_some(now);
        if self.appends.slowed.deadline().is_none_or(|at| until.is_some_and(|now| now < at)) {
            return;
        }
        let Self { appends, meter, connections, relay, .. } = self;
        for due in appends.slowed.take_due(until) {
            match due {
                Due::Reply(caller, answer) => {
                    deliver(caller.answer(answer), meter, connections, relay)
                }
                Due::Connection(slot, id) => connections.unblock(slot, id),
            }
        }
    }

    fn serve_relayed_sends(&mut self, now: Now) {
        if !matches!(self.phase, Phase::Serving) {
            return self.relay.refuse_sends(&Error::shutting_down());
        }
        let (catalog, subscriptions) =
            (self.handles.catalog.load(), self.handles.subscriptions.load());
        let tables = Tables::new(&catalog, &subscriptions, self.auto_create);
        self.relay.admit(&mut self.requests.admission, &tables, &mut self.appends, now);
    }

    fn serve_connections(&mut self, now: Now) {
        if !self.connections.has_work(self.takes_sends(now.instant)) {
            return;
        }
        let (catalog, subscriptions) =
            (self.handles.catalog.load(), self.handles.subscriptions.load());
        let tables = Tables::new(&catalog, &subscriptions, self.auto_create);
        let carried_over = self.appends.batch.bytes().len();
        for _ in 0..CONNECTIONS_PER_TURN {
            if self.appends.batch.bytes().len() - carried_over >= SEND_BYTES_PER_TURN {
                break;
            }
            let takes_sends = self.takes_sends(now.instant);
            let Some(connection) = self.connections.next_to_serve(takes_sends) else { break };
            let (slot, batch) = (connection.peer.slot, &self.appends.batch);
            let before = (batch.len(), batch.bytes().len());
            let stop =
                self.requests.serve(connection, &mut self.decoder, &tables, &mut self.appends, now);
            let batch = &self.appends.batch;
            let (sends, bytes) = (batch.len() - before.0, batch.bytes().len() - before.1);
            match stop {
                Ok(Stop::NeedsInput) if Paused::suits(sends, bytes) => self.paused.add(connection),
                Ok(Stop::NeedsInput) => {
                    _ = self.connections.receive(slot, &mut self.driver, now.instant)
                }
                Ok(Stop::NeedsCredit) => self.connections.await_credit(slot),
                Ok(Stop::Blocked) => {}
                Err(error) => {
                    tracing::warn!(
                        "closing the connection from {}: {error}",
                        connection.peer.address
                    );
                    self.connections.close(slot, error);
                }
            }
            for (caller, request) in self.requests.local.drain(..) {
                serve(&mut self.queues, &self.handles, caller, request, now);
            }
            self.apply_effects();
        }
    }

    /// Whether a send would be served now, if only by refusing it.
    fn takes_sends(&self, now: Instant) -> bool {
        self.appends.has_credit() || self.appends.is_stalled(now)
    }

    fn apply_effects(&mut self) {
        let serves_pop = self.queues.serves_pop();
        for effect in self.queues.effects() {
            match effect {
                Effect::Reply(reply) if reply.caller.reply_to.shard as usize == self.index => {
                    deliver(reply, &mut self.meter, &mut self.connections, &mut self.relay)
                }
                Effect::Reply(reply) => self.handles.shards.reply(reply),
                Effect::Read(job) => self.handles.readers.send(job).expect("readers never stop"),
                Effect::Log(mut offsets, responder) => {
                    // A slave keeps the offsets for its master instead.
                    let is_slave = self.handles.role.is_slave();
                    if is_slave {
                        offsets.drain(..).for_each(|it| self.handles.slave_offsets.push(it));
                    }
                    // The records of POP that a reset has made are in the batch already.
                    let is_barrier = serves_pop && responder.is_some() && !is_slave;
                    let logged = self.appends.log_offsets(&offsets, is_barrier);
                    _ = responder.map(|responder| responder.send(Ok(logged)));
                }
                Effect::Refuse(responder, error) => _ = responder.send(Err(error)),
                Effect::Hand(shard, it) => self.handles.shards[shard].post(ShardEvent::Handoff(it)),
                Effect::Append(append) => self.appends.log_pop(append),
                Effect::Create(it) => self.handles.control.post(ControlEvent::Create(None, it)),
            }
        }
    }

    /// Serves the turn's POPs, and adds its acks to the batch.
    fn end_pops(&mut self, now: Now) {
        if self.queues.serves_pop() {
            let (catalog, has_credit) = (&self.handles.catalog.load(), self.appends.has_credit());
            let site = DeadLetterSite { catalog, store_host: &self.store_host, has_credit };
            self.queues.end_turn(&site, now);
            self.apply_effects();
        }
    }

    fn fire_deadlines(&mut self, now: Now) {
        self.connections.sweep(&mut self.driver, now.instant);
        self.connections.retry_awaiting_memory(&mut self.driver, now.instant);
        if let Phase::Finishing(give_up_at, _) = self.phase
            && self.appends.is_idle()
            && (self.connections.all_delivered() || give_up_at <= now.instant)
            && let Phase::Finishing(_, responder) =
                std::mem::replace(&mut self.phase, Phase::NotReading)
        {
            _ = responder.send(());
        }
    }

    /// Submits the turn's operations, and sleeps if there is nothing else to do.
    fn wait(&mut self, completions: &mut Vec<Completion<Token>>, log_waits: bool, now: Instant) {
        let deadlines = [
            log_waits.then_some(now),
            self.paused.deadline(),
            self.appends.slowed.deadline(),
            self.connections.deadline(now),
            self.queues.deadline(now),
            self.log.as_ref().and_then(Log::deadline),
            self.appends.stall_at().filter(|at| *at > now),
            matches!(self.phase, Phase::Finishing(..)).then(|| now + LOOK_EVERY),
            (matches!(self.phase, Phase::Serving)
                && self.connections.has_work(self.takes_sends(now)))
            .then_some(now),
            (self.relay.has_sends() && self.takes_sends(now)).then_some(now),
        ];
        let timeout =
            deadlines.into_iter().flatten().min().map(|at| at.saturating_duration_since(now));
        let inbox = &self.handles.shards[self.index];
        let has_work = || !inbox.is_empty() || self.log.as_ref().is_some_and(Log::has_work);
        self.driver.turn(timeout, has_work, completions);
    }
}

#[inline]
fn deliver(reply: Reply, meter: &mut Meter, connections: &mut Connections, relay: &mut Relay) {
    meter.replied(&reply);
    match reply.caller.reply_to.slot {
        ReplyTo::RELAYED => relay.reply(reply),
        _ => connections.deliver(reply),
    }
}

#[inline]
fn serve(
    queues: &mut Queues<OffsetsResponder>,
    handles: &Handles,
    mut caller: Caller,
    request: Request,
    now: Now,
) {
    if let Some(group) = request.operation.reader() {
        caller.limiter = handles.catalog.load().read_limiters.get(&group).cloned();
    }
    match handles.indexed() {
        Some(indexed) => queues.serve(caller, request, indexed, now),
        None => handles.shards.reply(caller.answer(Error::store_is_closed())),
    }
}
