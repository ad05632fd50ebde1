//! Every value that each group's offset has had, and which of those a restart may bring back.

use std::collections::BTreeMap;

use ringmq::message::{GroupId, QueueKey, QueueOffset};
use ringmq::store::Opened;
use ringmq::store::catalog::GroupOffset;

use super::messages::Messages;
use crate::disk::SimulatedDisk;
use crate::verdict::{Verdict, ensure};

pub type Key = (QueueKey, GroupId);
/// One value of an offset, by its place in the history.
pub type Version = (Key, usize);

/// A consumer is told of a reset by one pull, and has followed with the next.
const PULLS_TO_FOLLOW: u32 = 2;

#[derive(Default)]
struct History {
    /// Since the start. The first is what the start has found, if anything.
    values: Vec<QueueOffset>,
    /// The newest of `values` that is known to be in the log.
    logged: Option<usize>,
    /// The targets of the resets since the start.
    resets: Vec<QueueOffset>,
    /// Commits may be ignored until the queue's owner has served this many more pulls.
    pulls_to_follow: u32,
}

#[derive(Default)]
pub struct Offsets(BTreeMap<Key, History>);

/// A commit that the queue's owner has served.
pub struct Served {
    pub offset: QueueOffset,
    /// How many resets its consumer had followed when it sent the commit.
    pub resets_followed: usize,
    pub queue_end: QueueOffset,
    pub stored: Option<QueueOffset>,
}

impl Offsets {
    pub fn current(&self, key: Key) -> Option<QueueOffset> {
        self.0.get(&key)?.values.last().copied()
    }

    pub fn resets(&self, key: Key) -> &[QueueOffset] {
        self.0.get(&key).map_or(&[], |history| &history.resets)
    }

    pub fn commit(&mut self, key: Key, served: Served, trace: &SimulatedDisk) -> Verdict {
        let Served { offset, resets_followed, queue_end, stored } = served;
        let (before, history) = (self.current(key), self.0.entry(key).or_default());
        ensure!(stored <= Some(queue_end), "{key:?} stores {stored:?}, past the end {queue_end}");
        if resets_followed < history.resets.len() {
            trace.note("a commit from before a reset arrives");
            ensure!(
                stored == before,
                "{key:?} is reset to {before:?}, and an older commit stores {offset}"
            );
        } else {
            let is_ignored = history.pulls_to_follow > 0 && stored == before;
            let counts = stored == Some(offset.min(queue_end));
            ensure!(counts || is_ignored, "{key:?} stores {stored:?} after a commit of {offset}");
        }
        if offset > queue_end {
            trace.note("a commit is clamped");
        }
        history.values.extend(stored.filter(|_| stored != before));
        Ok(())
    }

    pub fn pull(&mut self, key: Key) {
        let history = self.0.entry(key).or_default();
        history.pulls_to_follow = history.pulls_to_follow.saturating_sub(1);
    }

    pub fn reset(&mut self, key: Key, target: QueueOffset, is_running: bool) -> Version {
        let history = self.0.entry(key).or_default();
        history.pulls_to_follow = if is_running { PULLS_TO_FOLLOW } else { 0 };
        history.resets.push(target);
        history.values.push(target);
        (key, history.values.len() - 1)
    }

    /// A shard may log only the current value of an offset.
    pub fn version(&self, &GroupOffset { queue, group, offset }: &GroupOffset) -> Verdict<Version> {
        let (key, current) = ((queue, group), self.current((queue, group)));
        ensure!(current == Some(offset), "{key:?} is {current:?}, and is logged as {offset}");
        Ok((key, self.0[&key].values.len() - 1))
    }

    pub fn logged(&mut self, (key, version): Version) {
        let history = self.0.entry(key).or_default();
        history.logged = history.logged.max(Some(version));
    }

    pub fn check_all_logged(&self, messages: &Messages) -> Verdict {
        for (key, History { values, logged, .. }) in &self.0 {
            let logged = logged.map(|version| &values[version]);
            let is_safe = logged == values.last() || messages.doomed.contains(&key.0.topic);
            ensure!(is_safe, "{key:?} is {:?}, and the log is left with {logged:?}", values.last());
        }
        Ok(())
    }

    /// A start must find the last value that was logged, or a later one.
    pub fn recover(&mut self, opened: &Opened, messages: &Messages) -> Verdict {
        for key in opened.offsets.keys() {
            self.0.entry(*key).or_default();
        }
        for (key, History { values, logged, .. }) in std::mem::take(&mut self.0) {
            let (found, possible) = (opened.offsets.get(&key), &values[logged.unwrap_or(0)..]);
            let end = opened.reader.bounds(key.0).end;
            let is_sound = found.map_or(logged.is_none(), |it| possible.contains(it) && *it <= end);
            ensure!(
                is_sound || messages.doomed.contains(&key.0.topic),
                "{key:?} restarts at {found:?} in a queue of {end}, and may be one of {possible:?}"
            );
            if let Some(&found) =
                found.filter(|_| opened.catalog.topic_by_id(key.0.topic).is_some())
            {
                self.0.insert(
                    key,
                    History { values: vec![found], logged: Some(0), ..History::default() },
                );
            }
        }
        Ok(())
    }
}
