//! Moves a group's offsets: to a time, to an offset, or to where another group is.

use serde_json::json;

use super::message_queue;
use super::progress::Sources;
use crate::broker::api::{Error, Notice};
use crate::broker::features::queues::{QueueStats, Reset};
use crate::broker::features::topics;
use crate::broker::inboxes::{OffsetScope, ShardEvent};
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::stats;
use crate::message::{QueueKey, QueueOffset, Timestamp, names};
use crate::protocol::{Command, FrameWriter, Head, Refusal, RequestCode, queue_map};
use crate::store::catalog::{Group, Topic};

pub async fn reset_offsets(sources: Sources<'_>, asker: &str, request: &Command<'_>) -> Served {
    let topic = sources.catalog.topic(request.text("topic")?)?;
    let group = sources.catalog.group(request.text("group")?)?;
    // A negative number stands for all queues, for no offset, and for the end of time.
    let optional = |name| request.int_or(name, -1i64).map(|it| u64::try_from(it).ok());
    let (queue, offset) = (optional("queueId")?, optional("offset")?.map(QueueOffset));
    let time = u64::try_from(request.int::<i64>("timestamp")?).ok().map(Timestamp);

    let mut rows =
        stats::topic(sources.shards, (topic.id, Some(group.id)), topic.read_queues).await?.queues;
    if let Some(queue) = queue {
        rows.retain(|row| u64::from(row.queue.queue) == queue);
        if rows.is_empty() {
            return Err(Refusal::failed(format_args!("topic {} has no queue {queue}", topic.name)));
        }
    }
    let targets = match (offset, time) {
        (Some(offset), _) => {
            rows.iter().map(|row| within(row, offset)).collect::<Result<_, _>>()?
        }
        (None, Some(time)) => {
            let queues = Vec::from_iter(rows.iter().map(|row| (row.queue, row.bounds.clone())));
            sources.lookups.offsets_at(&queues, time).await?
        }
        (None, None) => rows.iter().map(|row| row.bounds.end).collect(),
    };
    // Tools of 5.x, which name a queue or -1, count on `isForce` being disregarded.
    let only_back = request.field("queueId").is_none() && !request.bool_or("isForce", true);
    let offsets = Vec::from_iter(rows.iter().zip(targets).map(|(row, target)| {
        (row.queue, row.committed.filter(|_| only_back).map_or(target, |now| now.min(target)))
    }));
    store_offsets(sources, &group, &offsets, request.bool_or("skip", false)).await?;
    let moves = rows.iter().zip(&offsets).map(|(row, (key, to))| {
        format!(
            "{}: {} to {to}",
            key.queue,
            row.committed.map_or("none".into(), |it| it.to_string())
        )
    });
    let moves = Vec::from_iter(moves).join(", ");
    tracing::info!("group {} is reset in {}, by {asker}; queue {moves}", group.name, topic.name);

    let entry = |(key, to): &(QueueKey, QueueOffset)| {
        (message_queue(sources.config, &topic.name, key.queue), *to)
    };
    let body = format!(r#"{{"offsetTable":{}}}"#, queue_map::write(offsets.iter().map(entry)));
    move_broadcasters(sources, &group, &topic, time, &offsets, &body);
    Ok(Response::body(body))
}

pub async fn clone_offsets(sources: Sources<'_>, asker: &str, request: &Command<'_>) -> Served {
    let source = sources.catalog.group(request.text("srcGroup")?)?.id;
    let topic = request.text("topic").ok().map(|name| sources.catalog.topic(name)).transpose()?;
    let topic = topic.map(|topic| topic.id);
    let copy = sources.catalog.group_or_new(names::group(request.bytes("destGroup")?)?).await?;
    let mut stored = sources.offsets(OffsetScope::Groups(source, source)).await;
    stored.retain(|it| topic.is_none_or(|topic| topic == it.topic.id));
    let offsets = Vec::from_iter(stored.iter().flat_map(|it| {
        it.offsets.iter().map(|&(queue, offset)| (QueueKey { topic: it.topic.id, queue }, offset))
    }));
    store_offsets(sources, &copy, &offsets, false).await?;
    let source = request.text("srcGroup")?;
    tracing::info!("group {} is reset to the offsets of {source}, by {asker}", copy.name);
    Ok(Response::default())
}

async fn store_offsets(
    Sources { catalog, membership, shards, .. }: Sources<'_>,
    group: &Group,
    offsets: &[(QueueKey, QueueOffset)],
    only_skips: bool,
) -> Result<(), Error> {
    catalog.edit(|catalog| topics::count_reset(catalog, &group.name)).await?;
    let is_running = membership.members().of(&group.name).any(|it| !it.heartbeat.broadcasting);
    let lots = shards.owners().deal(offsets.iter().copied(), |(queue, _)| *queue);
    let reset = |offsets, to| {
        ShardEvent::Reset(Reset { group: group.id, offsets, is_running, only_skips }, to)
    };
    shards.change_offsets(lots, reset).await
}

/// Each broadcasting member keeps offsets of its own, and so is told the new ones.
fn move_broadcasters(
    sources: Sources<'_>,
    group: &Group,
    topic: &Topic,
    time: Option<Timestamp>,
    offsets: &[(QueueKey, QueueOffset)],
    usual_body: &str,
) {
    let cpp_entry = |(key, offset): &(QueueKey, QueueOffset)| {
        let mut entry = json!(message_queue(sources.config, &topic.name, key.queue));
        entry["offset"] = json!(offset);
        entry
    };
    let members = sources.membership.members();
    let broadcasters = members.of(&group.name).filter(|it| it.heartbeat.broadcasting);
    for peer in broadcasters.map(|it| &it.peer).filter(|it| it.may_be_given_messages()) {
        let body = if peer.software.get().is_some_and(|it| it.language == "CPP") {
            &json!({ "offsetTable": Vec::from_iter(offsets.iter().map(cpp_entry)) }).to_string()
        } else {
            usual_body
        };
        let mut frame = Vec::new();
        FrameWriter::new(&mut frame, Head::one_way(RequestCode::RESET_CLIENT_OFFSETS))
            .text("topic", &topic.name)
            .text("group", &group.name)
            .int("timestamp", time.map_or(-1, |time| time.0 as i64))
            .text("isForce", "true")
            .finish(body.as_bytes());
        sources.shards.notify(peer.clone(), Notice::Encoded(frame));
    }
}

/// Apache's broker takes one past the end too. Here that stands for the end.
fn within(row: &QueueStats, offset: QueueOffset) -> Result<QueueOffset, Refusal> {
    let (start, end, queue) = (row.bounds.start, row.bounds.end, row.queue.queue);
    if offset < start || offset > end + 1 {
        let remark = format_args!("offset {offset} is outside queue {queue}, {start} to {end}");
        return Err(Refusal::failed(remark));
    }
    Ok(offset.min(end))
}
