//! The pending timers and undecided transactions of several brokers.

use std::collections::{BTreeMap, VecDeque};

use super::cluster::{Cluster, Gaps};
use super::dead_letters::Selection;
use super::node::{Deferred, DeferredId, DeferredKind, Node, Result};

impl Cluster {
    /// By topic.
    pub(crate) async fn count_deferred(
        &self,
        kind: DeferredKind,
    ) -> Result<(BTreeMap<String, u64>, Gaps)> {
        let ((nodes, gaps), mut counts) = (self.readers(), BTreeMap::<_, u64>::new());
        for node in nodes {
            for (topic, count) in node.count_deferred(kind).await? {
                *counts.entry(topic).or_default() += count;
            }
        }
        Ok((counts, gaps))
    }
}

/// The selected messages of one topic, in the order in which they are due.
pub(crate) struct DeferredWalk<'a> {
    kind: DeferredKind,
    topic: &'a str,
    selection: Selection,
    /// Each broker with what has been read of it, and where its next page begins.
    sources: Vec<(&'a Node, VecDeque<Deferred>, Option<DeferredId>)>,
    taken: u64,
}

impl<'a> DeferredWalk<'a> {
    pub(crate) fn new(
        kind: DeferredKind,
        topic: &'a str,
        selection: Selection,
        nodes: Vec<&'a Node>,
        from: DeferredId,
    ) -> Self {
        let sources = nodes.into_iter().map(|it| (it, VecDeque::new(), Some(from))).collect();
        Self { kind, topic, selection, sources, taken: 0 }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<(&'a Node, Deferred)>> {
        while self.read_on().await? {}
        Ok(self.take())
    }

    /// Reads a page, which may have none of the topic's, from a broker that has nothing in hand. False
    /// if there is no such broker, so that [`take`](Self::take) has the next.
    pub(crate) async fn read_on(&mut self) -> Result<bool> {
        let lacking = self.sources.iter_mut().filter(|it| it.1.is_empty() && it.2.is_some());
        let is_done = self.selection.count == Some(self.taken);
        let Some((node, read, next)) = lacking.min_by_key(|it| it.2).filter(|_| !is_done) else {
            return Ok(false);
        };
        let page;
        (page, *next) = node.list_deferred(self.kind, self.topic, next.unwrap_or_default()).await?;
        read.extend(page.into_iter().filter(|it| self.selection.admits(&it.message)));
        Ok(true)
    }

    pub(crate) fn take(&mut self) -> Option<(&'a Node, Deferred)> {
        if self.selection.count == Some(self.taken) {
            return None;
        }
        self.taken += 1;
        let sources = self.sources.iter_mut().filter(|(_, read, _)| !read.is_empty());
        let (node, read, _) = sources.min_by_key(|(_, read, _)| read[0].id)?;
        Some((*node, read.pop_front()?))
    }

    /// Where a later walk would go on. `None` at the end.
    pub(crate) fn position(&self) -> Option<DeferredId> {
        self.sources
            .iter()
            .filter_map(|(_, read, next)| read.front().map(|it| it.id).or(*next))
            .min()
    }
}
