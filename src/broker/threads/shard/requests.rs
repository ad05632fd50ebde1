//! Serves the frames that have arrived on a connection: sends go into the batch, requests about a
//! queue to its owner, and the rest to the control thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::appends::Appends;
use super::connection::{Connection, Creation};
use super::slowed::Due;
use crate::access::{Account, Rules, Security, gate};
use crate::broker::api::{Answer, Caller, CreateRequest, RequestTag, Send};
use crate::broker::features::filter::recent::RecentFilters;
use crate::broker::features::queues::{Ack, Request};
use crate::broker::features::routing::{Route, Tables};
use crate::broker::features::send::{self, Admission, SendLimits, Submitted};
use crate::broker::inboxes::{ControlEvent, ControlInbox, LogEvent, LogInbox, ShardEvent, Shards};
use crate::broker::refusals::RequestKind;
use crate::broker::remoting::{self, Inbound, request_tag};
use crate::broker::{Config, Now};
use crate::limit::Limiter;
use crate::protocol::{Command, Decoder, FrameError, Refusal, RequestCode, frame_len};

/// The memory of a request about a queue while it is away, if its frame is of the usual size.
const QUEUE_REQUEST_BYTES: usize = 256;
const USUAL_FRAME_BYTES: usize = 512;
/// The memory of a send whose reply is kept back.
const SLOWED_SEND_BYTES: usize = 512;
/// The memory of a task on the control thread, beside its frame.
const TASK_BYTES: usize = 2 << 10;

/// Why serving a connection stopped.
pub enum Stop {
    NeedsInput,
    /// The connection's next request is a send, and the log has no credit.
    NeedsCredit,
    /// The connection waits for something of its own: a creation, answers, or its peer to read.
    Blocked,
}

enum Step {
    Served,
    NeedsCredit,
    Create(CreateRequest),
    /// Earlier sends are still on their way to the master.
    Blocked,
    /// A one-way send is over a limit, so its connection rests until this time. One that is far over
    /// has not been served.
    Slowed {
        until: Instant,
        is_served: bool,
    },
}

pub struct Requests {
    shard: usize,
    shards: Shards,
    log: LogInbox,
    control: ControlInbox,
    security: Arc<Security>,
    pub admission: Admission,
    filters: RecentFilters,
    random: fastrand::Rng,
    /// The broker's name.
    broker: String,
    /// Requests for this shard's own queues.
    pub local: Vec<(Caller, Request)>,
    /// Whether the requests that need a master are passed on.
    pub forwards: bool,
}

impl Requests {
    pub fn new(
        shard: usize,
        shards: Shards,
        log: LogInbox,
        control: ControlInbox,
        config: &Config,
    ) -> Self {
        let filter_bytes = config.budget.recent_filter_bytes() / shards.len();
        let filters = RecentFilters::new(&config.budget.requests, filter_bytes);
        let settings = send::Settings {
            store_host: config.advertise.into(),
            max_body_bytes: config.max_body_bytes,
            segment_bytes: config.store.segment_bytes,
            deferred: config.deferred.clone(),
        };
        let admission = Admission::new(settings, &config.cluster, fastrand::Rng::new());
        let (security, broker) = (config.security.clone(), config.name.clone());
        let (random, local) = Default::default();
        Self {
            shard,
            shards,
            log,
            control,
            security,
            admission,
            filters,
            random,
            broker,
            local,
            forwards: false,
        }
    }

    pub fn serve(
        &mut self,
        connection: &mut Connection,
        decoder: &mut Decoder,
        tables: &Tables,
        appends: &mut Appends,
        now: Now,
    ) -> Result<Stop, FrameError> {
        let input = std::mem::take(&mut connection.input.bytes);
        let rules = self.security.rules();
        let stop = loop {
            let rest = &input[connection.input.taken..];
            if !connection.may_serve() {
                break Stop::Blocked;
            }
            let Some(frame) = frame_len(rest)?.and_then(|length| rest.get(..length)) else {
                break Stop::NeedsInput;
            };
            let command = decoder.decode(frame)?;
            let mut limiter = None;
            if let Some(rules) = &rules {
                let Some(account) = pass_gate(&self.security, rules, &command, connection) else {
                    connection.input.taken += frame.len();
                    continue;
                };
                limiter = account.and_then(|it| it.send_limiter.as_deref());
            }
            match self.step(connection, (&command, frame, limiter), tables, appends, now) {
                Ok(Step::Slowed { until, is_served }) => {
                    connection.input.taken += if is_served { frame.len() } else { 0 };
                    connection.to_serve = true;
                    appends
                        .slowed
                        .add(until, Due::Connection(connection.peer.slot, connection.peer.id));
                    break Stop::Blocked;
                }
                Ok(Step::Served) => {}
                Ok(Step::NeedsCredit) => break Stop::NeedsCredit,
                Ok(Step::Blocked) => break Stop::Blocked,
                Ok(Step::Create(request)) => {
                    connection.creation = Creation::Awaited;
                    self.control.post(ControlEvent::Create(Some(connection.peer.clone()), request));
                    break Stop::Blocked;
                }
                Err(refusal) => {
                    let kind = if command.code().is_send() {
                        RequestKind::Send
                    } else {
                        RequestKind::Other
                    };
                    appends.writer.refuse(
                        kind,
                        command.head,
                        &refusal,
                        &mut connection.output.bytes,
                    )
                }
            }
            connection.input.taken += frame.len();
        };
        connection.input.bytes = input;
        Ok(stop)
    }

    #[inline]
    fn step(
        &mut self,
        connection: &mut Connection,
        (command, frame, limiter): (&Command, &[u8], Option<&Limiter>),
        tables: &Tables,
        appends: &mut Appends,
        now: Now,
    ) -> Result<Step, Refusal> {
        let creation = std::mem::take(&mut connection.creation);
        if (self.forwards || connection.has_forwarded) && command.code().needs_master() {
            if let Some(step) = self.forward(connection, command, frame, now) {
                return Ok(step);
            }
        } else if command.code() == RequestCode::FORWARD_FOR && !command.head.is_reply() {
            return connection.stand_for(command).map(|()| Step::Served);
        }
        if let Creation::Failed(error) = creation {
            return Err(error.into());
        }
        let peer = &connection.peer;
        let caller =
            |bytes| Caller::new(peer.clone(), request_tag(command.head), bytes, now.instant);
        let mut bytes = QUEUE_REQUEST_BYTES + frame.len().saturating_sub(USUAL_FRAME_BYTES);
        let route = match remoting::read(command, frame.len(), &self.broker, now.wall)? {
            Inbound::Send(send) => {
                let limits = SendLimits::of(tables, send.topic, limiter);
                return self.send(connection, (command, &send, limits), tables, appends, now);
            }
            Inbound::Queue(command) => tables.route(command, peer.id, &mut self.filters)?,
            Inbound::Pop(command) => {
                tables.route_pop(command, &mut self.filters, &mut self.random)?
            }
            Inbound::Ack(command, extension) => tables.route_ack(command, extension)?,
            Inbound::Acks(batch) => {
                let route = tables.route_acks(batch.commands(), self.shards.owners())?;
                bytes += batch.messages() * size_of::<Ack>();
                route
            }
            Inbound::Fetch(from) => {
                self.log.post(LogEvent::Fetch(caller(QUEUE_REQUEST_BYTES), from));
                return Ok(Step::Served);
            }
            Inbound::Confirm(progress) => {
                self.log.post(LogEvent::Confirm(caller(QUEUE_REQUEST_BYTES), progress));
                return Ok(Step::Served);
            }
            Inbound::Control => {
                let caller = caller(TASK_BYTES + frame.len());
                self.control.post(ControlEvent::Request(caller, frame.to_vec()));
                return Ok(Step::Served);
            }
        };
        match route {
            Route::Create(request) => return Ok(Step::Create(request)),
            Route::Owner(request) => match self.shards.owners().of(request.queue) {
                owner if owner == self.shard => self.local.push((caller(bytes), request)),
                owner => self.shards[owner].post(ShardEvent::Request(caller(bytes), request)),
            },
        }
        Ok(Step::Served)
    }

    /// `None` once this node serves the connection's writes itself again.
    #[cold]
    fn forward(
        &self,
        connection: &mut Connection,
        command: &Command,
        frame: &[u8],
        now: Now,
    ) -> Option<Step> {
        let peer = &connection.peer;
        if command.head.is_reply() {
            return None;
        } else if !self.forwards {
            connection.has_forwarded = peer.forwarded_sends.load(Relaxed) > 0;
            return connection.has_forwarded.then_some(Step::Blocked);
        }
        connection.has_forwarded = true;
        peer.forwarded_sends.fetch_add(command.code().is_send().into(), Relaxed);
        let (tag, bytes) = (request_tag(command.head), QUEUE_REQUEST_BYTES + 2 * frame.len());
        let caller = Caller::new(peer.clone(), tag, bytes, now.instant);
        self.control.post(ControlEvent::Forward(caller, frame.to_vec()));
        Some(Step::Served)
    }

    #[inline]
    fn send(
        &mut self,
        Connection { peer, host, .. }: &Connection,
        (command, send, limits): (&Command, &Send, Option<SendLimits>),
        tables: &Tables,
        appends: &mut Appends,
        now: Now,
    ) -> Result<Step, Refusal> {
        if !appends.has_credit() && appends.is_stalled(now.instant) {
            return Err(Appends::stalled().into());
        } else if !appends.has_credit() {
            return Ok(Step::NeedsCredit);
        }
        let (tag, records) = (request_tag(command.head), appends.batch.records());
        let slowed = || Caller::new(peer.clone(), tag, SLOWED_SEND_BYTES, now.instant);
        if let Some(over) = limits.as_ref().and_then(|it| it.far_over(now.instant)) {
            if !tag.awaits_reply() {
                return Ok(Step::Slowed { until: over.until, is_served: false });
            }
            let mut reply = Vec::new();
            appends.writer.not_stored(tag, over.refuse(), &mut reply);
            appends.slowed.add(over.until, Due::Reply(slowed(), Answer::Encoded(reply)));
            return Ok(Step::Served);
        }
        let admitted =
            match self.admission.submit(send, tables, host, &mut appends.batch, now.wall)? {
                Submitted::Admitted(admitted) => admitted,
                Submitted::Create(request) => return Ok(Step::Create(request)),
                Submitted::UnknownTopic => {
                    let (template, queues) = remoting::topic_template(command)?;
                    return Ok(Step::Create(tables.missing_topic(send.topic, template, queues)?));
                }
            };
        if let Some(group) = admitted.receipt.as_ref().and_then(|it| it.producer_group.clone()) {
            let bytes = QUEUE_REQUEST_BYTES + group.len();
            let caller = Caller::new(peer.clone(), RequestTag::default(), bytes, now.instant);
            self.control.post(ControlEvent::Transacting(caller, group));
        }
        let messages = appends.batch.records() - records;
        let due = limits.and_then(|it| it.charge(messages, send.body.len(), now.instant));
        if let Some(due) = due.filter(|_| tag.awaits_reply()) {
            appends.wait_until(slowed(), admitted, due);
            return Ok(Step::Served);
        }
        appends.wait(peer.reply_to(tag), admitted, now.instant);
        Ok(due.map_or(Step::Served, |until| Step::Slowed { until, is_served: true }))
    }
}

/// Every frame comes through here first. A request that may not pass is answered, and gives `None`.
/// One that may gives its account.
#[inline(never)]
fn pass_gate<'a>(
    security: &Security,
    rules: &'a Rules,
    command: &Command,
    connection: &mut Connection,
) -> Option<Option<&'a Account>> {
    let peer = &connection.peer;
    // Clients do not sign replies. A reply counts only for a call that was made on its connection.
    if command.head.is_reply() {
        return peer.account.get().map(|_| None);
    }
    let verdict = rules.authenticate(command).and_then(|account| {
        peer.account.get_or_init(|| account.clone());
        gate::at_broker(account, command).map(|()| Some(&**account))
    });
    verdict
        .inspect_err(|refusal| {
            security.note_denial(command, peer.address, refusal);
            refusal.write(command.head, &mut connection.output.bytes);
            connection.creation = Creation::None;
        })
        .ok()
}
