//! Decides what each shard is told of a committed frame, and when frames leave the shards' caches.
//!
//! [`Fanout`] is fed the commits in log order. Its updates must reach the shards' inboxes before
//! any later answer of the log does, so that an acknowledged message is readable.

use std::collections::VecDeque;
use std::time::Instant;

use super::owners::Owners;
use super::queues::Update;
use crate::message::LogOffset;
use crate::runtime::buffers::HUGE_PAGE;
use crate::store::Applied;
use crate::store::catalog::Change;
use crate::store::commit_log::Commit;

/// The cache is given up in this many steps, each announced to all shards.
const CACHE_STEPS: usize = 8;

pub struct Fanout {
    owners: Owners,
    step_bytes: u64,
    /// Where each cached step ends, and how much memory the next one has taken so far.
    steps: VecDeque<LogOffset>,
    taken_bytes: u64,
    updates: Vec<(usize, Update)>,
}

impl Fanout {
    pub fn new(owners: Owners, cache_bytes: u64) -> Self {
        let (steps, taken_bytes, updates) = Default::default();
        Self { owners, step_bytes: cache_bytes / CACHE_STEPS as u64, steps, taken_bytes, updates }
    }

    /// The updates for a frame that a slave has just written: the shards do not know its offsets yet.
    pub fn copied(&mut self, contents: &Applied) -> impl Iterator<Item = (usize, Update)> {
        let offsets = Vec::from_iter(contents.changes.iter().flat_map(Change::offsets));
        if !offsets.is_empty() {
            let lots = self.owners.deal(offsets.into_iter(), |it| it.queue);
            self.updates.extend(lots.into_iter().map(Update::Offsets).enumerate());
        }
        self.updates.drain(..)
    }

    /// Returns updates, each with its shard.
    pub fn committed(
        &mut self,
        Commit { offset, blocks, frame, contents }: &Commit,
        at: Instant,
    ) -> impl Iterator<Item = (usize, Update)> {
        // The rest of the last block would pass for records of a later frame that has no blocks.
        let filled = blocks.slice(..frame.end.min(blocks.len()));
        // Each shard picks out its own messages, which spares the one serial stage that work.
        let owns = self.owners.among(contents.messages.iter().map(|it| it.queue));
        for shard in (0..owns.len()).filter(|shard| owns[*shard]) {
            let (offset, blocks, contents) = (*offset, filled.clone(), contents.clone());
            self.updates.push((shard, Update::Committed { offset, blocks, contents, at }));
        }
        for change in &contents.changes {
            match change {
                Change::PutTopic(it) => self.tell_all(Update::ReadQueues(it.id, it.read_queues)),
                Change::DeleteTopic { id, .. } => self.tell_all(Update::TopicDeleted(*id)),
                Change::DeleteGroup { id, keep_offsets: false, .. } => {
                    self.tell_all(Update::GroupDeleted(*id))
                }
                _ => {}
            }
        }
        // A large frame leaves the rest of its last huge page unused, as a rule.
        let unit = if blocks.len() > HUGE_PAGE / 2 { HUGE_PAGE } else { 1 };
        self.taken_bytes += blocks.len().next_multiple_of(unit).max(contents.weight()) as u64;
        while self.taken_bytes >= self.step_bytes {
            self.taken_bytes -= self.step_bytes;
            self.steps.push_back(contents.end.offset);
            if self.steps.len() == CACHE_STEPS
                && let Some(below) = self.steps.pop_front()
            {
                self.tell_all(Update::Evict(below));
            }
        }
        self.updates.drain(..)
    }

    fn tell_all(&mut self, update: Update) {
        self.updates.extend(std::iter::repeat_n(update, self.owners.shards as usize).enumerate());
    }
}
