//! What tools ask about POP: the mode in which a group consumes a topic, and its next messages.

use std::collections::BTreeMap;

use serde_json::json;

use super::progress::Sources;
use crate::broker::api::Peer;
use crate::broker::features::pop_routing::check_max_records;
use crate::broker::features::queues::{MAX_BYTES, QueueStats};
use crate::broker::features::topics::{self, check_may_read, check_queue};
use crate::broker::inboxes::{ShardEvent, ShardQuery};
use crate::broker::remoting::assignment::mode_name;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::stats;
use crate::protocol::bodies::ModeSetting;
use crate::protocol::{Command, Refusal, Status};
use crate::store::pop::ConsumeMode;

/// Returns the group, whose members should ask for their assignments again.
pub async fn set_mode(
    sources: Sources<'_>,
    asker: &str,
    request: &Command<'_>,
) -> Result<String, Refusal> {
    let ModeSetting { consumer_group: group, topic, mode: name, pop_share_queue_num } =
        request.json_body("a consume mode")?;
    let mode = match &*name {
        "PULL" => ConsumeMode::Pull,
        "POP" => ConsumeMode::Pop { shares: pop_share_queue_num.max(0).unsigned_abs() },
        _ => {
            return Err(Refusal::invalid(format_args!(
                "the mode {name:?} is neither PULL nor POP"
            )));
        }
    };
    let Sources { catalog, config, .. } = sources;
    catalog.topic(&topic)?;
    catalog.group_or_new(&group).await?;
    catalog.edit(|it| topics::set_mode(it, (&group, &topic), mode, config.consume_mode)).await?;
    tracing::info!("group {group} is set to {name} the topic {topic}, by {asker}");
    Ok(group)
}

pub fn all_modes(catalog: &CatalogService) -> Response {
    let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
    let catalog = catalog.current();
    for group in catalog.groups() {
        let modes = group.pop_settings().modes.into_iter();
        for (topic, mode) in modes.filter(|(topic, _)| catalog.topic(topic).is_some()) {
            let setting = ModeSetting {
                consumer_group: group.name.to_string(),
                topic: topic.to_string(),
                mode: mode_name(mode).into(),
                pop_share_queue_num: if let ConsumeMode::Pop { shares } = mode {
                    shares as i32
                } else {
                    0
                },
            };
            all.entry(topic).or_default().insert(group.name.clone(), setting);
        }
    }
    Response::json(json!({ "messageRequestModeMap": all }))
}

/// The messages that the group's next POPs would look at, as they are stored.
pub async fn peek(sources: Sources<'_>, peer: &Peer, request: &Command<'_>) -> Served {
    let Sources { catalog, shards, lookups, .. } = sources;
    let most = request.int::<i32>("maxMsgNums")?.max(0) as usize;
    check_max_records(most)?;
    let (topic, only) = (
        catalog.topic(request.text("topic")?)?,
        u32::try_from(request.int::<i32>("queueId")?).ok(),
    );
    only.map(|queue| check_queue(&topic, queue, topic.read_queues)).transpose()?;
    let group = catalog.group_or_new(request.text("consumerGroup")?).await?;
    check_may_read(&catalog.current(), &topic, &group)?;

    let mut rows =
        stats::topic(shards, (topic.id, Some(group.id)), topic.read_queues).await?.queues;
    rows.retain(|row| only.is_none_or(|queue| queue == row.queue.queue) && row.ready() > 0);
    if topics::has_priorities(&topic) {
        rows.reverse();
    }
    let (ready, first): (u64, _) =
        (rows.iter().map(QueueStats::ready).sum(), &rows[..most.min(rows.len())]);
    let lots = shards.owners().deal(first.iter().map(|row| row.queue), |queue| *queue);
    let query = |lot, to| ShardEvent::Query(ShardQuery::Upcoming(lot, group.id, most, to));
    let mut places = shards.ask_each(lots, query).await.concat();
    places.sort_by_key(|place| first.iter().position(|row| row.queue == place.queue));
    places.truncate(most);
    peer.check_has_room()?;
    let records = lookups.records(places, MAX_BYTES as usize).await?;
    let status = if records.is_empty() { Status::PULL_NOT_FOUND } else { Status::SUCCESS };
    let response = Response { status, ..Response::body(records.concat()) };
    let response = ["popTime", "invisibleTime", "reviveQid"]
        .into_iter()
        .fold(response, |it, name| it.field(name, 0));
    Ok(response.field("restNum", ready.saturating_sub(records.len() as u64)))
}
