//! Lists every topic or group with a few figures, a page at a time.
//!
//! A request gives the id to go on `from`, and a reply that is not the last gives the `next`. Shards
//! are asked in small lots, and serve their clients in between.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::progress::Sources;
use crate::broker::api::Error;
use crate::broker::inboxes::OffsetScope;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::stats;
use crate::message::names::{self, RETRY_PREFIX, TOOLS_GROUP};
use crate::protocol::summaries::{GroupSummary, TopicSummary};
use crate::protocol::{Command, Refusal};
use crate::store::catalog::{Catalog, Group, Topic};

/// A page ends at either limit.
const PAGE_ENTRIES: usize = 4096;
const PAGE_BYTES: usize = 1 << 20;
/// How many topics or groups are summed up together.
const LOT: usize = 128;

pub async fn topics(sources: Sources<'_>, request: &Command<'_>) -> Served {
    let catalog = sources.catalog.current();
    let all = catalog.topics().map(|it| (it.id.0, it));
    page(all, request, async |topics| {
        let queues = |it: &Topic| it.read_queues.max(it.write_queues);
        let asked = Vec::from_iter(topics.iter().map(|it| ((it.id, None), queues(it))));
        let stats = stats::in_lots(sources.shards, &asked).await;
        let summaries = topics.iter().zip(stats).map(|(topic, rows)| TopicSummary {
            name: topic.name.to_string(),
            queues: rows.len() as u64,
            perm: catalog.permitted(topic.perm),
            messages: rows.iter().map(|it| it.bounds.end - it.bounds.start).sum(),
            stored: rows.iter().map(|it| it.bounds.end.0).sum(),
        });
        Ok(summaries.collect())
    })
    .await
}

pub async fn groups(sources: Sources<'_>, request: &Command<'_>) -> Served {
    let catalog = sources.catalog.current();
    let all = catalog.groups().map(|it| (it.id.0, it));
    page(all, request, async |groups| {
        let mut summaries = with_members(sources, groups).await;
        add_lags(sources, &catalog, groups, &mut summaries).await?;
        add_dead_letters(sources, &catalog, &mut summaries).await;
        summaries.iter_mut().for_each(|it| it.topics.retain(|it| !it.starts_with(RETRY_PREFIX)));
        Ok(summaries)
    })
    .await
}

/// `summarize` is given entries in the order of their ids, with none left out between them.
async fn page<E: Copy, S: Serialize>(
    all: impl Iterator<Item = (u32, E)>,
    request: &Command<'_>,
    summarize: impl AsyncFn(&[E]) -> Result<Vec<S>, Error>,
) -> Served {
    let from = request.int_or("from", 0u32)?;
    let mut entries = Vec::from_iter(all.filter(|(id, _)| *id >= from));
    entries.sort_unstable_by_key(|(id, _)| *id);
    let (mut body, mut next) = (Vec::new(), None);
    for (at, lot) in entries.chunks(LOT).enumerate() {
        if at * LOT >= PAGE_ENTRIES || body.len() >= PAGE_BYTES {
            next = Some(lot[0].0);
            break;
        }
        for summary in summarize(&Vec::from_iter(lot.iter().map(|it| it.1))).await? {
            serde_json::to_writer(&mut body, &summary).map_err(Refusal::failed)?;
            body.push(b'\n');
        }
    }
    Ok(next.into_iter().fold(Response::body(body), |it, next| it.field("next", next)))
}

/// Each group with its members, and the topics that count for its lag.
async fn with_members(sources: Sources<'_>, groups: &[&Arc<Group>]) -> Vec<GroupSummary> {
    let mut stored = BTreeMap::<_, Vec<_>>::new();
    let scope = OffsetScope::Groups(groups[0].id, groups[groups.len() - 1].id);
    for offsets in sources.offsets(scope).await {
        stored.entry(offsets.group.id).or_default().push(offsets.topic.name.clone());
    }
    let members = sources.membership.members();
    let summaries = groups.iter().map(|group| {
        let (name, stored) = (&*group.name, stored.remove(&group.id).unwrap_or_default());
        let wanted = stored.iter().filter(|topic| members.may_want(name, topic));
        let newest = members.of(name).max_by_key(|it| it.heard_at);
        GroupSummary {
            name: name.into(),
            members: members.client_ids(name).into_iter().map(String::from).collect(),
            topics: BTreeSet::from_iter(
                wanted.chain(members.topics_of(name)).map(|it| it.to_string()),
            ),
            is_broadcasting: newest.is_some_and(|it| it.heartbeat.broadcasting),
            is_divided: newest
                .is_some_and(|one| members.of(name).any(|it| !it.wants_the_same_as(one))),
            ..GroupSummary::default()
        }
    });
    summaries.collect()
}

async fn add_lags(
    sources: Sources<'_>,
    catalog: &Catalog,
    groups: &[&Arc<Group>],
    summaries: &mut [GroupSummary],
) -> Result<(), Error> {
    let mut waiting = vec![Vec::new(); groups.len()];
    let (mut owners, mut asked) = (Vec::new(), Vec::new());
    for (at, summary) in summaries.iter().enumerate().filter(|(_, it)| !it.is_broadcasting) {
        for topic in summary.topics.iter().filter_map(|name| catalog.topic(name)) {
            owners.push(at);
            asked.push(((topic.id, Some(groups[at].id)), topic.read_queues));
        }
    }
    for (at, rows) in owners.into_iter().zip(stats::in_lots(sources.shards, &asked).await) {
        let summary = &mut summaries[at];
        for row in rows {
            summary.lag += row.lag();
            summary.consumed += row.bounds.end.0 - row.lag();
            waiting[at].extend(row.waiting);
        }
    }
    let times = sources.lookups.oldest_times(waiting.iter().map(Vec::as_slice)).await?;
    summaries.iter_mut().zip(times).for_each(|(summary, time)| summary.oldest = time);
    Ok(())
}

/// The tools' own offset passes the dead letters that they have dealt with.
async fn add_dead_letters(sources: Sources<'_>, catalog: &Catalog, summaries: &mut [GroupSummary]) {
    let tools = catalog.group(TOOLS_GROUP).map(|it| it.id);
    let asked =
        summaries.iter().map(|it| match catalog.topic(&names::dead_letter_topic(&it.name)) {
            Some(topic) => ((topic.id, tools), topic.read_queues.max(topic.write_queues)),
            None => Default::default(),
        });
    let stats = stats::in_lots(sources.shards, &Vec::from_iter(asked)).await;
    for (summary, rows) in summaries.iter_mut().zip(stats) {
        summary.dead_letters = rows.iter().map(|it| it.lag()).sum();
        summary.has_marks = catalog.topic(&names::handled_topic(&summary.name)).is_some();
    }
}
