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
mod requests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::Sender;
use crossbeam::queue::SegQueue;

use self::appends::Appends;
use self::connections::Connections;
use self::meter::Meter;
use self::paused::Paused;
use self::requests::{Requests, Stop};
use super::log::Log;
use crate::broker::api::{Error, PeerId};
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::queues::{Effect, Job, Queues};
use crate::broker::features::routing::{AutoCreate, Tables};
use crate::broker::inboxes::{
    ControlInbox, Lane, Logged, Published, Responder, RoleWatch, ShardEvent, Shards,
};
use crate::broker::{Config, Now};
use crate::protocol::Decoder;
use crate::runtime::driver::{Completion, Driver};
use crate::store::catalog::{Catalog, GroupOffset};
use crate::store::commit_log::IoId;
use crate::store::{Descriptor, Reader};

/// How long a shutdown waits for clients to read their last replies.
const LAST_REPLIES: Duration = Duration::from_secs(2);
/// Nothing announces that they have, so it looks this often.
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
    Deaf,
    /// The shard waits for its appends, and until this time for its replies to leave.
    Finishing(Instant, Responder<()>),
}

/// What a shard may use of the other threads.
#[derive(Clone)]
pub struct Handles {
    pub shards: Shards,
    pub control: ControlInbox,
    pub readers: Sender<Job>,
    pub reader: Arc<Reader>,
    pub catalog: Published<Catalog>,
    pub subscriptions: Published<Subscriptions>,
    pub role: RoleWatch,
    /// A slave cannot log the offsets that are committed on it, and leaves them here instead.
    pub slave_offsets: Arc<SegQueue<GroupOffset>>,
}

pub struct Shard {
    index: usize,
    handles: Handles,
    auto_create: AutoCreate,
    driver: Driver<Token>,
    connections: Connections,
    paused: Paused,
    decoder: Decoder,
    requests: Requests,
    appends: Appends,
    queues: Queues,
    /// Scratch space for this shard's part of a committed frame.
    own_messages: Vec<Descriptor>,
    effects: Vec<Effect>,
    log: Option<Log>,
    meter: Meter,
    phase: Phase,
}

impl Shard {
    pub fn new(
        index: usize,
        (lane, queues, log): (Lane, Queues, Option<Log>),
        driver: Driver<Token>,
        handles: Handles,
        config: &Arc<Config>,
    ) -> Self {
        let Handles { shards, control, .. } = &handles;
        Self {
            index,
            auto_create: config.auto_create,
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
            appends: Appends::new(lane, config),
            queues,
            own_messages: Vec::new(),
            effects: Vec::new(),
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
            self.queues.poll(now.instant, &mut self.effects);
            self.apply_effects();
            if matches!(self.phase, Phase::Serving) {
                self.serve_connections(now);
            }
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
        let Self { connections, queues, effects, meter, handles, .. } = self;
        match event {
            ShardEvent::Connect(accepted) => connections.add(accepted, now.instant),
            ShardEvent::Appended(batch) => {
                meter.sends_committed(batch.timeline, batch.outcomes().len() as u64);
                self.appends.answer(batch, connections, &mut queues.offsets, now.instant)
            }
            ShardEvent::Reply(reply) => effects.push(Effect::Reply(reply)),
            ShardEvent::Created(peer, result) => connections.created(&peer, result),
            ShardEvent::Notify(peer, notice) => connections.notify(&peer, &notice),
            ShardEvent::Committed { offset, blocks, contents, at } => {
                let (owners, mut own) = (handles.shards.owners(), &contents.messages);
                if owners.shards > 1 {
                    self.own_messages.clear();
                    self.own_messages
                        .extend(own.iter().filter(|it| owners.of(it.queue) == self.index));
                    own = &self.own_messages;
                }
                meter.indexed(at, own.len());
                meter.traffic.stored(own);
                queues.commit(offset, blocks, own)
            }
            ShardEvent::Evict(below) => queues.evict(below, handles.reader.indexed()),
            ShardEvent::Minimums(minimums) => queues.set_minimums(&minimums),
            ShardEvent::TopicDeleted(topic) => {
                meter.traffic.remove_topic(topic);
                queues.remove_topic(topic, effects)
            }
            ShardEvent::GroupDeleted(group) => {
                meter.traffic.remove_group(group);
                queues.remove_group(group)
            }
            ShardEvent::Reset(_, responder) | ShardEvent::Raise(_, responder)
                if !matches!(self.phase, Phase::Serving) =>
            {
                drop(responder.send(Err(Error::shutting_down())))
            }
            // This shard's own lane keeps the new offsets in order with the commits around them.
            ShardEvent::Reset(reset, responder) => {
                let reset = queues.reset(reset, now.instant, effects);
                drop(responder.send(reset.map(|()| self.log_offsets())))
            }
            ShardEvent::Raise(offsets, responder) => {
                let raised = queues.raise(&offsets, now.instant);
                drop(responder.send(raised.map(|()| self.log_offsets())))
            }
            ShardEvent::Offsets(offsets) => queues.offsets.copy(&offsets),
            ShardEvent::MayBeBehind(may_be_behind) => queues.may_be_behind = may_be_behind,
            ShardEvent::Request(caller, request) => {
                assert_eq!(handles.shards.owners().of(request.queue), self.index, "one owner");
                queues.serve(caller, request, handles.reader.indexed(), now, effects)
            }
            ShardEvent::PeerLeft => queues.alarms.purge_soon(now.instant),
            ShardEvent::Query(query) => queries::answer(query, queues, meter, now.instant),
            ShardEvent::StopReading(responder) => {
                self.phase = Phase::Deaf;
                _ = responder.send(());
            }
            ShardEvent::Finish(responder) => {
                self.phase = Phase::Finishing(now.instant + LAST_REPLIES, responder);
                self.log_offsets();
            }
        }
    }

    /// Logs the offsets that have changed. A slave keeps them for its master instead.
    fn log_offsets(&mut self) -> Logged {
        let mut changed = self.queues.offsets.take_changed();
        if self.handles.role.is_slave() {
            changed.drain(..).for_each(|offset| self.handles.slave_offsets.push(offset));
        }
        self.appends.log_offsets(&changed)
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
                Ok(Stop::NeedsCredit) => self.connections.starve(slot),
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
                self.queues.serve(
                    caller,
                    request,
                    self.handles.reader.indexed(),
                    now,
                    &mut self.effects,
                );
            }
            self.apply_effects();
        }
    }

    /// Whether a send would be served now, if only by refusing it.
    fn takes_sends(&self, now: Instant) -> bool {
        self.appends.has_credit() || self.appends.is_stalled(now)
    }

    fn apply_effects(&mut self) {
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Reply(reply) if reply.caller.reply_to.shard as usize == self.index => {
                    self.meter.replied(&reply);
                    self.connections.deliver(reply)
                }
                Effect::Reply(reply) => self.handles.shards.reply(reply),
                Effect::Read(job) => self.handles.readers.send(job).expect("readers never stop"),
            }
        }
    }

    fn fire_deadlines(&mut self, now: Now) {
        self.connections.sweep(&mut self.driver, now.instant);
        self.connections.retry_cramped(&mut self.driver, now.instant);
        if self.queues.offsets.deadline().is_some_and(|at| at <= now.instant) {
            self.log_offsets();
        }
        if let Phase::Finishing(give_up_at, _) = self.phase
            && self.appends.is_idle()
            && (self.connections.all_delivered() || give_up_at <= now.instant)
            && let Phase::Finishing(_, responder) = std::mem::replace(&mut self.phase, Phase::Deaf)
        {
            _ = responder.send(());
        }
    }

    /// Submits the turn's operations, and sleeps if there is nothing else to do.
    fn wait(&mut self, completions: &mut Vec<Completion<Token>>, log_waits: bool, now: Instant) {
        let deadlines = [
            log_waits.then_some(now),
            self.paused.deadline(),
            self.connections.deadline(now),
            self.queues.alarms.deadline(),
            self.queues.has_put_off_pulls().then_some(now),
            self.queues.offsets.deadline(),
            self.log.as_ref().and_then(Log::deadline),
            self.appends.stall_at().filter(|at| *at > now),
            matches!(self.phase, Phase::Finishing(..)).then(|| now + LOOK_EVERY),
            (matches!(self.phase, Phase::Serving)
                && self.connections.has_work(self.takes_sends(now)))
            .then_some(now),
        ];
        let timeout =
            deadlines.into_iter().flatten().min().map(|at| at.saturating_duration_since(now));
        let inbox = &self.handles.shards[self.index];
        let has_work = || !inbox.is_empty() || self.log.as_ref().is_some_and(Log::has_work);
        self.driver.turn(timeout, has_work, completions);
    }
}
