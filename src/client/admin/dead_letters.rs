//! The messages that a group has given up on, and what an operator does with them.
//!
//! A dead letter cannot be taken out of its queue. The offset of the tools' own group there says
//! that all before it are dealt with. Others that are dealt with get a *mark*: a message that lists
//! their offsets, in the same queue of the group's `%DONE%` topic. Marks are in the same log as
//! their letters and after them, so they are replicated with them and expire no sooner.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use super::cluster::{Broker, Cluster, Gaps, masters, readers};
use super::node::{Node, Result, TOOLS_GROUP, TopicSettings};
use crate::client::cluster::member_id;
use crate::client::{Error, ErrorKind, Queue, Received};
use crate::message::perm::{READ, WRITE};
use crate::message::{Timestamp, names};

/// How many messages are read at once.
const PAGE: u32 = 32;
const OFFSETS_PER_MARK: usize = 4096;

/// Which dead letters to take. A letter must fit all that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selection {
    /// Any of these ids, and any of these keys.
    pub ids: Vec<String>,
    pub keys: Vec<String>,
    /// When it died: at or after the one, and before the other.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The oldest so many.
    pub count: Option<u64>,
}

impl Selection {
    pub(super) fn admits(&self, letter: &Received) -> bool {
        let died_at = Timestamp::from(letter.stored_at());
        (self.ids.is_empty() || self.ids.iter().any(|id| id == letter.id()))
            && (self.keys.is_empty()
                || letter.keys().any(|key| self.keys.iter().any(|it| it == key)))
            && self.since.is_none_or(|since| since <= died_at)
            && self.until.is_none_or(|until| died_at < until)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposal {
    /// To the group alone, with a fresh count of attempts.
    Resend,
    Discard,
}

/// A group's dead letters as they were at one moment. Those that die later, perhaps for the second
/// time, are left for another run.
pub(crate) struct DeadLetters<'a> {
    backlogs: Vec<Backlog<'a>>,
    selection: Selection,
    taken: u64,
    /// None of them has died later.
    pub last_died_at: Timestamp,
    pub gaps: Gaps,
}

/// The dead letters of one queue that have not been dealt with.
struct Backlog<'a> {
    node: &'a Node,
    group: String,
    queue: Queue,
    /// How many queues the topic has.
    queues: u32,
    offsets: Range<u64>,
    marked: BTreeSet<u64>,
    /// Where the marks that have not been read begin.
    next_mark: u64,
    /// What has been read and not yet taken, and where the next read begins.
    page: VecDeque<Received>,
    unread: u64,
    /// The letters that have been taken.
    chosen: BTreeSet<u64>,
}

impl Cluster {
    /// For a look, which slaves can serve.
    pub(crate) async fn dead_letters(&self, group: &str, of: Selection) -> Result<DeadLetters<'_>> {
        let (nodes, gaps) = readers(&self.brokers);
        DeadLetters::find(nodes, gaps, group, of).await
    }

    /// For a disposal. It is refused unless every broker that may have dead letters has its master.
    pub(crate) async fn dead_letters_to_change(
        &self,
        group: &str,
        of: Selection,
    ) -> Result<DeadLetters<'_>> {
        let letters = self.dead_letters(group, of).await?;
        let has_some = |it: &Broker| letters.backlogs.iter().any(|has| has.node.name == it.name);
        masters(self.brokers.iter().filter(|it| it.reader().is_none() || has_some(it)))?;
        for backlog in &letters.backlogs {
            backlog.node.check_has_slave().await?;
        }
        Ok(letters)
    }
}

impl<'a> DeadLetters<'a> {
    pub(crate) async fn find(
        nodes: Vec<&'a Node>,
        gaps: Gaps,
        group: &str,
        selection: Selection,
    ) -> Result<Self> {
        let (mut backlogs, mut last_died_at) = (Vec::new(), Timestamp(0));
        for node in nodes {
            let extents = node.extents(&names::dead_letter_topic(group)).await?;
            let queues = extents.len() as u32;
            for (queue, extent) in extents.into_iter().filter(|(_, it)| it.messages() > 0) {
                last_died_at = last_died_at.max(extent.last_stored_at().unwrap_or_default());
                let (marked, next_mark, page, unread, chosen) = Default::default();
                let (group, offsets) = (group.into(), extent.min_offset..extent.max_offset);
                let mut backlog = Backlog {
                    node,
                    group,
                    queue,
                    queues,
                    offsets,
                    marked,
                    next_mark,
                    page,
                    unread,
                    chosen,
                };
                backlog.refresh().await?;
                backlogs.extend((backlog.count() > 0).then_some(backlog));
            }
        }
        Ok(Self { backlogs, selection, taken: 0, last_died_at, gaps })
    }

    /// All of them, whatever the selection.
    pub(crate) fn total(&self) -> u64 {
        self.backlogs.iter().map(Backlog::count).fold(0, u64::saturating_add)
    }

    /// Takes the next of the selection, oldest first.
    pub(crate) async fn next(&mut self) -> Result<Option<Received>> {
        if self.selection.count == Some(self.taken) {
            return Ok(None);
        }
        for backlog in &mut self.backlogs {
            backlog.fill(&self.selection).await?;
        }
        let with_letters = self.backlogs.iter_mut().filter(|it| !it.page.is_empty());
        let Some(oldest) = with_letters.min_by_key(|it| it.page[0].stored_at()) else {
            return Ok(None);
        };
        self.taken += 1;
        let is_all = self.selection == Selection::default();
        oldest.chosen.extend((!is_all).then(|| oldest.page[0].offset()));
        Ok(oldest.page.pop_front())
    }

    /// Counts the selection, and goes back to its first letter.
    pub(crate) async fn count_selection(&mut self) -> Result<u64> {
        if self.selection == Selection::default() {
            return Ok(self.total());
        }
        while self.next().await?.is_some() {}
        for backlog in &mut self.backlogs {
            (backlog.page, backlog.unread) = Default::default();
        }
        Ok(std::mem::take(&mut self.taken))
    }

    /// Deals with the selection, once that has been counted, and counts in `done` as it goes.
    /// `must_stop` is asked between letters, and never between a send and its mark.
    pub(crate) async fn dispose(
        mut self,
        how: Disposal,
        done: &mut u64,
        must_stop: impl Fn() -> bool,
    ) -> Result<()> {
        let is_all = self.selection == Selection::default();
        for backlog in self.backlogs.iter_mut().filter(|it| is_all || !it.chosen.is_empty()) {
            let count = if is_all { backlog.count() } else { backlog.chosen.len() as u64 };
            let action = if how == Disposal::Resend { "resend" } else { "discard" };
            let (node, topic) = (backlog.node, backlog.topic());
            // The queue's lock keeps two runs at once from both sending a letter.
            let lock = backlog.queue.lock_body(&topic, TOOLS_GROUP, &member_id());
            let work = async {
                let mut is_logged = false;
                loop {
                    if !node.lock(&lock).await? {
                        return Err(Error::invalid(
                            "another run is dealing with them; if it was killed, try again in a minute",
                        ));
                    } else if !std::mem::replace(&mut is_logged, true) {
                        node.log_dead_letters(&backlog.group, action, count).await?;
                    }
                    backlog.refresh().await?;
                    let is_finished = match how {
                        Disposal::Resend => backlog.resend_page(is_all, done, &must_stop).await?,
                        Disposal::Discard => backlog.discard_some(is_all, done).await?,
                    };
                    if is_finished {
                        return backlog.pass_spent_marks().await;
                    }
                }
            };
            let result = work.await;
            // A lock that stays lapses by itself.
            let _ = node.unlock(&lock).await;
            result?;
        }
        Ok(())
    }
}

impl Backlog<'_> {
    fn topic(&self) -> String {
        names::dead_letter_topic(&self.group)
    }

    fn count(&self) -> u64 {
        let Range { start, end } = self.offsets;
        (end - start) - self.marked.range(start..end).count() as u64
    }

    fn is_pending(&self, offset: u64) -> bool {
        self.offsets.contains(&offset) && !self.marked.contains(&offset)
    }

    /// Learns what has been dealt with since the last call.
    async fn refresh(&mut self) -> Result<()> {
        let (node, queue, marks) = (self.node, self.queue.id(), names::handled_topic(&self.group));
        let passed = node.committed(TOOLS_GROUP, &self.topic(), queue).await?;
        self.offsets.start = passed.clamp(self.offsets.start, self.offsets.end);
        let Some(extent) = node.extents(&marks).await?.remove(&self.queue) else { return Ok(()) };
        self.next_mark = self.next_mark.max(node.committed(TOOLS_GROUP, &marks, queue).await?);
        if self.next_mark >= extent.max_offset {
            return Ok(());
        }
        // Older marks are for a topic of this name that has been deleted.
        let first_died_at = node.earliest_time(&self.topic(), queue).await?;
        while let page @ [.., last] = &node.read(&marks, queue, self.next_mark, PAGE).await?[..] {
            for mark in page.iter().filter(|it| Timestamp::from(it.stored_at()) >= first_died_at) {
                self.marked
                    .extend(serde_json::from_slice::<Vec<u64>>(&mark.body()?).unwrap_or_default());
            }
            self.next_mark = last.offset() + 1;
        }
        Ok(())
    }

    /// The pending letters of the next page from `from` on, and where the page after it begins.
    async fn read(&self, from: u64) -> Result<(Vec<Received>, u64)> {
        let from = from.max(self.offsets.start);
        let mut page = self.node.read(&self.topic(), self.queue.id(), from, PAGE).await?;
        let next = page.last().map_or(self.offsets.end, |last| last.offset() + 1);
        page.retain(|it| self.is_pending(it.offset()));
        Ok((page, next))
    }

    async fn fill(&mut self, selection: &Selection) -> Result<()> {
        if let (0, Some(since)) = (self.unread, selection.since) {
            self.unread = self.node.offset_at(&self.topic(), self.queue.id(), since).await?;
        }
        while self.page.is_empty() && self.unread < self.offsets.end {
            let (page, next) = self.read(self.unread).await?;
            let is_past =
                |it: &Received| selection.until.is_some_and(|end| end <= it.stored_at().into());
            self.unread = if page.last().is_some_and(is_past) { self.offsets.end } else { next };
            self.page.extend(page.into_iter().filter(|it| selection.admits(it)));
        }
        Ok(())
    }

    /// True once nothing is left.
    async fn resend_page(
        &mut self,
        is_all: bool,
        done: &mut u64,
        must_stop: impl Fn() -> bool,
    ) -> Result<bool> {
        let first = if is_all { Some(self.offsets.start) } else { self.chosen.first().copied() };
        let Some(first) = first.filter(|it| *it < self.offsets.end) else { return Ok(true) };
        let (page, next) = self.read(first).await?;
        for letter in page {
            if must_stop() {
                return Err(Error::invalid("interrupted"));
            } else if is_all || self.chosen.contains(&letter.offset()) {
                // A letter that no slave has confirmed is stored, and must not be sent once more.
                let sent = self.node.send_again(&self.group, &letter).await;
                if sent.as_ref().is_err_and(|it| it.kind() != ErrorKind::Unconfirmed) {
                    return sent.map(|()| true);
                }
                *done += 1;
                match is_all {
                    true => self.pass(letter.offset() + 1).await?,
                    false => self.mark(vec![letter.offset()]).await?,
                }
                sent?;
            }
        }
        self.chosen = self.chosen.split_off(&next);
        if is_all {
            self.pass(next).await?;
        }
        Ok(false)
    }

    /// True once nothing is left.
    async fn discard_some(&mut self, is_all: bool, done: &mut u64) -> Result<bool> {
        if is_all {
            let count = self.count();
            self.pass(self.offsets.end).await?;
            *done += count;
            return Ok(true);
        }
        let some = std::iter::from_fn(|| self.chosen.pop_first()).take(OFFSETS_PER_MARK);
        let mut offsets = Vec::from_iter(some);
        offsets.retain(|it| self.is_pending(*it));
        let count = offsets.len() as u64;
        self.mark(offsets).await?;
        *done += count;
        Ok(self.chosen.is_empty())
    }

    /// Notes that all letters before `offset` are dealt with.
    async fn pass(&mut self, offset: u64) -> Result<()> {
        let offset = offset.min(self.offsets.end);
        if offset > self.offsets.start {
            self.node.commit(TOOLS_GROUP, &self.topic(), self.queue.id(), offset).await?;
            self.offsets.start = offset;
        }
        Ok(())
    }

    /// Notes that these letters are dealt with, by a mark only where the offset cannot pass them.
    async fn mark(&mut self, mut offsets: Vec<u64>) -> Result<()> {
        self.marked.extend(&offsets);
        let pending = self.offsets.clone().find(|it| !self.marked.contains(it));
        self.pass(pending.unwrap_or(self.offsets.end)).await?;
        offsets.retain(|it| *it >= self.offsets.start);
        if offsets.is_empty() {
            return Ok(());
        }
        let marks = names::handled_topic(&self.group);
        if self.next_mark == 0 {
            self.node.put_topic(&marks, &TopicSettings::new(self.queues, READ | WRITE)).await?;
        }
        let body = serde_json::json!(offsets).to_string();
        self.next_mark = self.node.send(&marks, self.queue.id(), body).await? + 1;
        Ok(())
    }

    /// Spares later runs the marks of letters that the offset has passed.
    async fn pass_spent_marks(&self) -> Result<()> {
        if self.next_mark > 0 && self.marked.last().is_some_and(|last| *last < self.offsets.start) {
            let marks = names::handled_topic(&self.group);
            self.node.commit(TOOLS_GROUP, &marks, self.queue.id(), self.next_mark).await?;
        }
        Ok(())
    }
}
