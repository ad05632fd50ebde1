//! Each group's progress. A commit takes effect at once, and is logged shortly after.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::broker::api::Error;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::TwoWayMap;
use crate::store::catalog::GroupOffset;

const LOG_AFTER: Duration = Duration::from_millis(500);
const YOUNG: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Offsets {
    current: TwoWayMap<QueueKey, GroupId, QueueOffset>,
    unlogged: FxHashSet<(QueueKey, GroupId)>,
    log_at: Option<Instant>,
    limit: usize,
}

impl Offsets {
    pub fn new(
        recovered: impl IntoIterator<Item = ((QueueKey, GroupId), QueueOffset)>,
        limit: usize,
    ) -> Self {
        Self { current: recovered.into_iter().collect(), limit, ..Self::default() }
    }

    pub fn get(&self, queue: QueueKey, group: GroupId) -> Option<QueueOffset> {
        self.current.get((queue, group)).copied()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = GroupOffset> {
        self.current.iter().map(group_offset)
    }

    pub fn of_group(&self, group: GroupId) -> impl Iterator<Item = GroupOffset> {
        self.current.with_right(group).map(group_offset)
    }

    pub fn of_topic(&self, topic: TopicId) -> impl Iterator<Item = GroupOffset> {
        self.current.with_left(topic.queues()).map(group_offset)
    }

    pub fn commit(
        &mut self,
        queue: QueueKey,
        group: GroupId,
        offset: QueueOffset,
        now: Instant,
    ) -> Result<(), Error> {
        if self.current.len() >= self.limit && self.get(queue, group).is_none() {
            let remark = format_args!(
                "this shard has its limit of {} group offsets, set by --memory",
                self.limit
            );
            return Err(Error::failed(remark));
        }
        if self.current.insert((queue, group), offset) != Some(offset) {
            self.log_later(queue, group, now);
        }
        Ok(())
    }

    /// Also for an offset whose record the log refused.
    pub fn log_later(&mut self, queue: QueueKey, group: GroupId, now: Instant) {
        self.unlogged.insert((queue, group));
        self.log_at.get_or_insert(now + LOG_AFTER);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.log_at
    }

    /// Takes offsets that the log has already.
    pub fn copy(&mut self, offsets: &[GroupOffset]) {
        self.current.extend(offsets.iter().map(|it| ((it.queue, it.group), it.offset)));
    }

    /// All that has changed since the last call.
    pub fn take_changed(&mut self) -> Vec<GroupOffset> {
        self.log_at = None;
        let changed = self.unlogged.drain().filter_map(|(queue, group)| {
            Some(GroupOffset { queue, group, offset: *self.current.get((queue, group))? })
        });
        changed.collect()
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.current.remove_right(group);
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.current.remove_left(topic.queues());
    }
}

fn group_offset(((queue, group), &offset): ((QueueKey, GroupId), &QueueOffset)) -> GroupOffset {
    GroupOffset { queue, group, offset }
}

/// A group with no offset starts at 0 if the queue's first message was stored at or after the
/// time that this returns. So a group that was started before its topic gets the first message,
/// and a "from last" group does not replay a long history.
pub fn new_group_horizon(group_created_at: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let young = Timestamp(now.0.saturating_sub(YOUNG.as_millis() as u64));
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
