//! The Telemetry stream, which a client keeps open. It carries Settings both ways, and the broker's
//! questions: checks of transactions, and what tools want to know.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::call::Call;
use super::connection::{Client, Connection};
use super::context::Context;
use super::errors::Outcome;
use super::front::Front;
use super::{handle, outgoing, settings};
use crate::access::Right;
use crate::broker::api::{Error, Notice, Peer, PeerId};
use crate::broker::inboxes::Question;
use crate::message::record::Record;
use crate::protocol::grpc::*;
use crate::protocol::http2::StreamId;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// A stream that fails has no reply that clients would read, so it ends with one of gRPC's statuses.
pub fn grpc_status(status: &Status) -> GrpcStatus {
    match status.code() {
        Code::Unauthorized => GrpcStatus::Unauthenticated,
        Code::TooManyRequests => GrpcStatus::ResourceExhausted,
        Code::Unsupported => GrpcStatus::Unimplemented,
        code if code >= Code::InternalServerError => GrpcStatus::Unavailable,
        _ => GrpcStatus::InvalidArgument,
    }
}

/// A client has one stream, so an earlier one has been given up.
pub fn open(context: &Context, stream: StreamId) -> Outcome<()> {
    let Context { connection, client_id, .. } = *context;
    let earlier = connection.hear(client_id, |_, client| {
        client.cut_off_at = None;
        client.telemetry.replace(stream)
    })?;
    earlier
        .inspect(|earlier| connection.wire.write(*earlier, Vec::new(), Some((GrpcStatus::Ok, ""))));
    // Rust's client waits for the headers of the response before it does anything else.
    connection.wire.http2().begin(stream, RESPONSE_HEADERS);
    Ok(())
}

pub fn end(front: &Front, connection: &Connection, stream: StreamId, outcome: Outcome<()>) {
    let status = outcome.as_ref().err().map(|status @ Status { code, message }| {
        tracing::warn!("ending the Telemetry stream of {}: {message}", connection.peer.address);
        front.count(Method::Telemetry, *code);
        (grpc_status(status), &**message)
    });
    connection.wire.write(stream, Vec::new(), status.or(Some((GrpcStatus::Ok, ""))));
}

/// The stream of `call` has closed, from either side.
pub fn ended(connection: &Connection, call: &Call) {
    let mut clients = connection.clients.borrow_mut();
    if let Some(client) = clients.get_mut(&call.headers[Header::ClientId])
        && client.telemetry.take_if(|it| *it == call.stream).is_some()
    {
        client.cut_off_at = Some(Instant::now());
    }
}

pub async fn take(
    context: &Context<'_>,
    stream: StreamId,
    mut command: TelemetryCommand,
) -> Outcome<()> {
    let Context { front, connection, .. } = *context;
    if let Some(sent) = command.settings.take() {
        let settings = Some(settings::answer(context, sent).await?);
        if connection.peer.is_congested() {
            return Err(Error::TooManyUnreadReplies.into());
        }
        let reply = TelemetryCommand { status: Some(Status::ok()), settings, ..Default::default() };
        connection.wire.write(stream, framing::framed(&reply), None);
        front.count(Method::Telemetry, Code::Ok.into());
        return Ok(());
    }
    let nonce = command.thread_stack_trace.as_ref().map(|it| &it.nonce);
    let nonce = nonce.or(command.verify_message_result.as_ref().map(|it| &it.nonce));
    if let Some(asker) = nonce.and_then(|nonce| connection.questions.borrow_mut().remove(nonce)) {
        _ = asker.send(command);
    }
    Ok(())
}

/// Passes the check of a transaction to one of the connection's producers of its topic.
pub fn notify(front: &Front, peer: &Peer, notice: &Notice) {
    peer.in_transit.fetch_sub(notice.bytes(), Relaxed);
    let (Notice::CheckTransaction(half, record), Some(connection)) =
        (notice, front.connection(peer.id))
    else {
        return;
    };
    let (topic, rules) = (Record::stored(record).topic_name(), front.config().security.rules());
    let may_publish = |client: &Client| {
        let Some(rules) = &rules else { return true };
        let account = client.account.as_ref().and_then(|old| rules.successor(old));
        account.is_some_and(|it| it.check_found(Right::Publish, topic).is_ok())
    };
    let clients = connection.clients.borrow();
    let producers = clients
        .values()
        .filter(|it| it.topics().is_some_and(|all| all.contains(topic)) && may_publish(it));
    let Some(stream) = fastrand::choice(Vec::from_iter(producers.filter_map(|it| it.telemetry)))
    else {
        return;
    };
    let check = OrphanedTransaction {
        message: Some(outgoing::message(&record.clone().into())),
        transaction_id: handle::transaction_id(&front.config().name, *half),
    };
    let command =
        TelemetryCommand { recover_orphaned_transaction: Some(check), ..Default::default() };
    connection.wire.write(stream, framing::framed(&command), None);
}

/// Puts a tool's question to a client.
pub async fn ask(
    front: Rc<Front>,
    peer: PeerId,
    client_id: Arc<str>,
    question: Question,
) -> Result<String, Error> {
    let failed = |why| Error::failed(format_args!("the client {client_id:?} {why}"));
    let connection = front.connection(peer).ok_or_else(|| failed("has gone"))?;
    connection.peer.check_has_room()?;
    let (nonce, mut command) = (format!("{:x}", fastrand::u64(..)), TelemetryCommand::default());
    match question {
        Question::Stacks => command.print_thread_stack_trace = Some(Nonce { nonce: nonce.clone() }),
        Question::Consume(record) => {
            command.verify_message = Some(VerifyMessage {
                nonce: nonce.clone(),
                message: Some(outgoing::message(&record)),
            })
        }
    }
    let stream = connection.clients.borrow().get(&*client_id).and_then(|it| it.telemetry);
    let stream = stream.ok_or_else(|| failed("has no Telemetry stream"))?;
    connection.wire.write(stream, framing::framed(&command), None);
    let (asker, answer) = oneshot::channel();
    connection.questions.borrow_mut().insert(nonce.clone(), asker);
    drop(command);
    let answer = timeout(ANSWER_WITHIN, answer).await;
    connection.questions.borrow_mut().remove(&nonce);
    let TelemetryCommand { status, thread_stack_trace, .. } =
        answer.map_err(|_| failed("has not answered in 10 s"))?.map_err(|_| failed("has gone"))?;
    let failure = status
        .filter(|it| it.code() != Code::Ok)
        .map(|it| format!("code {} {}", it.code, it.message));
    Ok(failure.or(thread_stack_trace.and_then(|it| it.thread_stack_trace)).unwrap_or_default())
}
