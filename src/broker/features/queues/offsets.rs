//! Each group's progress. A commit takes effect at once, and is logged shortly after.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::broker::api::Error;
use crate::broker::features::two_way_map::TwoWayMap;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::catalog::{Change, GroupOffset};
use crate::store::commit_log::Batch;

const LOG_AFTER: Duration = Duration::from_millis(500);
/// Keeps a record of offsets far smaller than the smallest segment.
const OFFSETS_PER_RECORD: usize = 1024;
const YOUNG: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Offsets {
    current: TwoWayMap<QueueKey, GroupId, QueueOffset>,
    unlogged: FxHashSet<(QueueKey, GroupId)>,
    pub(super) log_at: Option<Instant>,
    limit: usize,
}

impl Offsets {
    pub(super) fn new(recovered: Vec<((QueueKey, GroupId), QueueOffset)>, limit: usize) -> Self {
        Self { current: recovered.into_iter().collect(), limit, ..Self::default() }
    }

    pub fn get(&self, queue: QueueKey, group: GroupId) -> Option<QueueOffset> {
        self.current.get((queue, group)).copied()
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = GroupOffset> {
        self.current.iter().map(group_offset)
    }

    pub fn of_groups(&self, groups: RangeInclusive<GroupId>) -> impl Iterator<Item = GroupOffset> {
        self.current.with_rights(groups).map(group_offset)
    }

    pub fn of_topic(&self, topic: TopicId) -> impl Iterator<Item = GroupOffset> {
        self.current.with_left(topic.queues()).map(group_offset)
    }

    pub(super) fn commit(
        &mut self,
        queue: QueueKey,
        group: GroupId,
        offset: QueueOffset,
        now: Instant,
    ) -> Result<(), Error> {
        if self.current.len() >= self.limit && self.get(queue, group).is_none() {
            let limit = self.limit;
            let why = format!("this shard has its limit of {limit} group offsets, set by --memory");
            return Err(Error::Failed(why));
        }
        if self.current.insert((queue, group), offset) != Some(offset) {
            self.log_later(queue, group, now);
        }
        Ok(())
    }

    pub(super) fn log_later(&mut self, queue: QueueKey, group: GroupId, now: Instant) {
        self.unlogged.insert((queue, group));
        self.log_at.get_or_insert(now + LOG_AFTER);
    }

    /// An offset whose record the log has refused is logged again, with its latest value.
    #[inline]
    pub(super) fn retry_refused(&mut self, batch: &Batch, now: Instant) {
        for (at, _) in batch.outcomes().iter().enumerate().filter(|(_, it)| it.is_err()) {
            if let Some(Change::Offsets(refused)) = batch.change(at) {
                refused.iter().for_each(|it| self.log_later(it.queue, it.group, now));
            }
        }
    }

    /// Takes offsets that the log has already.
    pub(super) fn copy(&mut self, offsets: &[GroupOffset]) {
        self.current.extend(offsets.iter().map(|it| ((it.queue, it.group), it.offset)));
    }

    /// Sets an offset that the records of POP carry.
    pub(super) fn follow(&mut self, queue: QueueKey, group: GroupId, offset: QueueOffset) {
        self.current.insert((queue, group), offset);
    }

    /// The offsets that have changed since the last call, but for those that `is_popped`.
    pub(super) fn take_changed(
        &mut self,
        is_popped: impl Fn((QueueKey, GroupId)) -> bool,
    ) -> Vec<GroupOffset> {
        self.log_at = None;
        let plain = self.unlogged.drain().filter(|key| !is_popped(*key));
        let changed = plain.filter_map(|(queue, group)| {
            Some(GroupOffset { queue, group, offset: *self.current.get((queue, group))? })
        });
        changed.collect()
    }

    pub(super) fn remove_group(&mut self, group: GroupId) {
        self.current.remove_right(group);
    }

    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        self.current.remove_left(topic.queues());
    }
}

/// The log records for the offsets of an `Effect::Log`.
pub fn offset_records(offsets: &[GroupOffset]) -> Vec<Change> {
    offsets.chunks(OFFSETS_PER_RECORD).map(|it| Change::Offsets(it.to_vec())).collect()
}

pub fn no_offset() -> Error {
    Error::NotFound("the group has no offset in this queue".into())
}

fn group_offset(((queue, group), &offset): ((QueueKey, GroupId), &QueueOffset)) -> GroupOffset {
    GroupOffset { queue, group, offset }
}

/// A group with no offset starts at 0 if the queue's first message was stored at or after the
/// time that this returns. So a group that was started before its topic gets the first message,
/// and a "from last" group does not replay a long history.
pub fn new_group_horizon(group_created_at: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let young = now.before(YOUNG);
    group_created_at.map_or(young, |created| created.min(young))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_message_counts_if_it_is_young_or_newer_than_the_group() {
        let now = Timestamp(1_000_000);
        for (created, horizon) in [(None, 700_000), (Some(999_000), 700_000), (Some(5), 5)] {
            assert_eq!(new_group_horizon(created.map(Timestamp), now), Timestamp(horizon));
        }
    }
}
