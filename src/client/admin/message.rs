//! Finds messages, and what has become of them.

use std::collections::BTreeMap;
use std::convert::identity;
use std::ops::Range;

use serde::Serialize;

use super::cluster::{Cluster, Gaps, gather};
use super::group::is_system_group;
use super::node::{Node, Result, Search, Subscription, if_allowed};
use super::trace::{self, TraceEvent};
use crate::client::{Queue, Received};
use crate::message::{Timestamp, names};

/// A page takes in the rest of its oldest millisecond, up to this many messages of each broker.
const MAX_TIES: usize = 10_000;
/// The most trace messages that are read for one message.
const MAX_TRACES: usize = 256;

/// The newest messages that a search finds in a span of time.
#[derive(Debug)]
pub(crate) struct Lookup<T> {
    /// Oldest first.
    pub messages: Vec<T>,
    /// There are older ones, all of them before this time.
    pub more_before: Option<Timestamp>,
    /// The brokers that have more in one millisecond than they can give.
    pub cut_short: Vec<String>,
    pub gaps: Gaps,
}

/// What one group has made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    /// The group's offset has not passed the message.
    Waiting,
    /// The offset has, whether by consuming, a reset or a retry that is yet to come.
    Passed,
    /// The group's members subscribe to other tags.
    Filtered,
    /// The group has failed on it, and has been given it again.
    Retried,
    DeadLetter,
    /// Each member keeps its own offsets.
    Broadcasting,
}

impl Fate {
    /// As in JSON, with spaces.
    pub(crate) fn words(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ")
    }
}

/// A group on one broker, in one topic.
struct Reading {
    offsets: BTreeMap<Queue, u64>,
    subscription: Option<Subscription>,
    is_broadcasting: bool,
}

impl Cluster {
    /// About `count` of them. A page ends between two milliseconds, so that a time can continue it.
    /// `keep` makes of each what the caller needs, which may be less than its whole body.
    pub(crate) async fn find<T>(
        &self,
        (topic, search): (&str, Search<'_>),
        stored: Range<Timestamp>,
        count: usize,
        keep: fn(Received) -> T,
    ) -> Result<Lookup<T>> {
        let (nodes, gaps) = self.readers_of(&self.existing_route(topic).await?);
        let (mut found, mut cut_short, mut more_before) = (Vec::new(), Vec::new(), None);
        for node in nodes {
            let (own, is_whole) =
                newest(node, (topic, search), stored.clone(), count, keep).await?;
            found.extend(own.into_iter().rev());
            cut_short.extend((!is_whole).then(|| node.name.clone()));
        }
        found.sort_by_key(|(stored_at, _)| *stored_at);
        if let Some(&(oldest, _)) = found.len().checked_sub(count).and_then(|at| found.get(at)) {
            let older = found.partition_point(|(stored_at, _)| *stored_at < oldest);
            more_before = (found.drain(..older).len() > 0).then_some(oldest);
        }
        let messages = found.into_iter().map(|(_, message)| message).collect();
        Ok(Lookup { messages, more_before, cut_short, gaps })
    }

    /// For each message, what each of the topic's groups has made of it. `None` if the account may
    /// not know.
    pub(crate) async fn fates(
        &self,
        topic: &str,
        messages: &[Received],
    ) -> Result<Option<Vec<BTreeMap<String, Fate>>>> {
        let fates = async {
            let mut fates = vec![BTreeMap::new(); messages.len()];
            let route = self.route(topic).await?;
            let groups = self.groups_of(topic, &route).await?;
            let Some(groups) = groups else { return Ok(None) };
            for group in groups.iter().filter(|it| !is_system_group(it)) {
                let failures = self.failures(group, messages).await?;
                for node in self.readers_of(&route).0 {
                    let reading = Reading::of(&node.optional(), group, topic).await?;
                    for (at, message) in messages.iter().enumerate() {
                        if message.queue().broker() == node.name {
                            fates[at].insert(
                                group.clone(),
                                failures[at].unwrap_or(reading.fate(message)),
                            );
                        }
                    }
                }
            }
            Ok(Some(fates))
        };
        Ok(if_allowed(fates.await)?.flatten())
    }

    /// Whether each message is among a group's dead letters or its retries.
    async fn failures(&self, group: &str, messages: &[Received]) -> Result<Vec<Option<Fate>>> {
        let mut fates = vec![None; messages.len()];
        let topics = [names::retry_topic(group), names::dead_letter_topic(group)];
        for (topic, fate) in topics.iter().zip([Fate::Retried, Fate::DeadLetter]) {
            for node in self.readers_of(&self.route(topic).await?).0 {
                let node = node.optional();
                if node.extents(topic).await?.values().all(|it| it.messages() == 0) {
                    continue;
                }
                let copies =
                    messages.iter().map(|it| node.search(topic, Search::Id(it.id()), ALWAYS, None));
                for (own, copies) in fates.iter_mut().zip(gather(copies).await?) {
                    *own = if copies.0.is_empty() { *own } else { Some(fate) };
                }
            }
        }
        Ok(fates)
    }

    /// What clients that trace have reported of each message. `None` if the account may not read it.
    pub(crate) async fn traces(
        &self,
        messages: &[Received],
    ) -> Result<Option<Vec<Vec<TraceEvent>>>> {
        let (nodes, _) = self.readers_of(&self.route(names::TRACE_TOPIC).await?);
        let trace = async |message: &Received| {
            let (mut traces, search) = (Vec::new(), Search::Key(message.id()));
            for node in &nodes {
                let (node, wanted) = (node.optional(), (names::TRACE_TOPIC, search));
                let (found, _) = newest(&node, wanted, ALWAYS, MAX_TRACES, identity).await?;
                traces.extend(found.into_iter().map(|(_, trace)| trace));
            }
            Ok(trace::events(&traces, message.id()))
        };
        if_allowed(gather(messages.iter().map(trace)).await)
    }
}

const ALWAYS: Range<Timestamp> = Timestamp(0)..Timestamp(u64::MAX);

/// The newest `count` on one node, with the rest of their oldest millisecond and at least one that is
/// older, as far as there are any. False if a millisecond is cut short.
async fn newest<T>(
    node: &Node,
    (topic, search): (&str, Search<'_>),
    mut stored: Range<Timestamp>,
    count: usize,
    keep: fn(Received) -> T,
) -> Result<(Vec<(Timestamp, T)>, bool)> {
    let (mut found, mut before) = (Vec::new(), None);
    loop {
        let (mut page, was_full) = node.search(topic, search, stored.clone(), before).await?;
        // Apache's broker goes by the time alone, and gives the same ones again.
        page.retain(|it| before.is_none_or(|before| it.log_offset() < before));
        page.sort_by_key(|it| std::cmp::Reverse(it.log_offset()));
        let Some(oldest) = page.last() else { return Ok((found, !was_full)) };
        (before, stored.end) = (Some(oldest.log_offset()), Timestamp::from(oldest.stored_at()) + 1);
        found.extend(page.into_iter().map(|it| (Timestamp::from(it.stored_at()), keep(it))));
        let edge = found.get(count.saturating_sub(1));
        if found.last().zip(edge).is_some_and(|(last, edge)| last.0 < edge.0) {
            return Ok((found, true));
        } else if found.len() > count.saturating_add(MAX_TIES) {
            return Ok((found, false));
        }
    }
}

impl Reading {
    async fn of(node: &Node, group: &str, topic: &str) -> Result<Self> {
        let (mut online, positions) =
            (node.connections(group).await?, node.positions(group, Some(topic)).await?);
        Ok(Self {
            offsets: positions.into_iter().map(|it| (it.queue, it.offset)).collect(),
            subscription: online.subscription_table.remove(topic),
            is_broadcasting: online.message_model.is_some_and(|it| it == "BROADCASTING"),
        })
    }

    fn fate(&self, message: &Received) -> Fate {
        let tags = self.subscription.as_ref().and_then(Subscription::tags).unwrap_or_default();
        match self.offsets.get(message.queue()) {
            _ if !tags.is_empty() && message.tag().is_none_or(|it| !tags.contains(it)) => {
                Fate::Filtered
            }
            _ if self.is_broadcasting => Fate::Broadcasting,
            Some(offset) if *offset > message.offset() => Fate::Passed,
            _ => Fate::Waiting,
        }
    }
}
