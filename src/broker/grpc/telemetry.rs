//! The Telemetry stream, which a client keeps open. It carries Settings both ways, and the broker's
//! questions: checks of transactions, and what tools want to know.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use h2::StreamId;
use prost::Message as _;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::replies::{GrpcStatus, Output, Responder};
use super::requests::Input;
use super::connection::Client;
use super::context::Context;
use super::errors::Outcome;
use super::front::Front;
use super::{handle, outgoing, settings};
use crate::access::Right;
use crate::broker::api::{Error, Notice, Peer, PeerId};
use crate::broker::inboxes::Question;
use crate::protocol::grpc::*;

/// The longest are the stacks of a client's threads.
const MAX_COMMAND_BYTES: usize = 1 << 20;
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

pub async fn serve(context: Context<'_>, mut input: Input<'_>, responder: Responder) {
    let Context { front, connection, client_id, .. } = context;
    // Rust's client waits for the head of the response before it does anything else.
    let Some(output) = responder.begin() else { return };
    let (id, mut output) = (output.id(), Some(output));
    let opened = connection.hear(client_id, |_, client| {
        client.cut_off_at = None;
        std::mem::swap(&mut client.telemetry, &mut output);
    });
    // A client has one stream, so an earlier one has been given up.
    output
        .take_if(|_| opened.is_ok())
        .iter_mut()
        .for_each(|earlier| earlier.end(GrpcStatus::Ok, ""));
    let outcome = match opened {
        Ok(()) => read_commands(&context, &mut input, id).await,
        Err(error) => Err(error.into()),
    };
    if let Some(client) = connection.clients.borrow_mut().get_mut(client_id)
        && let Some(own) = client.telemetry.take_if(|it| it.id() == id)
    {
        (output, client.cut_off_at) = (Some(own), Some(Instant::now()));
    }
    match (outcome, &mut output) {
        (Ok(()), Some(output)) => output.end(GrpcStatus::Ok, ""),
        (Err(status), Some(output)) => {
            let address = connection.peer.address;
            tracing::warn!(
                "refusing the Settings of client {client_id:?} at {address}: {}",
                status.message
            );
            front.count(Method::Telemetry, status.code);
            output.end(grpc_status(&status), &status.message);
        }
        (_, None) => {}
    }
}

async fn read_commands(
    context: &Context<'_>,
    input: &mut Input<'_>,
    stream: StreamId,
) -> Outcome<()> {
    while let Some(bytes) = input.next(MAX_COMMAND_BYTES, Code::PayloadTooLarge).await? {
        Box::pin(take_command(context, bytes, stream)).await?;
    }
    Ok(())
}

async fn take_command(context: &Context<'_>, bytes: bytes::Bytes, stream: StreamId) -> Outcome<()> {
    let Context { front, connection, method, headers, client_id, .. } = *context;
    let mut command =
        TelemetryCommand::decode(bytes).map_err(|why| Status::new(Code::BadRequest, why))?;
    if let Some(sent) = command.settings.take() {
        // The rules may have changed since the stream was opened.
        let settings =
            settings::answer(&Context::new(front, connection, method, headers)?, sent).await?;
        if connection.peer.is_congested() {
            return Err(Error::TooManyUnreadReplies.into());
        }
        let reply = TelemetryCommand {
            status: Some(Status::ok()),
            settings: Some(settings),
            ..Default::default()
        };
        let mut clients = connection.clients.borrow_mut();
        let output = clients.get_mut(client_id).and_then(|it| it.telemetry.as_mut());
        output
            .filter(|it| it.id() == stream)
            .into_iter()
            .for_each(|it| it.write(framing::framed(&reply)));
        front.count(method, Code::Ok.into());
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
    let (topic, rules) = (outgoing::record(record).topic_name(), front.config().security.rules());
    let may_publish = |client: &Client| {
        let Some(rules) = &rules else { return true };
        let account = client.account.as_ref().and_then(|old| rules.successor(old));
        account.is_some_and(|it| it.check_found(Right::Publish, topic).is_ok())
    };
    let mut clients = connection.clients.borrow_mut();
    let producers = clients
        .values_mut()
        .filter(|it| it.topics().is_some_and(|all| all.contains(topic)) && may_publish(it));
    let outputs: Vec<&mut Output> = producers.filter_map(|it| it.telemetry.as_mut()).collect();
    let Some(output) = fastrand::choice(outputs) else { return };
    let check = OrphanedTransaction {
        message: Some(outgoing::message(&record.clone().into())),
        transaction_id: handle::transaction_id(&front.config().name, *half),
    };
    output.write(framing::framed(&TelemetryCommand {
        recover_orphaned_transaction: Some(check),
        ..Default::default()
    }));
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
    let write = |client: &mut Client| {
        client.telemetry.as_mut().map(|it| it.write(framing::framed(&command)))
    };
    connection
        .clients
        .borrow_mut()
        .get_mut(&*client_id)
        .and_then(write)
        .ok_or_else(|| failed("has no Telemetry stream"))?;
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
