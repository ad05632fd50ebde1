//! Serves the frames that have arrived on a connection: sends go into the batch, requests about a
//! queue to its owner, and the rest to the control thread.

use std::sync::Arc;
use std::time::Instant;

use super::appends::{self, Appends};
use super::connection::{Connection, Creation};
use crate::broker::Config;
use crate::broker::caller::Caller;
use crate::broker::exchange::{ControlLetter, Exchange, ShardLetter};
use crate::broker::queues::Request;
use crate::broker::send::Admission;
use crate::broker::topics::Wanted;
use crate::broker::wire::{self, Route, Tables};
use crate::protocol::{Command, Decoder, FrameError, Refusal, frame_len};

/// What a request is taken to hold in memory while it is away, beyond its frame.
const REQUEST_BYTES: usize = 256;

/// Why serving a connection stopped.
pub enum Stop {
    NeedsInput,
    /// Its next request is a send, and the log has no credit.
    NeedsCredit,
    /// It waits for something of its own: a creation, answers, or its peer to read.
    Blocked,
}

enum Step {
    Served,
    NeedsCredit,
    Create(Wanted),
}

pub struct Requests {
    shard: usize,
    exchange: Arc<Exchange>,
    admission: Admission,
    auto_create_topics: bool,
    /// Requests for this shard's own queues.
    pub local: Vec<(Caller, Request)>,
}

impl Requests {
    pub fn new(shard: usize, exchange: Arc<Exchange>, config: &Config) -> Self {
        let (admission, auto_create_topics) = (Admission::new(config), config.auto_create_topics);
        Self { shard, exchange, admission, auto_create_topics, local: Vec::new() }
    }

    pub fn serve(
        &mut self,
        connection: &mut Connection,
        decoder: &mut Decoder,
        tables: &Tables,
        appends: &mut Appends,
        now: Instant,
    ) -> Result<Stop, FrameError> {
        let input = std::mem::take(&mut connection.input);
        let stop = loop {
            let rest = &input[connection.taken..];
            if !connection.may_serve() {
                break Stop::Blocked;
            }
            let Some(frame) = frame_len(rest)?.and_then(|length| rest.get(..length)) else {
                break Stop::NeedsInput;
            };
            let command = decoder.decode(frame)?;
            match self.step(connection, &command, frame, tables, appends, now) {
                Ok(Step::Served) => {}
                Ok(Step::NeedsCredit) => break Stop::NeedsCredit,
                Ok(Step::Create(wanted)) => {
                    connection.creation = Creation::Awaited;
                    self.exchange
                        .to_control(ControlLetter::Create(connection.peer.clone(), wanted));
                    break Stop::Blocked;
                }
                Err(refusal) => refusal.write(command.head, &mut connection.output),
            }
            connection.taken += frame.len();
        };
        connection.input = input;
        Ok(stop)
    }

    #[inline]
    fn step(
        &mut self,
        connection: &mut Connection,
        command: &Command,
        frame: &[u8],
        tables: &Tables,
        appends: &mut Appends,
        now: Instant,
    ) -> Result<Step, Refusal> {
        if let Creation::Failed(refusal) = std::mem::take(&mut connection.creation) {
            return Err(refusal);
        }
        if command.head.is_reply() {
            // Go answers even one-way requests, and the broker sends no others.
            return Ok(Step::Served);
        }
        if wire::is_send(command.code()) {
            return self.send(connection, command, tables, appends, now);
        }
        if !wire::is_queue_request(command.code()) {
            let caller = caller(connection, command, frame.len(), now);
            self.exchange.to_control(ControlLetter::Request(caller, frame.to_vec()));
            return Ok(Step::Served);
        }
        match wire::route(command, connection.peer.id, tables) {
            Route::Create(wanted) => return Ok(Step::Create(wanted)),
            Route::Answer(answer) => {
                wire::write_answer(command.head, &answer, &mut connection.output)
            }
            Route::Owner(request) => {
                let caller = caller(connection, command, frame.len() / 8, now);
                match self.exchange.owner(request.queue) {
                    owner if owner == self.shard => self.local.push((caller, request)),
                    owner => {
                        self.exchange.shards[owner].post(ShardLetter::Request(caller, request))
                    }
                }
            }
        }
        Ok(Step::Served)
    }

    #[inline]
    fn send(
        &mut self,
        connection: &Connection,
        command: &Command,
        tables: &Tables,
        appends: &mut Appends,
        now: Instant,
    ) -> Result<Step, Refusal> {
        if !appends.has_credit() {
            return if appends.is_stalled(now) {
                Err(appends::stalled())
            } else {
                Ok(Step::NeedsCredit)
            };
        }
        let send = wire::send_request(command)?;
        self.admission.check(&send)?;
        let Some(topic) = tables.topic(send.topic) else {
            send.check_properties()?;
            return wire::wanted_topic(command, send.topic, self.auto_create_topics)
                .map(Step::Create);
        };
        let admitted = self.admission.admit(&send, topic, &connection.host, &mut appends.batch)?;
        appends.wait(&connection.peer, command.head, admitted, now);
        Ok(Step::Served)
    }
}

fn caller(
    connection: &mut Connection,
    command: &Command,
    held_bytes: usize,
    now: Instant,
) -> Caller {
    let credit_bytes = REQUEST_BYTES + held_bytes;
    connection.credit_used += credit_bytes;
    Caller {
        peer: connection.peer.clone(),
        request: command.head,
        credit_bytes,
        since: now,
        from_disk: false,
    }
}
