//! QueryRoute and QueryAssignment, which any broker answers for the whole cluster, and the types of
//! messages that a topic takes.

use super::cluster::{Layout, Share};
use super::context::Context;
use super::errors::{Outcome, ensure, group_name, topic_name};
use crate::protocol::grpc::*;
use crate::store::catalog::Topic;

/// A client's choice of a queue only chooses a broker, so more would only make a route long.
const MAX_LISTED_QUEUES: u32 = 1024;
/// A FIFO consumer keeps a receive open for each queue that it is assigned, and each reads all.
const MAX_ASSIGNED_QUEUES: u32 = 32;
/// What a topic with no type takes. Java before 5.2 fails on a route that names priorities.
const USUAL_TYPES: [MessageType; 4] =
    [MessageType::Normal, MessageType::Fifo, MessageType::Delay, MessageType::Transaction];

fn accepted_types(topic: Option<&Topic>) -> &'static [MessageType] {
    match topic.and_then(Topic::message_type) {
        Some("NORMAL") => &[MessageType::Normal],
        Some("FIFO") => &[MessageType::Fifo],
        Some("DELAY") => &[MessageType::Delay],
        Some("TRANSACTION") => &[MessageType::Transaction],
        Some("PRIORITY") => &[MessageType::Priority],
        _ => &USUAL_TYPES,
    }
}

pub fn check_type(topic: &Topic, kind: MessageType) -> Outcome<()> {
    if accepted_types(Some(topic)).contains(&kind) {
        return Ok(());
    }
    let (name, kind) = (&topic.name, format!("{kind:?}").to_lowercase());
    let why = format_args!(
        "topic {name} takes no {kind} messages; `ringmq topic update {name} --type {kind}` changes that"
    );
    Err(Status::new(Code::MessagePropertyConflictWithType, why))
}

fn queue(
    topic: &str,
    types: &[MessageType],
    share: &Share,
    (replica, address): (&i64, &String),
    id: i32,
) -> MessageQueue {
    let is_among = |count: u32| id < count.cast_signed() && count > 0;
    let permission = match (is_among(share.read_queues), is_among(share.write_queues)) {
        (true, true) => Permission::ReadWrite,
        (true, false) => Permission::Read,
        (false, true) => Permission::Write,
        (false, false) => Permission::None,
    };
    let broker = Broker {
        name: share.name.to_string(),
        id: *replica as i32,
        endpoints: Endpoints::of(address),
    };
    let accept_message_types = types.iter().map(|&it| it.into()).collect();
    MessageQueue {
        topic: Some(topic.into()),
        id,
        permission: permission.into(),
        broker: Some(broker),
        accept_message_types,
    }
}

/// Only a broker that has the topic knows its type.
async fn ask_an_owner<R: Response>(
    context: &Context<'_>,
    topic: &str,
    Layout(shares): &Layout,
    request: &impl prost::Message,
) -> Option<R> {
    let front = context.front;
    let is_other = |it: &&Share| *it.name != front.config().name && it.endpoints.contains_key(&0);
    let owner = shares.iter().find(is_other).filter(|_| front.engine.topic(topic).is_none())?;
    front.cluster.forward(owner, context.method, context.headers, request).await.ok()
}

/// The brokers' queues alternate, so that a client that takes them in turn changes broker each time.
pub async fn route(
    context: &Context<'_>,
    request: QueryRouteRequest,
) -> Outcome<QueryRouteResponse> {
    let (topic, cluster) = (topic_name(&request.topic)?, &context.front.cluster);
    let layout = cluster.ask_for_layout(topic).await;
    let layout @ Layout(shares) = &*layout.or_else(|error| cluster.own_layout(topic, error))?;
    if let Some(reply) = ask_an_owner(context, topic, layout, &request).await {
        return Ok(reply);
    }
    ensure(
        !shares.is_empty(),
        Code::TopicNotFound,
        format_args!("no broker that has {topic} serves gRPC; see --grpc-listen"),
    )?;
    let types = accepted_types(context.front.engine.topic(topic).as_deref());
    let count =
        |share: &Share| share.read_queues.max(share.write_queues).clamp(1, MAX_LISTED_QUEUES);
    let message_queues = (0..shares.iter().map(count).max().unwrap_or(0)).flat_map(|id| {
        shares.iter().filter(move |share| id < count(share)).flat_map(move |share| {
            share
                .endpoints
                .iter()
                .map(move |replica| queue(topic, types, share, replica, id.cast_signed()))
        })
    });
    Ok(QueryRouteResponse { status: Some(Status::ok()), message_queues: message_queues.collect() })
}

/// Every member gets the same: each master's queues as one, or for a FIFO group one by one.
pub async fn assignment(
    context: &Context<'_>,
    request: QueryAssignmentRequest,
) -> Outcome<QueryAssignmentResponse> {
    let (topic, group, front) =
        (topic_name(&request.topic)?, group_name(&request.group)?, context.front);
    context.check_consumes(group, topic)?;
    let layout = front.cluster.layout(topic).await;
    let layout @ Layout(shares) =
        &*layout.or_else(|error| front.cluster.own_layout(topic, error))?;
    if let Some(reply) = ask_an_owner(context, topic, layout, &request).await {
        return Ok(reply);
    }
    let is_fifo = front.engine.group_or_new(group).await?.notes.orderly;
    let (types, mut assignments) =
        (accepted_types(front.engine.topic(topic).as_deref()), Vec::new());
    for share in shares.iter().filter(|it| it.read_queues > 0) {
        let Some(master) = share.endpoints.get_key_value(&0) else { continue };
        let ids = if is_fifo {
            0..share.read_queues.min(MAX_ASSIGNED_QUEUES).cast_signed()
        } else {
            -1..0
        };
        assignments.extend(
            ids.map(|id| Assignment {
                message_queue: Some(queue(topic, types, share, master, id)),
            }),
        );
    }
    ensure(
        !assignments.is_empty(),
        Code::Forbidden,
        format_args!("no master has a queue of {topic} that can be read"),
    )?;
    Ok(QueryAssignmentResponse { status: Some(Status::ok()), assignments })
}
