//! How long the queues are, and how far each group has come in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::{join, message_queue, versioned};
use crate::broker::Config;
use crate::broker::features::queues::PopStats;
use crate::broker::inboxes::{OffsetScope, Shards};
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::membership::MembershipService;
use crate::broker::services::stats::{self, StoredOffsets, TopicStats};
use crate::message::Timestamp;
use crate::protocol::{Command, Refusal, queue_map};
use crate::store::catalog::{Group, Topic};

/// Where the figures of queues and groups come from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub config: &'a Config,
    pub catalog: &'a CatalogService,
    pub membership: &'a MembershipService,
    pub lookups: &'a LookupService,
    pub shards: &'a Shards,
}

/// One group in one topic.
struct Progress {
    per_second: f64,
    rows: Vec<Row>,
}

struct Row {
    topic: Arc<str>,
    queue: u32,
    end: u64,
    committed: u64,
    pulled: u64,
    last_consumed_at: Timestamp,
    pop: Option<PopStats>,
}

impl Sources<'_> {
    pub async fn topic_stats(&self, request: &Command<'_>) -> Served {
        let topic = self.catalog.topic(request.text("topic")?)?;
        let queues = topic.read_queues.max(topic.write_queues);
        let TopicStats { queues: rows, per_second: rate } =
            stats::topic(self.shards, (topic.id, None), queues).await?;
        let times = self.lookups.store_times(rows.iter().map(|row| row.last)).await?;
        let table = queue_map::write(rows.iter().zip(times).map(|(row, time)| {
            let stats = json!({
                "lastUpdateTimestamp": time.unwrap_or_default(),
                "maxOffset": row.bounds.end,
                "minOffset": row.bounds.start,
            });
            (message_queue(self.config, &topic.name, row.queue.queue), stats)
        }));
        Ok(Response::body(format!(r#"{{"offsetTable":{table},"topicPutTps":{rate:.3}}}"#)))
    }

    pub async fn consume_stats(&self, request: &Command<'_>) -> Served {
        let named = request.text("topicList").or_else(|_| request.text("topic")).ok();
        let pairs = match (self.catalog.group(request.text("consumerGroup")?), named) {
            (Err(_), _) => Vec::new(),
            (Ok(group), Some(names)) => {
                let names = BTreeSet::from_iter(names.split(';')).into_iter();
                names
                    .filter_map(|name| Some((group.clone(), self.catalog.topic(name).ok()?)))
                    .collect()
            }
            (Ok(group), None) => self.subscribed(OffsetScope::Groups(group.id, group.id)).await,
        };
        Ok(Response::body(self.write_progress(&self.progress(&pairs).await?)))
    }

    pub async fn all_consume_stats(&self, request: &Command<'_>) -> Served {
        let mut pairs = self.subscribed(OffsetScope::All).await;
        pairs.retain(|(_, topic)| topic.ordered || !request.bool_or("isOrder", false));
        let all = self.progress(&pairs).await?;
        let rows = || all.iter().flat_map(|progress| &progress.rows);
        let behind: u64 = rows().map(|row| row.end.saturating_sub(row.committed)).sum();
        let in_flight: u64 = rows().map(|row| row.pulled - row.committed).sum();
        let named = Vec::from_iter(pairs.iter().map(|(group, _)| &group.name).zip(&all));
        let list = join(named.chunk_by(|a, b| a.0 == b.0).map(|run| {
            let topics = run.iter().map(|(_, it)| self.write_progress(std::slice::from_ref(*it)));
            format!("{{{}:[{}]}}", json!(run[0].0), join(topics))
        }));
        let address = self.config.route_address();
        let totals = format!(r#""totalDiff":{behind},"totalInflightDiff":{in_flight}"#);
        let body = format!(r#"{{"brokerAddr":"{address}","consumeStatsList":[{list}],{totals}}}"#);
        Ok(Response::body(body))
    }

    pub async fn offsets(&self, scope: OffsetScope) -> Vec<StoredOffsets> {
        stats::offsets(self.shards, &self.catalog.current(), scope).await
    }

    /// The groups and topics that have offsets, but for those that a running group has left.
    async fn subscribed(&self, scope: OffsetScope) -> Vec<(Arc<Group>, Arc<Topic>)> {
        let pairs = self.offsets(scope).await.into_iter().map(|it| (it.group, it.topic));
        let members = self.membership.members();
        pairs.filter(|(group, topic)| members.may_want(&group.name, &topic.name)).collect()
    }

    async fn progress(&self, pairs: &[(Arc<Group>, Arc<Topic>)]) -> Result<Vec<Progress>, Refusal> {
        let asked = pairs.iter().map(|(group, it)| ((it.id, Some(group.id)), it.read_queues));
        let topics = stats::topics(self.shards, &Vec::from_iter(asked)).await?;
        let places = topics.iter().flat_map(|it| &it.queues).map(|row| row.consumed);
        let mut times = self.lookups.store_times(places).await?.into_iter();
        let all =
            topics.iter().zip(pairs).map(|(TopicStats { queues, per_second }, (_, topic))| {
                let rows = queues.iter().zip(&mut times).map(|(row, time)| Row {
                    topic: topic.name.clone(),
                    queue: row.queue.queue,
                    end: row.bounds.end.0,
                    committed: row.committed.unwrap_or_default().0,
                    pulled: row.pulled.max(row.committed).unwrap_or_default().0,
                    last_consumed_at: time.unwrap_or_default(),
                    pop: row.pop,
                });
                Progress { per_second: *per_second, rows: rows.collect() }
            });
        Ok(all.collect())
    }

    fn write_progress(&self, all: &[Progress]) -> String {
        let rate = all.iter().fold(0.0, |sum, progress| sum + progress.per_second);
        let table = queue_map::write(all.iter().flat_map(|it| &it.rows).map(|row| {
            let mut stats = json!({
                "brokerOffset": row.end,
                "consumerOffset": row.committed,
                "lastTimestamp": row.last_consumed_at,
                "pullOffset": row.pulled,
            });
            // Some of the messages between the offsets of POP are acknowledged.
            if let Some(PopStats { ready, in_flight, unmoved, .. }) = row.pop {
                let unmoved = unmoved.as_millis();
                stats["pop"] =
                    json!({ "ready": ready, "inFlight": in_flight, "unmovedMillis": unmoved });
            }
            (message_queue(self.config, &row.topic, row.queue), stats)
        }));
        format!(r#"{{"consumeTps":{rate:.3},"offsetTable":{table}}}"#)
    }

    pub async fn time_spans(&self, request: &Command<'_>) -> Served {
        let topic = self.catalog.topic(request.text("topic")?)?;
        let group = self.catalog.group(request.text("group")?).ok().map(|group| group.id);
        let rows = stats::topic(self.shards, (topic.id, group), topic.read_queues).await?.queues;
        let places = rows.iter().flat_map(|row| [row.first, row.last, row.consumed, row.waiting]);
        let (times, now) = (self.lookups.store_times(places).await?, Timestamp::now());
        let or_none = |time: Option<Timestamp>| time.map_or(-1, |time| time.0 as i64);
        let spans = rows.iter().zip(times.as_chunks().0).map(|(row, times)| {
            let &[first, last, consumed, waiting] = times;
            json!({
                "consumeTimeStamp": or_none(consumed.or(first)),
                "delayTime": waiting.map_or(0, |time| now - time),
                "maxTimeStamp": or_none(last),
                "messageQueue": message_queue(self.config, &topic.name, row.queue.queue),
                "minTimeStamp": or_none(first),
            })
        });
        Ok(Response::json(json!({ "consumeTimeSpanSet": Vec::from_iter(spans) })))
    }

    pub async fn groups_of_topic(&self, request: &Command<'_>) -> Served {
        let name = request.text("topic")?;
        let stored = match self.catalog.topic(name) {
            Ok(topic) => self.offsets(OffsetScope::Topic(topic.id)).await,
            Err(_) => Vec::new(),
        };
        let members = self.membership.members();
        let groups = stored.iter().map(|it| &it.group.name).chain(members.subscribed_to(name));
        Ok(Response::json(json!({ "groupList": BTreeSet::from_iter(groups) })))
    }

    pub async fn topics_of_group(&self, request: &Command<'_>) -> Served {
        let stored = match self.catalog.group(request.text("group")?) {
            Ok(group) => self.offsets(OffsetScope::Groups(group.id, group.id)).await,
            Err(_) => Vec::new(),
        };
        let topics = Vec::from_iter(stored.iter().map(|it| &it.topic.name));
        Ok(Response::json(json!({ "topicList": topics })))
    }

    pub async fn all_offsets(&self) -> Response {
        let entries = self.offsets(OffsetScope::All).await.into_iter().map(|it| {
            let offsets =
                join(it.offsets.iter().map(|(queue, offset)| format!("{queue}:{offset}")));
            format!("{}:{{{offsets}}}", json!(format!("{}@{}", it.topic.name, it.group.name)))
        });
        versioned(self.catalog, "", "offsetTable", entries)
    }
}
