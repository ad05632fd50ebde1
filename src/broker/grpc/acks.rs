//! What a consumer does with a message that it has received: it acknowledges it, hides it for
//! another time, or gives up on it.

use futures_util::future::join_all;

use super::context::Context;
use super::engine::Answered;
use super::errors::{Outcome, ensure, group_name, overall, topic_name};
use super::handle::ReceiptHandle;
use super::leases;
use super::settings::MAX_INVISIBLE;
use crate::broker::api::{AckCommand, Answer, Error, Extension, Handle, Seal};
use crate::broker::inboxes::ServiceCommand;
use crate::protocol::grpc::*;

const MAX_ENTRIES: usize = 1024;

/// A push consumer repeats an ack or a change for ever, unless it is told that its handle is invalid.
fn invalid(why: impl std::fmt::Display) -> Status {
    Status::new(Code::InvalidReceiptHandle, why)
}

/// The group and the topic of a request, which its account may consume.
#[derive(Clone, Copy)]
struct Names<'a> {
    group: &'a str,
    topic: &'a str,
}

impl<'a> Names<'a> {
    fn check(
        context: &Context,
        group: &'a Option<Resource>,
        topic: &'a Option<Resource>,
    ) -> Outcome<Self> {
        let (topic, group) = (topic_name(topic)?, group_name(group)?);
        context.check_consumes(group, topic).map(|()| Self { group, topic })
    }

    fn parse<'t>(self, text: &'t str) -> Outcome<ReceiptHandle<'t>> {
        let handle =
            ReceiptHandle::parse(text).ok_or_else(|| invalid("the receipt handle is malformed"))?;
        let why = "the receipt handle is for another topic or group";
        ensure(handle.seal == Seal::of(self.topic, self.group), Code::InvalidReceiptHandle, why)?;
        Ok(handle)
    }

    /// Acknowledges a message of this broker, or else returns its new handle. Either ends its lease.
    async fn apply(
        self,
        context: &Context<'_>,
        receipt: ReceiptHandle<'_>,
        extension: Option<Extension>,
    ) -> Outcome<Handle> {
        let (Self { group, topic }, Context { front, connection, .. }) = (self, context);
        let ReceiptHandle { queue, offset, holder, .. } = receipt;
        let command = AckCommand {
            topic,
            group,
            queue: queue.into(),
            offset,
            handle: receipt.handle(),
            other: None,
        };
        let ack = front.engine.with_tables(|tables| tables.ack(command)).map_err(invalid)?;
        holder.inspect(|holder| front.end_lease_anywhere(connection, *holder, &ack));
        match front.engine.acknowledge(&connection.peer, ack, extension).await {
            Answered(Answer::Done, _) => Ok(ack.handle),
            Answered(Answer::Extended(handle), _) => Ok(handle),
            Answered(Answer::Failed(Error::IllegalMessage(why)), _) => Err(invalid(why)),
            Answered(Answer::Failed(error), _) => Err(error.into()),
            _ => Err(invalid(
                "the receipt handle is from before a reset, or its message has moved on",
            )),
        }
    }
}

pub async fn acknowledge(
    context: &Context<'_>,
    request: AckMessageRequest,
) -> Outcome<AckMessageResponse> {
    let names = Names::check(context, &request.group, &request.topic)?;
    let why = format_args!("an ack names 1 to {MAX_ENTRIES} messages");
    ensure((1..=MAX_ENTRIES).contains(&request.entries.len()), Code::BadRequest, why)?;
    let one = async |entry: &AckMessageEntry| {
        let receipt = names.parse(&entry.receipt_handle)?;
        if context.front.cluster.serves(receipt.broker).await {
            return names.apply(context, receipt, None).await.map(|_| Status::ok());
        }
        Box::pin(forward_ack(context, names, receipt.broker, entry)).await
    };
    let outcomes = match &request.entries[..] {
        [only] => vec![one(only).await],
        all => Box::pin(join_all(all.iter().map(one))).await,
    };
    let entries =
        Vec::from_iter(request.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
            let AckMessageEntry { message_id, receipt_handle } = entry;
            AckMessageResultEntry {
                message_id,
                receipt_handle,
                status: Some(outcome.unwrap_or_else(|it| it)),
            }
        }));
    Ok(AckMessageResponse { status: overall(entries.iter().map(|it| &it.status)), entries })
}

async fn forward_ack(
    context: &Context<'_>,
    Names { group, topic }: Names<'_>,
    broker: &str,
    entry: &AckMessageEntry,
) -> Outcome<Status> {
    let request = AckMessageRequest {
        group: Some(group.into()),
        topic: Some(topic.into()),
        entries: vec![entry.clone()],
    };
    let reply: StatusResponse =
        context.forward(topic, broker, Code::InvalidReceiptHandle, &request).await?;
    Ok(reply.status.unwrap_or_default())
}

/// A refusal brings the old handle back, since Java's simple consumer stores what it gets unseen.
pub async fn change_invisible_time(
    context: &Context<'_>,
    request: ChangeInvisibleDurationRequest,
) -> Outcome<ChangeInvisibleDurationResponse> {
    let changing = async {
        let names = Names::check(context, &request.group, &request.topic)?;
        let invisible = request.invisible_duration.clone().unwrap_or_default().duration();
        let invisible = invisible.filter(|time| *time <= MAX_INVISIBLE).ok_or_else(|| {
            Status::new(Code::IllegalInvisibleTime, "the invisible time must be from 0 to 12 h")
        })?;
        let receipt = names.parse(&request.receipt_handle)?;
        if !context.front.cluster.serves(receipt.broker).await {
            return context
                .forward(names.topic, receipt.broker, Code::InvalidReceiptHandle, &request)
                .await;
        }
        let extension = Extension { invisible, is_uncounted: request.suspend() };
        let Handle { pop_time, .. } = names.apply(context, receipt, Some(extension)).await?;
        let receipt_handle = ReceiptHandle { pop_time, holder: None, ..receipt }.text();
        Ok(ChangeInvisibleDurationResponse { status: Some(Status::ok()), receipt_handle })
    };
    Ok(changing.await.unwrap_or_else(|status| ChangeInvisibleDurationResponse {
        status: Some(status),
        receipt_handle: request.receipt_handle,
    }))
}

/// Copies a message to the dead letters, and then acknowledges it. A crash in between repeats it.
pub async fn give_up(
    context: &Context<'_>,
    request: ForwardMessageToDeadLetterQueueRequest,
) -> Outcome<StatusResponse> {
    let names = Names::check(context, &request.group, &request.topic)?;
    let receipt = names.parse(&request.receipt_handle)?;
    if !context.front.cluster.serves(receipt.broker).await {
        return context
            .forward(names.topic, receipt.broker, Code::InternalServerError, &request)
            .await;
    }
    // Hiding the message shows that it is still this consumer's, and keeps it so meanwhile.
    let meanwhile = Extension { invisible: leases::LEASE_TIME, is_uncounted: false };
    match names.apply(context, receipt, Some(meanwhile)).await {
        Ok(_) => {}
        // A consumer repeats this call until it is OK, and its message group waits for that.
        Err(stale) if stale.code() == Code::InvalidReceiptHandle => {
            return Ok(
                Status::new(Code::Ok, format_args!("nothing is done: {}", stale.message)).into()
            );
        }
        Err(status) => return Err(status),
    }
    let command = ServiceCommand::DeadLetter {
        group: names.group.into(),
        offset: receipt.log_offset,
        by: context.account.cloned(),
    };
    context.front.engine.handles.control.serve(command).await?;
    names.apply(context, receipt, None).await.map(|_| Status::ok().into())
}
