//! EndTransaction and RecallMessage, which end a deferred message.

use super::context::Context;
use super::errors::{Outcome, topic_name};
use super::{handle, routes};
use crate::access::Right;
use crate::broker::api::RecallHandle;
use crate::broker::features::deferred::{DeferredCommand, Verdict};
use crate::protocol::grpc::*;

async fn submit(context: &Context<'_>, command: DeferredCommand) -> Outcome<()> {
    let handles = &context.front.engine.handles;
    Ok(handles.scheduler.submit(&handles.role, command).await.map(drop)?)
}

/// A decision counts whenever it comes, unless another has come before it.
pub async fn end_transaction(
    context: &Context<'_>,
    request: EndTransactionRequest,
) -> Outcome<StatusResponse> {
    let (topic, unknown) = (topic_name(&request.topic)?, Code::InvalidTransactionId);
    context.check_topic(Right::Publish, topic)?;
    let (broker, half) =
        handle::parse_transaction_id(&request.transaction_id).ok_or_else(|| {
            Status::new(unknown, "the transaction id is not one that a send has returned")
        })?;
    let verdict = match request.resolution() {
        TransactionResolution::Commit => Verdict::Commit,
        TransactionResolution::Rollback => Verdict::Rollback,
        // The producer does not know yet.
        TransactionResolution::Unspecified => return Ok(Status::ok().into()),
    };
    if !context.front.cluster.serves(broker).await {
        return context.forward(topic, broker, Code::InternalServerError, &request).await;
    }
    let by = context.account.cloned();
    submit(context, DeferredCommand::Decide { half, group: topic.into(), verdict, by }).await?;
    Ok(Status::ok().into())
}

/// Clients make this call at the address that they were started with, wherever the timer is.
pub async fn recall(
    context: &Context<'_>,
    request: RecallMessageRequest,
) -> Outcome<RecallMessageResponse> {
    let name = topic_name(&request.topic)?;
    context.check_topic(Right::Publish, name)?;
    context
        .front
        .engine
        .topic(name)
        .map(|it| routes::check_type(&it, MessageType::Delay))
        .transpose()?;
    let RecallHandle { topic, broker, timer, unique_key } =
        RecallHandle::parse(request.recall_handle.as_bytes()).ok_or(RecallHandle::MALFORMED)?;
    if topic != name {
        return Err(RecallHandle::MISPLACED.into());
    } else if !context.front.cluster.serves(&broker).await {
        return context.forward(name, &broker, Code::InternalServerError, &request).await;
    }
    let (message_id, by) = (unique_key.clone(), context.account.cloned());
    submit(context, DeferredCommand::Recall { timer, unique_key, by }).await?;
    Ok(RecallMessageResponse { status: Some(Status::ok()), message_id })
}
