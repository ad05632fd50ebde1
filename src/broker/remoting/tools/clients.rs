//! Who is connected, and the questions that tools put to consumers through the broker.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::progress::Sources;
use super::{join, message_queue};
use crate::broker::Config;
use crate::broker::api::{Peer, PeerId, Subscribe};
use crate::broker::features::groups::group::Member;
use crate::broker::features::queues::Puller;
use crate::broker::inboxes::{GrpcThreads, Question, ShardQuery};
use crate::broker::remoting::Calls;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::lookups::LookupService;
use crate::broker::services::membership::MembershipService;
use crate::message::{LogOffset, TagHash, Timestamp, tags_in};
use crate::protocol::bodies::MessageQueue;
use crate::protocol::{Command, Refusal, RequestCode, Status, queue_map};

pub async fn consumer_connections(sources: Sources<'_>, request: &Command<'_>) -> Served {
    let group = request.text("consumerGroup")?;
    let pulled = pulled_queues(sources, group).await;
    let members = sources.membership.members();
    let newest = members.of(group).max_by_key(|member| member.heard_at);
    let newest = &newest.ok_or_else(|| offline(group))?.heartbeat;
    let connections =
        members.of(group).map(|member @ Member { peer, client_id, heartbeat, .. }| {
            let mut entry = connection(peer, Some(client_id));
            entry["subscriptions"] = heartbeat.subscriptions.iter().map(describe).collect();
            // Only a queue's latest reader is known, and broadcasting members all read all.
            if member.divides_queues() {
                let pulls = || pulled.get(&peer.id).into_iter().flatten();
                let own = pulls().filter(|(_, it)| it.has_pulled_lately());
                entry["queues"] = own.map(|(queue, _)| json!(queue)).collect();
                let pull = |(queue, it): &(MessageQueue, Puller)| {
                    let (idle, unmoved) = (it.idle.as_millis(), it.unmoved.as_millis());
                    json!({ "queue": queue, "idleMillis": idle, "unmovedMillis": unmoved })
                };
                entry["pulls"] = pulls().map(pull).collect();
            } else if peer.grpc_thread.is_some() {
                // It only POPs, so it has no queue to itself.
                entry["queues"] = json!([]);
            }
            entry
        });
    let table = members
        .topics_of(group)
        .filter_map(|topic| Some((topic, describe(members.latest_subscription(group, topic)?))));
    Ok(Response::json(json!({
        "connectionSet": Vec::from_iter(connections),
        "consumeFromWhere": newest.starting_point,
        "consumeType": newest.consume_type,
        "messageModel": if newest.broadcasting { "BROADCASTING" } else { "CLUSTERING" },
        "subscriptionTable": BTreeMap::from_iter(table),
    })))
}

/// The queues that each connection has been the last to pull from for the group.
async fn pulled_queues(
    sources: Sources<'_>,
    group: &str,
) -> HashMap<PeerId, Vec<(MessageQueue, Puller)>> {
    let mut queues = HashMap::<_, Vec<_>>::new();
    let Ok(id) = sources.catalog.group(group).map(|group| group.id) else { return queues };
    let mut pullers = sources.shards.query(|to| ShardQuery::Pullers(id, to)).await.concat();
    pullers.sort_unstable();
    let catalog = sources.catalog.current();
    for puller @ Puller { queue: key, peer, .. } in pullers {
        let queue = catalog
            .topic_by_id(key.topic)
            .map(|it| message_queue(sources.config, &it.name, key.queue));
        queues.entry(peer).or_default().extend(queue.map(|queue| (queue, puller)));
    }
    queues
}

pub fn subscription(membership: &MembershipService, request: &Command) -> Served {
    let (group, topic) = (request.text("group")?, request.text("topic")?);
    let members = membership.members();
    let found = members.latest_subscription(group, topic).map(describe);
    Ok(Response::json(json!({ "group": group, "subscriptionData": found, "topic": topic })))
}

pub fn producer_connections(membership: &MembershipService, request: &Command) -> Served {
    let (group, producers) = (request.text("producerGroup")?, membership.producers());
    let all = producers.of(group).map(|it| connection(&it.peer, it.client_id.as_deref()));
    let connections = Vec::from_iter(all);
    if connections.is_empty() {
        return Err(Refusal::failed(format_args!("no producer of group {group} is connected")));
    }
    Ok(Response::json(json!({ "connectionSet": connections })))
}

pub fn all_producers(membership: &MembershipService) -> Response {
    let (producers, now) = (membership.producers(), Timestamp::now());
    let groups = producers.groups().map(|group| {
        let all = producers.of(group).map(|producer| {
            let mut entry = connection(&producer.peer, producer.client_id.as_deref());
            let silence = Timestamp(producer.heard_at.elapsed().as_millis() as u64);
            entry["lastUpdateTimestamp"] = json!(now - silence);
            entry["remoteIP"] = json!(format!("/{}", producer.peer.address));
            entry
        });
        (group, Vec::from_iter(all))
    });
    Response::json(json!({ "data": BTreeMap::from_iter(groups) }))
}

pub async fn running_info(
    membership: &MembershipService,
    calls: &Calls,
    grpc: &GrpcThreads,
    request: &Command<'_>,
) -> Served {
    let (group, id) = (request.text("consumerGroup")?, request.text("clientId")?);
    let (peer, _) = member(membership, group, Some(id))?;
    if peer.grpc_thread.is_some() {
        let stacks = match request.bool_or("jstackEnable", false) {
            true => Some(grpc.ask_client(peer.id, id.into(), Question::Stacks).await?),
            false => None,
        };
        return Ok(grpc_running_info(membership, group, peer.id, stacks));
    }
    let call = calls.call(peer, RequestCode::RUNNING_INFO, |frame| {
        let stacks = request.bool_or("jstackEnable", false).to_string();
        frame
            .text("consumerGroup", group)
            .text("clientId", id)
            .text("jstackEnable", &stacks)
            .finish(&[])
    });
    call.await.map(Response::body)
}

/// A gRPC client tells only its stacks, so the rest is from its Settings.
fn grpc_running_info(
    membership: &MembershipService,
    group: &str,
    peer: PeerId,
    stacks: Option<String>,
) -> Response {
    let members = membership.members();
    let heartbeat = members.of(group).find(|it| it.peer.id == peer).map(|it| &it.heartbeat);
    Response::json(json!({
        "jstack": stacks,
        "mqTable": {},
        "properties": { "PROP_CONSUME_TYPE": heartbeat.and_then(|it| it.consume_type) },
        "statusTable": {},
        "subscriptionSet": Vec::from_iter(heartbeat.iter().flat_map(|it| &it.subscriptions).map(describe)),
    }))
}

pub async fn consume_directly(
    config: &Config,
    membership: &MembershipService,
    lookups: &LookupService,
    calls: &Calls,
    grpc: &GrpcThreads,
    request: &Command<'_>,
) -> Served {
    let (group, message_id) = (request.text("consumerGroup")?, request.text("msgId")?);
    let (peer, id) = member(membership, group, request.text("clientId").ok())?;
    let digits = Some(message_id).filter(|it| matches!(it.len(), 32 | 56));
    let offset = digits.and_then(|it| u64::from_str_radix(it.get(it.len() - 16..)?, 16).ok());
    let offset = offset.ok_or_else(|| Refusal::invalid("msgId is not an offset id"))?;
    let by = config.security.sender(request)?;
    let record = lookups.message_at(LogOffset(offset), by.as_deref()).await?.record;
    if peer.grpc_thread.is_some() {
        let start = Instant::now();
        let failure = grpc.ask_client(peer.id, id, Question::Consume(record)).await?;
        let (result, millis) = (
            if failure.is_empty() { "CR_SUCCESS" } else { "CR_LATER" },
            start.elapsed().as_millis(),
        );
        return Ok(Response::json(
            json!({ "consumeResult": result, "remark": failure, "spentTimeMills": millis }),
        ));
    }
    // The record is moved, so that it is not kept, outside any budget, while the client takes its time.
    let call = calls.call(peer, RequestCode::CONSUME_DIRECTLY, move |frame| {
        frame
            .text("consumerGroup", group)
            .text("clientId", &id)
            .text("msgId", message_id)
            .text("brokerName", &config.name)
            .text("topic", request.text("topic").unwrap_or_default())
            .finish(&record)
    });
    call.await.map(Response::body)
}

/// Asks each member where it is. One that cannot say is left out, unless none can.
pub async fn member_offsets(
    membership: &MembershipService,
    calls: &Calls,
    request: &Command<'_>,
) -> Served {
    let (group, topic) = (request.text("group")?, request.text("topic")?);
    let named = request.text("clientAddr").ok();
    let asked: BTreeMap<_, _> = (membership.members().of(group))
        .filter(|member| named.is_none_or(|id| *id == *member.client_id))
        .map(|member| (member.client_id.clone(), member.peer.clone()))
        .collect();
    let (mut entries, mut refusal) = (Vec::new(), Refusal::failed(offline(group).remark));
    for (id, peer) in asked {
        let call = calls.call(peer, RequestCode::CLIENT_OFFSETS, |frame| {
            frame.text("topic", topic).text("group", group).finish(&[])
        });
        let unreadable =
            || Refusal::failed(format_args!("the reply of client {id:?} has no offsets"));
        let read = |body: Vec<u8>| {
            queue_map::read::<i64>(&body, "messageQueueTable").ok_or_else(unreadable)
        };
        match call.await.and_then(read) {
            Ok(offsets) => entries.push(format!("{}:{}", json!(id), queue_map::write(offsets))),
            Err(latest) => refusal = latest,
        }
    }
    if entries.is_empty() {
        return Err(refusal);
    }
    Ok(Response::body(format!(r#"{{"consumerTable":{{{}}}}}"#, join(entries))))
}

/// The member with this id, or any.
fn member(
    membership: &MembershipService,
    group: &str,
    id: Option<&str>,
) -> Result<(Arc<Peer>, Arc<str>), Refusal> {
    let members = membership.members();
    let found = members.of(group).filter(|it| id.is_none_or(|id| *id == *it.client_id));
    let found = found.max_by_key(|member| member.heard_at);
    found.map(|member| (member.peer.clone(), member.client_id.clone())).ok_or_else(|| {
        Refusal::failed(format_args!("group {group} has no member {}", id.unwrap_or("at all")))
    })
}

fn offline(group: &str) -> Refusal {
    Refusal::new(Status::GROUP_OFFLINE, format_args!("no member of group {group} is online"))
}

/// A producer that is known only from a half message has not said what it is.
fn connection(peer: &Peer, client_id: Option<&str>) -> Value {
    let software = peer.software.get();
    let mut entry = json!({
        "clientAddr": peer.address.to_string(),
        "clientId": client_id.unwrap_or_default(),
        "language": software.map_or("OTHER", |it| it.language),
        "version": software.map_or(0, |it| it.version),
    });
    if let Some(release) = software.and_then(|it| it.release.as_ref()) {
        entry["grpcRelease"] = json!(release);
    }
    entry
}

fn describe(sent: &Subscribe) -> Value {
    let kind = if sent.kind.is_empty() { "TAG" } else { &sent.kind };
    let names_tags = kind == "TAG" && sent.expression.trim() != "*";
    let tags = BTreeSet::from_iter(tags_in(&sent.expression).filter(|_| names_tags));
    json!({
        "classFilterMode": false,
        "codeSet": BTreeSet::from_iter(tags.iter().map(|tag| TagHash::of(tag.as_bytes()))),
        "expressionType": kind,
        "subString": sent.expression,
        "subVersion": sent.version,
        "tagsSet": tags,
        "topic": sent.topic,
    })
}
