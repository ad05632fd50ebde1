//! Gathers what the shards know, for tools and metrics. A question goes to each shard once,
//! whatever it covers.

use std::sync::Arc;

use crate::broker::api::Error;
use crate::broker::features::queues::QueueStats;
use crate::broker::features::traffic::CounterKey;
use crate::broker::inboxes::{LogEvent, LogInbox, OffsetScope, ShardEvent, ShardQuery, Shards};
use crate::message::{GroupId, QueueKey, QueueOffset};
use crate::metrics::Measurements;
use crate::store::catalog::{Catalog, Group, Topic};

/// No reply has room for more rows than this.
const MAX_ROWS: usize = 160_000;
/// The most that a shard looks up for one query, where there may be many more.
pub const LOT: usize = 512;

/// A topic's queues, with one group's progress in them or with none.
#[derive(Default)]
pub struct TopicStats {
    pub queues: Vec<QueueStats>,
    /// Messages a second over the last minute: given to the group, or else stored.
    pub per_second: f64,
}

/// The offsets that one group has stored in one topic, in order of queue.
pub struct StoredOffsets {
    pub group: Arc<Group>,
    pub topic: Arc<Topic>,
    pub offsets: Vec<(u32, QueueOffset)>,
}

/// For each topic with or without a group, the stats of its first so many queues.
pub async fn topics(
    shards: &Shards,
    asked: &[(CounterKey, u32)],
) -> Result<Vec<TopicStats>, Error> {
    if asked.iter().map(|(_, queues)| *queues as usize).sum::<usize>() > MAX_ROWS {
        return Err(Error::reply_too_long());
    }
    let mut all = Vec::from_iter(asked.iter().map(|_| TopicStats::default()));
    queues(shards, &rows(asked)).await.for_each(|(at, row)| all[at].queues.push(row));
    let keys: Arc<[CounterKey]> = asked.iter().map(|(key, _)| *key).collect();
    for (tallies, _) in shards.query(|to| ShardQuery::Tallies(keys.clone(), to)).await {
        for (stats, tallies) in all.iter_mut().zip(tallies) {
            stats.per_second += tallies.map_or(0.0, |[minute, ..]| minute.per_second);
        }
    }
    all.iter_mut().for_each(|it| it.queues.sort_unstable_by_key(|row| row.queue));
    Ok(all)
}

pub async fn topic(shards: &Shards, key: CounterKey, queues: u32) -> Result<TopicStats, Error> {
    Ok(topics(shards, &[(key, queues)]).await?.pop().unwrap_or_default())
}

/// As [`topics`], for any number and without their rates. Shards serve their clients between the lots.
pub async fn in_lots(shards: &Shards, asked: &[(CounterKey, u32)]) -> Vec<Vec<QueueStats>> {
    let mut all = Vec::from_iter(asked.iter().map(|_| Vec::new()));
    for lot in rows(asked).chunks(LOT) {
        queues(shards, lot).await.for_each(|(at, row)| all[at].push(row));
    }
    all
}

fn rows(asked: &[(CounterKey, u32)]) -> Vec<(usize, QueueKey, Option<GroupId>)> {
    let rows = asked.iter().enumerate().flat_map(|(at, &((topic, group), queues))| {
        (0..queues).map(move |queue| (at, QueueKey { topic, queue }, group))
    });
    rows.collect()
}

/// The stats of each queue for its group, with the number that its row came with.
async fn queues(
    shards: &Shards,
    rows: &[(usize, QueueKey, Option<GroupId>)],
) -> impl Iterator<Item = (usize, QueueStats)> + use<> {
    let lots = shards.owners().deal(rows.iter().copied(), |row| row.1);
    let query = |lot, to| ShardEvent::Query(ShardQuery::Stats(lot, to));
    shards.ask_each(lots, query).await.into_iter().flatten()
}

/// The offsets that are in `scope`, in order of the names of group and topic.
pub async fn offsets(shards: &Shards, catalog: &Catalog, scope: OffsetScope) -> Vec<StoredOffsets> {
    let mut offsets = shards.query(|to| ShardQuery::Offsets(scope, to)).await.concat();
    offsets.sort_unstable_by_key(|it| (it.group, it.queue));
    let runs = offsets.chunk_by(|a, b| (a.group, a.queue.topic) == (b.group, b.queue.topic));
    let mut all = Vec::from_iter(runs.filter_map(|run| {
        Some(StoredOffsets {
            group: catalog.group_by_id(run[0].group)?.clone(),
            topic: catalog.topic_by_id(run[0].queue.topic)?.clone(),
            offsets: run.iter().map(|it| (it.queue.queue, it.offset)).collect(),
        })
    }));
    all.sort_by(|a, b| (&a.group.name, &a.topic.name).cmp(&(&b.group.name, &b.topic.name)));
    all
}

/// The histograms of each pinned thread, with the thread's name. A pinned thread only copies its own.
pub async fn histograms(shards: &Shards, log: &LogInbox) -> Vec<(String, Measurements)> {
    let (shards, log) =
        tokio::join!(shards.query(ShardQuery::Histograms), log.ask(LogEvent::Histograms));
    let named = shards.into_iter().enumerate().map(|(index, it)| (format!("shard-{index}"), it));
    named.chain([("log".into(), log)]).map(|(name, it)| (name, it.measurements())).collect()
}
