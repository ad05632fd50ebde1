//! Every topic and every group, each with a few figures from all its brokers together.
//!
//! RingMQ lists them in bulk. If a broker does not, each topic and group is asked for in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::cluster::{Cluster, Gaps, gather};
use super::dead_letters::Selection;
use super::group::{GroupState, is_system_group};
use super::node::Result;
use super::topic::{TopicState, access};
use crate::message::{Timestamp, names};
use crate::protocol::RequestCode;
pub(crate) use crate::protocol::summaries::{GroupSummary, TopicSummary};

impl Cluster {
    /// By name. The built-in ones are among them only with `all`.
    pub(crate) async fn topics(&self, all: bool) -> Result<(Vec<TopicSummary>, Gaps)> {
        let Some((parts, gaps)) =
            self.in_bulk::<TopicSummary>(RequestCode::TOPIC_SUMMARIES).await?
        else {
            return self.topics_in_turn(all).await;
        };
        let mut topics = BTreeMap::<_, TopicSummary>::new();
        for part in parts.into_iter().filter(|it| all || !self.is_built_in(&it.name)) {
            topics.entry(part.name.clone()).and_modify(|it| it.add(&part)).or_insert(part);
        }
        Ok((topics.into_values().collect(), gaps))
    }

    /// By name. The brokers' own groups are among them only with `all`.
    pub(crate) async fn groups(&self, all: bool) -> Result<(Vec<GroupSummary>, Gaps)> {
        let (parts, gaps) = match self.in_bulk(RequestCode::GROUP_SUMMARIES).await? {
            Some(found) => found,
            None => self.groups_in_turn(all).await?,
        };
        let mut groups = BTreeMap::<_, GroupSummary>::new();
        for part in parts.into_iter().filter(|it| all || !is_system_group(&it.name)) {
            groups.entry(part.name.clone()).and_modify(|it| it.add(&part)).or_insert(part);
        }
        let marked = Vec::from_iter(groups.values_mut().filter(|it| it.has_marks));
        let counts = gather(marked.iter().map(|it| self.count_dead_letters(&it.name))).await?;
        marked.into_iter().zip(counts).for_each(|(group, count)| group.dead_letters = count);
        Ok((groups.into_values().collect(), gaps))
    }

    pub(crate) async fn count_dead_letters(&self, group: &str) -> Result<u64> {
        Ok(self.dead_letters(group, Selection::default()).await?.total())
    }

    /// `None` unless each broker that answers lists them so.
    async fn in_bulk<T: serde::de::DeserializeOwned>(
        &self,
        code: RequestCode,
    ) -> Result<Option<(Vec<T>, Gaps)>> {
        let ((nodes, gaps), mut parts) = (self.readers(), Vec::new());
        for node in nodes {
            let Some(more) = node.optional().summaries(code).await? else { return Ok(None) };
            parts.extend(more);
        }
        Ok(Some((parts, gaps)))
    }

    async fn topics_in_turn(&self, all: bool) -> Result<(Vec<TopicSummary>, Gaps)> {
        let (names, mut gaps) = (self.topic_names(all).await?, self.readers().1);
        let mut topics = gather(names.iter().map(|name| self.topic_if_any(name))).await?;
        topics.retain(|it| !it.route.brokers.is_empty());
        gaps.keep(|name| self.broker(name).is_ok_and(|it| it.is_lost));
        topics.iter().for_each(|it| gaps.add(&it.gaps));
        Ok((topics.iter().map(TopicSummary::of).collect(), gaps))
    }

    async fn groups_in_turn(&self, all: bool) -> Result<(Vec<GroupSummary>, Gaps)> {
        let ((nodes, gaps), mut names) = (self.readers(), BTreeSet::new());
        for node in nodes {
            names.extend(node.groups().await?.into_iter().filter(|it| all || !is_system_group(it)));
        }
        let topics = self.topic_names(true).await?;
        let mut groups = Vec::new();
        for state in gather(names.iter().map(|name| self.group_state(name))).await? {
            // That has them counted afterwards.
            let has_marks = topics.contains(&names::dead_letter_topic(&state.name));
            groups.push(GroupSummary { has_marks, ..GroupSummary::of(&state) });
        }
        Ok((groups, gaps))
    }
}

impl TopicSummary {
    fn of(topic: &TopicState) -> Self {
        Self {
            name: topic.name.clone(),
            queues: topic.extents.len() as u64,
            perm: topic.perm(),
            messages: topic.messages(),
            stored: topic.extents.values().map(|it| it.max_offset).fold(0, u64::saturating_add),
        }
    }

    fn add(&mut self, other: &Self) {
        self.queues = self.queues.saturating_add(other.queues);
        self.perm |= other.perm;
        self.messages = self.messages.saturating_add(other.messages);
        self.stored = self.stored.saturating_add(other.stored);
    }

    pub(crate) fn access(&self) -> &'static str {
        access(self.perm)
    }
}

impl GroupSummary {
    fn of(group: &GroupState) -> Self {
        let consumed = group.queues.iter().map(|it| it.position.end.saturating_sub(it.lag));
        Self {
            name: group.name.clone(),
            members: group.members.keys().cloned().collect(),
            topics: group.topics().into_iter().map(String::from).collect(),
            is_broadcasting: group.is_broadcasting,
            is_divided: !group.disagreement().is_empty(),
            lag: group.lag().unwrap_or(0),
            oldest: group.queues.iter().filter_map(|it| Some(it.next.as_ref()?.stored_at)).min(),
            consumed: consumed.fold(0, u64::saturating_add),
            ..Self::default()
        }
    }

    fn add(&mut self, other: &Self) {
        self.members.extend(other.members.iter().cloned());
        self.topics.extend(other.topics.iter().cloned());
        self.is_broadcasting |= other.is_broadcasting;
        self.is_divided |= other.is_divided;
        self.lag = self.lag.saturating_add(other.lag);
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
        self.consumed = self.consumed.saturating_add(other.consumed);
        self.dead_letters = self.dead_letters.saturating_add(other.dead_letters);
        self.has_marks |= other.has_marks;
    }

    /// `None` for a broadcasting group.
    pub(crate) fn known_lag(&self) -> Option<u64> {
        (!self.is_broadcasting).then_some(self.lag)
    }

    /// How long the oldest unconsumed message had waited at `now`.
    pub(crate) fn age(&self, now: Timestamp) -> Option<Duration> {
        let millis = if self.known_lag()? == 0 { 0 } else { now - self.oldest? };
        Some(Duration::from_millis(millis))
    }
}
