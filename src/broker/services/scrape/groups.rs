//! What each group has been given of each topic, and how far it is behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::*;
use super::{MAX_PAIRS, Scraper, cut, topic_labels, truth};
use crate::broker::features::queues::{MEMORY_PER_DELIVERY, MessageRef, PopCounts, QueueStats};
use crate::broker::inboxes::{Consumption, ShardQuery};
use crate::broker::services::stats;
use crate::message::names::RETRY_PREFIX;
use crate::metrics::Page;
use crate::store::catalog::{Group, Topic};

/// The most offsets and counters that a shard lists, and the most queues that are looked at.
const MAX_ROWS: usize = 32_768;

pub struct Pair {
    group: Arc<Group>,
    topic: Arc<Topic>,
    /// A group that broadcasts, or only looks, stores no offsets.
    has_lag: bool,
}

impl Pair {
    pub fn labels(&self) -> [(&'static str, &str); 4] {
        let [topic, is_system] = topic_labels(&self.topic);
        let is_retry = ("is_retry", truth(self.topic.name.starts_with(RETRY_PREFIX)));
        [("consumer_group", &self.group.name), topic, is_retry, is_system]
    }
}

pub struct Lag {
    pub pair: Pair,
    /// In each queue that has one, the first message that the group has not consumed.
    pub waiting: Vec<MessageRef>,
}

impl Scraper {
    pub(super) async fn measure_groups(&self, page: &mut Page) -> Vec<Lag> {
        let (mut pairs, unseen) = self.pairs().await;
        let mut left_out = cut(&mut pairs, MAX_PAIRS);
        let keys = Vec::from_iter(pairs.iter().map(|it| (it.topic.id, Some(it.group.id))));
        for (pair, total) in pairs.iter().zip(self.totals(&keys).await) {
            page.put(MESSAGES_OUT, &pair.labels(), total.messages);
            page.put(BYTES_OUT, &pair.labels(), total.bytes);
        }
        let mut room = MAX_ROWS;
        pairs.retain(|pair| {
            pair.has_lag && self.membership.members().may_want(&pair.group.name, &pair.topic.name)
        });
        pairs.retain(|pair| {
            let rest = room.checked_sub(pair.topic.read_queues as usize);
            (room, left_out) = (rest.unwrap_or(room), left_out + usize::from(rest.is_none()));
            rest.is_some()
        });
        page.put(LEFT_OUT, &[("what", "subscriptions")], left_out);
        page.put(LEFT_OUT, &[("what", "offsets")], unseen);

        let asked = pairs.iter().map(|it| ((it.topic.id, Some(it.group.id)), it.topic.read_queues));
        let stats = stats::in_lots(&self.shards, &Vec::from_iter(asked)).await;
        let lags = pairs.into_iter().zip(stats).map(|(pair, rows)| {
            let [behind, ready] = [QueueStats::lag, QueueStats::ready]
                .map(|count| rows.iter().map(count).sum::<u64>());
            page.put(LAG, &pair.labels(), behind);
            page.put(READY, &pair.labels(), ready);
            page.put(IN_FLIGHT, &pair.labels(), behind - ready);
            Lag { pair, waiting: rows.iter().filter_map(|row| row.waiting).collect() }
        });
        lags.collect()
    }

    pub(super) async fn measure_pop(&self, page: &mut Page) {
        let shards = self.shards.query(ShardQuery::PopCounts).await;
        let mut put = |outcome, count: fn(&PopCounts) -> u64| {
            page.put(POPPED, &[("outcome", outcome)], shards.iter().map(count).sum::<u64>())
        };
        put("acknowledged", |it| it.acknowledged);
        put("returned", |it| it.returned);
        put("dead_letter", |it| it.dead_letters);
        put("forgotten", |it| it.forgotten);
        page.put(POP_ROOM, &[], self.config.budget.in_flight.free() / MEMORY_PER_DELIVERY);
    }

    /// The pairs with an offset or with traffic, oldest group first, and how many offsets and counters
    /// were not looked at.
    async fn pairs(&self) -> (Vec<Pair>, usize) {
        let (mut found, mut unseen) = (BTreeMap::<_, bool>::new(), 0);
        for Consumption { pairs, unseen: more } in
            self.shards.query(|to| ShardQuery::Consumption(MAX_ROWS, to)).await
        {
            pairs.into_iter().for_each(|(ids, stores)| *found.entry(ids).or_default() |= stores);
            unseen += more;
        }
        let catalog = self.catalog.current();
        let pairs = found.into_iter().filter_map(|((group, topic), has_lag)| {
            let (group, topic) = (catalog.group_by_id(group)?, catalog.topic_by_id(topic)?);
            Some(Pair { group: group.clone(), topic: topic.clone(), has_lag })
        });
        (pairs.collect(), unseen)
    }
}
