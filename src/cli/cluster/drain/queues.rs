//! The messages in a broker's queues that somebody has yet to read.

use std::collections::{BTreeMap, BTreeSet};

use super::left::{Kind, Left};
use crate::cli::session::{Outcome, Session};
use crate::client::Queue;
use crate::client::admin::{AllOffsets, DeadLetters, Extent, Node, Offsets, TOOLS_GROUP};
use crate::message::names::{ABANDONED_TOPIC, DEAD_LETTER_PREFIX, RETRY_PREFIX};

/// How many messages each topic has ever had.
pub type Ends = BTreeMap<String, u64>;

/// Whether the topic has messages of applications.
fn matters(session: &Session, topic: &str) -> bool {
    !session.cluster.is_built_in(topic)
        || topic == ABANDONED_TOPIC
        || [RETRY_PREFIX, DEAD_LETTER_PREFIX].iter().any(|prefix| topic.starts_with(prefix))
}

/// `ends` has the topics' ends at the last call, and is brought up to date.
pub async fn unread(
    session: &Session,
    broker: &Node,
    offsets: &AllOffsets,
    ends: &mut Option<Ends>,
) -> Outcome<Vec<Left>> {
    let (mut left, mut new_ends, none) = (Vec::new(), Ends::new(), BTreeMap::new());
    for name in broker.all_topic_settings().await?.into_keys().filter(|it| matters(session, it)) {
        let extents = broker.extents(&name).await?;
        let end = extents.values().map(|it| it.max_offset).fold(0, u64::saturating_add);
        let before = ends.as_ref().map_or(end, |ends| ends.get(&name).copied().unwrap_or(0));
        let topic = Topic { broker, name: &name, extents };
        let mut found = Vec::from_iter(Left::some(Kind::Arrived, end.saturating_sub(before)));
        found.extend(topic.unconsumed(offsets.get(&name).unwrap_or(&none)).await?);
        left.extend(found.into_iter().map(|it| it.within(&name)));
        new_ends.insert(name, end);
    }
    *ends = Some(new_ends);
    Ok(left)
}

struct Topic<'a> {
    broker: &'a Node,
    name: &'a str,
    extents: BTreeMap<Queue, Extent>,
}

impl Topic<'_> {
    /// The retained messages from these offsets on.
    fn beyond(&self, offsets: Option<&Offsets>) -> u64 {
        let lags = self.extents.iter().map(|(queue, extent)| {
            let offset = offsets.and_then(|it| u64::try_from(*it.get(&queue.id())?).ok());
            extent.max_offset.saturating_sub(offset.unwrap_or(0).max(extent.min_offset))
        });
        lags.fold(0, u64::saturating_add)
    }

    async fn unconsumed(&self, offsets: &BTreeMap<String, Offsets>) -> Outcome<Vec<Left>> {
        if self.beyond(None) == 0 {
            return Ok(Vec::new());
        }
        let mut groups = BTreeSet::from_iter(self.broker.groups_of(self.name).await?);
        groups.extend(offsets.keys().cloned());
        groups.extend(self.name.strip_prefix(RETRY_PREFIX).map(String::from));
        groups.remove(TOOLS_GROUP);
        if groups.is_empty() {
            return Ok(Vec::from_iter(match self.name.strip_prefix(DEAD_LETTER_PREFIX) {
                Some(group) => {
                    let letters = DeadLetters::find(
                        vec![self.broker],
                        Default::default(),
                        group,
                        Default::default(),
                    );
                    Left::some(Kind::DeadLetters, letters.await?.total()).map(|it| it.of(group))
                }
                None => Left::some(Kind::Unread, self.beyond(None))
                    .map(|it| it.saying("no group is known to consume it")),
            }));
        }
        let mut left = Vec::new();
        for group in &groups {
            let lag = match offsets.get(group) {
                Some(offsets) => Left::some(Kind::Unconsumed, self.lag(group, offsets).await?),
                None => self.lag_without_offsets(group).await?,
            };
            left.extend(lag.map(|it| it.of(group)));
        }
        Ok(left)
    }

    /// A group that POPs may have acknowledged messages beyond its offsets.
    async fn lag(&self, group: &str, offsets: &Offsets) -> Outcome<u64> {
        let beyond = self.beyond(Some(offsets));
        if beyond == 0 {
            return Ok(0);
        }
        let positions = self.broker.positions(group, Some(self.name)).await?.into_iter();
        let done = positions.filter_map(|it| {
            Some(it.end.saturating_sub(it.offset).saturating_sub(it.pop?.total()))
        });
        // The two answers are from different moments, and this one must not say that none is left.
        Ok(beyond.saturating_sub(done.fold(0, u64::saturating_add)).max(1))
    }

    /// The members of a broadcasting group keep their own offsets, and the slowest counts.
    async fn lag_without_offsets(&self, group: &str) -> Outcome<Option<Left>> {
        let online = self.broker.connections(group).await?;
        if online.message_model.is_none_or(|it| it != "BROADCASTING") {
            return Ok(Left::some(Kind::Unconsumed, self.beyond(None)));
        }
        let answers = self.broker.offsets_of(group, self.name, &online.connection_set).await;
        let answers = answers.ok().and_then(|all| all.into_iter().collect::<Option<Vec<_>>>());
        Ok(match answers.and_then(|all| all.iter().map(|it| self.beyond(Some(it))).max()) {
            Some(lag) => Left::some(Kind::Unconsumed, lag),
            None => Some(Left::unknown("a broadcasting member does not tell its offsets")),
        })
    }
}
