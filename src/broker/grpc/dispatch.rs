//! Gives each call a task, which reads its request, runs its method, and writes its reply.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use h2::RecvStream;
use http::{HeaderMap, Request};
use tokio::task::spawn_local;

use super::replies::{GrpcStatus, Responder};
use super::requests::Input;
use super::connection::Connection;
use super::context::Context;
use super::errors::{Outcome, no_lite_topics};
use super::front::Front;
use super::{acks, clients, deferred, incoming, receive, routes, send, telemetry};
use crate::broker::api::Error;
use crate::protocol::grpc::{Code, Method, Response, Status, StatusResponse};
use crate::runtime::memory::Charge;

/// The limit of a request that is not a send. It leaves room for the longest filter.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// What a call's stream, headers and task are taken to use.
const CALL_BYTES: usize = 1536;
/// So many calls of a connection are served however short memory is.
const LEAST_CALLS: usize = 4;

/// A call that counts against its connection's share of the budget.
struct Call {
    front: Rc<Front>,
    connection: Rc<Connection>,
    method: Method,
    headers: HeaderMap,
    _charge: Charge,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.connection.peer.request_bytes.fetch_sub(CALL_BYTES, Relaxed);
    }
}

pub fn start(
    front: &Rc<Front>,
    connection: &Rc<Connection>,
    request: Request<RecvStream>,
    responder: Responder,
) {
    let ((head, stream), peer) = (request.into_parts(), &connection.peer);
    let Some(method) = Method::of(head.uri.path()) else {
        return responder.fail(GrpcStatus::Unimplemented, "this method is not supported");
    };
    let used = peer.request_bytes.load(Relaxed);
    if used > LEAST_CALLS * CALL_BYTES && used / 2 > peer.budget.requests.free() {
        return refuse(front, method.path(), responder, Error::NoMemory("calls").into());
    }
    peer.request_bytes.fetch_add(CALL_BYTES, Relaxed);
    let (front, connection, _charge) =
        (front.clone(), connection.clone(), peer.budget.requests.charge(CALL_BYTES));
    let call = Call { front, connection, method, headers: head.headers, _charge };
    // Each method has a task of its own type, so that a send's is no larger than a send needs.
    macro_rules! unary {
        ($method:path) => {
            drop(spawn_local(call.unary(stream, responder, async |context, request| {
                $method(context, request).await
            })))
        };
    }
    match method {
        Method::SendMessage => drop(spawn_local(call.send(stream, responder))),
        Method::ReceiveMessage => drop(spawn_local(call.receive(stream, responder))),
        Method::Telemetry => drop(spawn_local(call.telemetry(stream, responder))),
        Method::AckMessage => unary!(acks::acknowledge),
        Method::ChangeInvisibleDuration => unary!(acks::change_invisible_time),
        Method::ForwardMessageToDeadLetterQueue => unary!(acks::give_up),
        Method::EndTransaction => unary!(deferred::end_transaction),
        Method::RecallMessage => unary!(deferred::recall),
        Method::QueryRoute => unary!(routes::route),
        Method::QueryAssignment => unary!(routes::assignment),
        Method::Heartbeat => unary!(clients::heartbeat),
        Method::NotifyClientTermination => unary!(clients::terminate),
        Method::SyncLiteSubscription => {
            refuse(&call.front, method.path(), responder, no_lite_topics())
        }
    }
}

/// Answers a call without reading its request.
pub fn refuse(front: &Front, path: &str, responder: Responder, status: Status) {
    match Method::of(path).inspect(|method| front.count(*method, status.code)) {
        Some(Method::Telemetry) | None => {
            responder.fail(telemetry::grpc_status(&status), &status.message)
        }
        Some(_) => responder.reply(&StatusResponse::from(status)),
    }
}

fn decode<Q: prost::Message + Default>(request: Bytes) -> Outcome<Q> {
    Q::decode(request).map_err(|why| Status::new(Code::BadRequest, why))
}

async fn only_request(input: &mut Input<'_>, limit: usize, too_large: Code) -> Outcome<Bytes> {
    let request = input.next(limit, too_large).await?;
    request.ok_or_else(|| Status::new(Code::BadRequest, "the call has no whole request"))
}

impl Call {
    fn context(&self) -> Outcome<Context<'_>> {
        Context::new(&self.front, &self.connection, self.method, &self.headers)
    }

    fn input(&self, stream: RecvStream) -> Input<'_> {
        Input::new(stream, &self.connection.peer, &self.connection.input_bytes)
    }

    fn reply(&self, responder: Responder, outcome: Outcome<impl Response>) {
        match outcome {
            Ok(reply) => {
                self.front.count(self.method, reply.status().map_or(0, |it| it.code));
                responder.reply(&reply);
            }
            Err(status) => refuse(&self.front, self.method.path(), responder, status),
        }
    }

    async fn unary<Q: prost::Message + Default, R: Response>(
        self,
        stream: RecvStream,
        responder: Responder,
        method: impl AsyncFnOnce(&Context, Q) -> Outcome<R>,
    ) {
        let serving = async {
            let (context, mut input) = (self.context()?, self.input(stream));
            let request =
                only_request(&mut input, MAX_REQUEST_BYTES, Code::PayloadTooLarge).await?;
            method(&context, decode(request)?).await
        };
        self.reply(responder, serving.await);
    }

    async fn send(self, stream: RecvStream, responder: Responder) {
        let serving = async {
            let (context, mut input) = (self.context()?, self.input(stream));
            let max_body_bytes = self.front.config().max_body_bytes;
            let limit = max_body_bytes + incoming::MAX_OVERHEAD_BYTES;
            let request = only_request(&mut input, limit, Code::MessageBodyTooLarge).await?;
            let request =
                incoming::decode(request, max_body_bytes, |bytes| input.charge_for(bytes))?;
            send::send(&context, request).await
        };
        self.reply(responder, serving.await);
    }

    async fn receive(self, stream: RecvStream, mut responder: Responder) {
        let serving = async {
            let (context, mut input) = (self.context()?, self.input(stream));
            let request =
                only_request(&mut input, MAX_REQUEST_BYTES, Code::PayloadTooLarge).await?;
            receive::receive(&context, decode(request)?).await
        };
        let outcome = tokio::select! {
            biased;
            () = responder.cancelled() => return,
            outcome = serving => outcome,
        };
        match outcome {
            Ok(delivery) => {
                self.front.count(self.method, delivery.code.into());
                delivery.send(&self.connection, responder).await
            }
            Err(status) => refuse(&self.front, self.method.path(), responder, status),
        }
    }

    async fn telemetry(self, stream: RecvStream, responder: Responder) {
        match self.context() {
            Ok(context) => telemetry::serve(context, self.input(stream), responder).await,
            Err(status) => refuse(&self.front, self.method.path(), responder, status),
        }
    }
}
