//! SendMessage: each message goes to a queue of this broker, or on to the broker that it belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::cluster::{Layout, NEW_TOPIC_QUEUES, Share};
use super::context::Context;
use super::engine::{Answered, Awaited};
use super::errors::{Outcome, ensure, overall, topic_name};
use super::{clients, handle, incoming, routes};
use crate::access::Right;
use crate::broker::api::{Answer, Error, OwnedSend, RecallHandle};
use crate::message::Timestamp;
use crate::message::names::TEMPLATE_TOPIC;
use crate::protocol::grpc::*;
use crate::store::catalog::Topic;
use crate::store::deferred::Kind;

pub async fn send(
    context: &Context<'_>,
    SendMessageRequest { messages }: SendMessageRequest,
) -> Outcome<SendMessageResponse> {
    let (corrupted, now) = (Code::MessageCorrupted, Timestamp::now());
    let first =
        messages.first().ok_or_else(|| Status::new(corrupted, "the send has no message"))?;
    let (name, mut has_groups) = (topic_name(&first.topic)?, false);
    context.check_topic(Right::Publish, name)?;
    for message in &messages {
        let is_same = message.topic.as_ref().is_some_and(|it| it.name == name);
        ensure(is_same, corrupted, "the messages of a send must have one topic")?;
        has_groups |= !incoming::check(message, now)?.message_group().is_empty();
    }
    let front = context.front;
    let is_master = front.cluster.serves(&front.config().name).await;
    let entries = match front.engine.topic(name) {
        Some(topic) if !has_groups && is_master => {
            let submitted = submit(context, &topic, messages.iter().map(|it| (it, None))).await?;
            // The next calls get this memory while it is still in the CPU's cache.
            drop(messages);
            results(context, &topic, submitted).await
        }
        _ => Box::pin(deal(context, name, &messages)).await?,
    };
    Ok(SendMessageResponse { status: overall(entries.iter().map(|it| &it.status)), entries })
}

fn system(message: &Message) -> &SystemProperties {
    message.system_properties.as_ref().expect("the message has been checked")
}

/// Finds each message's broker. Clients hash a message group differently by language, so the broker
/// that gets a message applies the one hash that counts.
async fn deal(
    context: &Context<'_>,
    topic: &str,
    messages: &[Message],
) -> Outcome<Vec<SendResultEntry>> {
    let (cluster, turn) = (&context.front.cluster, context.connection.in_order.lock().await);
    let layout @ Layout(shares) = &*cluster.layout(topic).await?;
    let open = || shares.iter().filter(|it| it.write_queues > 0 && it.endpoints.contains_key(&0));
    let nearest =
        open().find(|it| *it.name == context.front.config().name).or_else(|| open().next());
    let mut lots = BTreeMap::<&Arc<str>, (&Share, Vec<(usize, Option<u32>)>)>::new();
    for (at, message) in messages.iter().enumerate() {
        let place = match system(message).message_group() {
            "" => nearest.map(|share| (share, None)),
            group => layout.queue_of(group).map(|(share, queue)| (share, Some(queue))),
        };
        let (share, queue) =
            place.ok_or_else(|| Error::Forbidden(format!("no broker takes sends to {topic}")))?;
        lots.entry(&share.name).or_insert((share, Vec::new())).1.push((at, queue));
    }
    let own_topic = match lots.keys().any(|broker| cluster.is_own(broker)) {
        true => Some(existing_or_new(context, topic).await.map_err(Status::from)),
        false => None,
    };
    drop(turn);
    let sending = lots.values().map(async |(share, lot)| {
        let own = lot.iter().map(|&(at, queue)| (&messages[at], queue));
        if let Some(topic) = own_topic.as_ref().filter(|_| cluster.is_own(&share.name)) {
            let topic = topic.as_ref().map_err(Status::clone)?;
            return Ok(results(context, topic, submit(context, topic, own).await?).await);
        }
        let request = SendMessageRequest { messages: own.map(|it| it.0.clone()).collect() };
        let reply: SendMessageResponse =
            cluster.forward(share, context.method, context.headers, &request).await?;
        if reply.entries.len() == lot.len() {
            Ok(reply.entries)
        } else {
            Err(reply.status.unwrap_or_default())
        }
    });
    let mut entries = vec![SendResultEntry::default(); messages.len()];
    for ((_, lot), outcome) in lots.values().zip(join_all(sending).await) {
        for (place, &(at, _)) in lot.iter().enumerate() {
            entries[at] = match &outcome {
                Ok(stored) => stored[place].clone(),
                Err(status) => entry(system(&messages[at]).message_id.clone(), status.clone()),
            };
        }
    }
    Ok(entries)
}

async fn existing_or_new(context: &Context<'_>, name: &str) -> Result<Arc<Topic>, Error> {
    let engine = &context.front.engine;
    if engine.topic(name).is_none() {
        let (template, queues) = (TEMPLATE_TOPIC.into(), NEW_TOPIC_QUEUES as i32);
        engine
            .create(engine.with_tables(|it| it.missing_topic(name.as_bytes(), template, queues))?)
            .await?;
    }
    engine.topic(name).ok_or_else(|| Error::NoTopic(name.into(), ""))
}

/// A message that is on its way to the log.
struct Submitted<'a> {
    message_id: String,
    answer: Awaited<'a>,
    /// Kept so that this thread frees the body, and not the shard.
    _body: Bytes,
}

/// The messages that have no queue share the topic's next one.
async fn submit<'a, 'm>(
    context: &Context<'a>,
    topic: &Topic,
    messages: impl Iterator<Item = (&'m Message, Option<u32>)> + Clone,
) -> Outcome<Vec<Submitted<'a>>> {
    let mut is_transacting = false;
    for kind in messages.clone().map(|it| incoming::message_type(system(it.0))) {
        routes::check_type(topic, kind)?;
        is_transacting |= kind == MessageType::Transaction;
    }
    if is_transacting {
        Box::pin(clients::note_transaction(context, &topic.name)).await;
    }
    let turn = context.front.next_turn(topic.id).checked_rem(topic.write_queues);
    Ok(messages
        .map(|(message, queue)| submit_one(context, topic, message, queue.or(turn)))
        .collect())
}

fn submit_one<'a>(
    context: &Context<'a>,
    topic: &Topic,
    message: &Message,
    queue: Option<u32>,
) -> Submitted<'a> {
    let system = system(message);
    let born_at =
        system.born_timestamp.as_ref().map_or_else(|| Timestamp::now().0 as i64, Time::millis);
    let send = OwnedSend {
        topic: topic.name.clone(),
        queue: queue.map_or(-1, u32::cast_signed),
        born_at,
        properties: incoming::stored_properties(
            &topic.name,
            &message.user_properties,
            system,
            born_at,
        ),
        body: message.body.clone(),
    };
    let answer = context.front.engine.send(&context.connection.peer, send, context.account);
    Submitted { message_id: system.message_id.clone(), answer, _body: message.body.clone() }
}

async fn results(
    context: &Context<'_>,
    topic: &Topic,
    submitted: Vec<Submitted<'_>>,
) -> Vec<SendResultEntry> {
    let mut entries = Vec::with_capacity(submitted.len());
    for Submitted { message_id, answer, _body } in submitted {
        let Answered(answer, _) = answer.await;
        entries.push(stored(context, topic, message_id, answer));
    }
    entries
}

fn entry(message_id: String, status: Status) -> SendResultEntry {
    SendResultEntry { status: Some(status), message_id, ..SendResultEntry::default() }
}

fn stored(context: &Context, topic: &Topic, message_id: String, answer: Answer) -> SendResultEntry {
    let (broker, mut stored) = (&context.front.config().name, entry(message_id, Status::ok()));
    match answer {
        Answer::Stored { offset, deferred: None } => stored.offset = offset.0 as i64,
        Answer::Stored { deferred: Some(id), .. } if id.kind == Kind::Half => {
            stored.transaction_id = handle::transaction_id(broker, id)
        }
        Answer::Stored { deferred: Some(id), .. } => {
            stored.recall_handle = RecallHandle::text(&topic.name, broker, id, &stored.message_id)
        }
        Answer::Failed(error) => stored.status = Some(error.into()),
        other => unreachable!("a send is not answered with {other:?}"),
    }
    stored
}
