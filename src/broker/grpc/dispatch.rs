//! Gathers each call's request, and gives it a task, which runs its method and writes its reply.

use bytes::Bytes;
use tokio::task::spawn_local;

use super::call::{Call, Reading, Stage};
use super::connection::Connection;
use super::context::{Context, admit};
use super::engine::GIVE_BACK;
use super::errors::{Outcome, ensure, no_lite_topics};
use super::front::{Dispatcher, Job};
use super::{acks, clients, deferred, incoming, receive, routes, send, telemetry};
use crate::protocol::grpc::*;
use crate::protocol::http2::frame::CANCEL;
use crate::protocol::http2::{Event, StreamId};

/// The limit of a request that is not a send. It leaves room for the longest filter.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// The longest requests of a Telemetry stream are the stacks of a client's threads.
const MAX_COMMAND_BYTES: usize = 1 << 20;

impl Dispatcher {
    /// With a `refusal`, each call is answered with that.
    pub fn take(&self, event: Event<HEADER_COUNT>, refusal: Option<&Status>) {
        match event {
            Event::Opened(stream, headers, ends) => {
                self.open(stream, Headers(headers), ends, refusal);
                if ends {
                    self.read(stream, &[], true);
                }
            }
            Event::Data(stream, data, ends) => self.read(stream, data, ends),
            Event::Reset(stream, CANCEL) => {
                for ack in self.connection.missed(stream) {
                    self.front.engine.tell(&self.connection.peer, ack, Some(GIVE_BACK));
                }
            }
            Event::Reset(..) => {}
        }
    }

    /// Follows up on the streams that have closed.
    pub fn settle(&self) {
        let Connection { wire, .. } = &*self.connection;
        let mut closed = std::mem::take(&mut wire.http2().closed);
        for (stream, stage, is_complete) in closed.drain(..) {
            match stage {
                Stage::Delivering(it) if is_complete => self.connection.delivered(stream, *it),
                Stage::Serving(Some(task)) => task.abort(),
                Stage::Reading(it) if it.call.method == Method::Telemetry => {
                    telemetry::ended(&self.connection, &it.call)
                }
                _ => {}
            }
        }
        wire.http2().closed = closed;
    }

    fn open(&self, stream: StreamId, headers: Headers, ends: bool, refusal: Option<&Status>) {
        let Connection { wire, peer, input_bytes, pulse, .. } = &*self.connection;
        pulse.since_call.set(0);
        let Some(method) = Method::of(&headers[Header::Path]) else {
            wire.http2().accept(stream, ends, Stage::Serving(None));
            let status = (GrpcStatus::Unimplemented, "this method is not supported");
            return wire.respond(stream, Vec::new(), Stage::Serving(None), status);
        };
        let begin = || {
            refusal.map_or(Ok(()), |status| Err(status.clone()))?;
            let mut call = Call::new(stream, method, headers, peer, input_bytes)?;
            admit(&self.front, &self.connection, &mut call)?;
            if method == Method::Telemetry {
                telemetry::open(&self.context(&call), stream)?;
            }
            Ok(Box::new(Reading { call, bytes: Vec::new(), sweeps: 0 }))
        };
        match begin() {
            Ok(reading) => wire.http2().accept(stream, ends, Stage::Reading(reading)),
            Err(status) => {
                wire.http2().accept(stream, ends, Stage::Serving(None));
                self.refuse(stream, method, status);
            }
        }
    }

    fn read(&self, stream: StreamId, data: &[u8], ends: bool) {
        let mut http2 = self.connection.wire.http2();
        let Some(stage) = http2.user(stream) else { return };
        let Stage::Reading(reading) = stage else { return };
        let method = reading.call.method;
        let added = reading.add(data, self.limit(method));
        if method == Method::Telemetry {
            let outcome = added.and_then(|()| self.start_commands(reading));
            drop(http2);
            if outcome.is_err() {
                telemetry::end(&self.front, &self.connection, stream, outcome);
            } else if ends {
                let Self { front, connection } = self.clone();
                spawn_local(async move {
                    let _turn = connection.in_order.lock().await;
                    telemetry::end(&front, &connection, stream, Ok(()));
                });
            }
            return;
        }
        let (length, read) = (framing::length(&reading.bytes), reading.bytes.len());
        let is_one =
            if ends { length == Some(read) } else { length.is_none_or(|length| read <= length) };
        match added
            .and_then(|()| ensure(is_one, Code::BadRequest, "the call must have one whole request"))
        {
            Ok(()) if !ends => {}
            Ok(()) => {
                let Stage::Reading(reading) = std::mem::replace(stage, Stage::Serving(None)) else {
                    return;
                };
                let request = Bytes::from(reading.bytes).split_off(framing::PREFIX_BYTES);
                *stage = self.clone().start(reading.call, request);
            }
            Err(status) => {
                drop(http2);
                self.refuse(stream, method, status);
            }
        }
    }

    fn limit(&self, method: Method) -> (usize, Code) {
        match method {
            Method::SendMessage => (
                self.front.config().max_body_bytes + incoming::MAX_OVERHEAD_BYTES,
                Code::MessageBodyTooLarge,
            ),
            Method::Telemetry => (MAX_COMMAND_BYTES, Code::PayloadTooLarge),
            _ => (MAX_REQUEST_BYTES, Code::PayloadTooLarge),
        }
    }

    /// Each whole request of a Telemetry stream gets a task, as a call does.
    fn start_commands(&self, reading: &mut Reading) -> Outcome<()> {
        let mut taken = 0;
        for command in framing::messages(&reading.bytes) {
            let mut call = reading.call.again()?;
            // The rules may have changed since the stream was opened.
            admit(&self.front, &self.connection, &mut call)?;
            call.charge_input(command.len())?;
            self.clone().start(call, Bytes::copy_from_slice(command));
            taken += framing::PREFIX_BYTES + command.len();
        }
        if taken > 0 {
            (reading.bytes, reading.sweeps) = (reading.bytes.split_off(taken), 0);
            self.connection.pulse.since_call.set(0);
        }
        Ok(reading.call.charge_input(reading.bytes.len())?)
    }

    fn start(self, call: Call, request: Bytes) -> Stage {
        macro_rules! serving {
            ($method:path) => {
                async |Job(to, call, request)| {
                    let serving = async { $method(&to.context(&call), decode(request)?).await };
                    to.reply(&call, serving.await);
                }
            };
        }
        let (front, method, job) = (self.front.clone(), call.method, Job(self, call, request));
        macro_rules! unary {
            ($method:path) => {
                drop(spawn_local(serving!($method)(job)))
            };
        }
        match method {
            Method::ReceiveMessage => {
                return Stage::Serving(Some(spawn_local(job.receive()).abort_handle()));
            }
            Method::SendMessage => front.senders.start(job, Job::send),
            Method::AckMessage => front.ackers.start(job, serving!(acks::acknowledge)),
            Method::Telemetry => drop(spawn_local(job.command())),
            Method::ChangeInvisibleDuration => unary!(acks::change_invisible_time),
            Method::ForwardMessageToDeadLetterQueue => unary!(acks::give_up),
            Method::EndTransaction => unary!(deferred::end_transaction),
            Method::RecallMessage => unary!(deferred::recall),
            Method::QueryRoute => unary!(routes::route),
            Method::QueryAssignment => unary!(routes::assignment),
            Method::Heartbeat => unary!(clients::heartbeat),
            Method::NotifyClientTermination => unary!(clients::terminate),
            Method::SyncLiteSubscription => unary!(refuse_lite_topics),
        }
        Stage::Serving(None)
    }

    fn context<'a>(&'a self, call: &'a Call) -> Context<'a> {
        Context::new(&self.front, &self.connection, call)
    }

    pub fn refuse(&self, stream: StreamId, method: Method, status: Status) {
        self.front.count(method, status.code);
        let wire = &self.connection.wire;
        match method {
            Method::Telemetry => wire.respond(
                stream,
                Vec::new(),
                Stage::Serving(None),
                (telemetry::grpc_status(&status), &status.message),
            ),
            _ => wire.reply(stream, &StatusResponse::from(status)),
        }
    }

    fn reply(&self, call: &Call, outcome: Outcome<impl Response>) {
        match outcome {
            Ok(reply) => {
                self.front.count(call.method, reply.status().map_or(0, |it| it.code));
                self.connection.wire.reply(call.stream, &reply);
            }
            Err(status) => self.refuse(call.stream, call.method, status),
        }
    }
}

impl Job {
    async fn send(self) {
        let Self(to, mut call, request) = self;
        let serving = async {
            let max_body_bytes = to.front.config().max_body_bytes;
            let request =
                incoming::decode(request, max_body_bytes, |bytes| call.charge_input(bytes))?;
            send::send(&to.context(&call), request).await
        };
        let outcome = serving.await;
        to.reply(&call, outcome);
    }

    async fn receive(self) {
        let Self(to, call, request) = self;
        match async { receive::receive(&to.context(&call), decode(request)?).await }.await {
            Ok(receive::ReceiveReply { code, frames, stage }) => {
                to.front.count(call.method, code.into());
                to.connection.wire.respond(call.stream, frames, stage, (GrpcStatus::Ok, ""));
            }
            Err(status) => to.refuse(call.stream, call.method, status),
        }
    }

    async fn command(self) {
        let Self(to, call, request) = self;
        let _turn = to.connection.in_order.lock().await;
        let serving =
            async { telemetry::take(&to.context(&call), call.stream, decode(request)?).await };
        if let refused @ Err(_) = serving.await {
            telemetry::end(&to.front, &to.connection, call.stream, refused);
        }
    }
}

async fn refuse_lite_topics(_: &Context<'_>, _: ()) -> Outcome<StatusResponse> {
    Err(no_lite_topics())
}

fn decode<Q: prost::Message + Default>(request: Bytes) -> Outcome<Q> {
    Q::decode(request).map_err(|why| Status::new(Code::BadRequest, why))
}
