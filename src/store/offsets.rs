//! The groups' offsets and what they have in flight by POP, as the durable log has them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::catalog::{Catalog, Change};
use super::format::v1::GroupOffset;
use super::pop::{PopChange, PopState};
use crate::message::{GroupId, QueueKey, QueueOffset, TopicId};

/// Each group's next offset in each queue.
pub type OffsetTable = BTreeMap<(QueueKey, GroupId), QueueOffset>;
/// A group's offset in a queue for which this has an entry is that entry's floor.
pub(super) type PopTable = BTreeMap<(QueueKey, GroupId), PopState>;

/// The keys of either table that belong to one topic.
fn keys_of(topic: TopicId) -> RangeInclusive<(QueueKey, GroupId)> {
    let key = |number| (QueueKey { topic, queue: number }, GroupId(number));
    key(0)..=key(u32::MAX)
}

/// A deleted group's offsets lie all over the table, and only a sweep finds them. So they stay
/// until the whole table is wanted, or has grown by as much as a sweep costs. The delay is sound
/// because no later group gets the id.
pub(super) struct Offsets {
    table: OffsetTable,
    pops: PopTable,
    /// The messages in all of `pops`.
    pub in_flight: usize,
    has_deleted_groups: bool,
    /// The size of the table after the last sweep.
    swept_len: usize,
}

impl Offsets {
    pub fn new(table: OffsetTable, pops: PopTable) -> Self {
        let in_flight = pops.values().map(PopState::in_flight).sum();
        Self { swept_len: table.len(), table, pops, in_flight, has_deleted_groups: false }
    }

    /// Takes a change that `catalog` has just taken.
    pub fn apply(&mut self, change: &Change, catalog: &Catalog) {
        match change {
            Change::DeleteTopic { id, .. } => self.remove_topic(*id),
            Change::DeleteGroup { keep_offsets: false, .. } => self.remove_group(catalog),
            Change::Offsets(offsets) => {
                let live =
                    offsets.iter().filter(|it| catalog.topic_by_id(it.queue.topic).is_some());
                live.for_each(|new| self.commit(*new));
            }
            Change::Pop(changes) => {
                let live =
                    changes.iter().filter(|it| catalog.topic_by_id(it.queue.topic).is_some());
                live.for_each(|change| self.pop(change));
            }
            _ => {}
        }
    }

    /// A plain offset is logged only once the group's POP of the queue has ended, as by a reset.
    fn commit(&mut self, GroupOffset { queue, group, offset }: GroupOffset) {
        self.table.insert((queue, group), offset);
        self.in_flight -= self.pops.remove(&(queue, group)).map_or(0, |it| it.in_flight());
    }

    fn pop(&mut self, change: &PopChange) {
        let state = self.pops.entry((change.queue, change.group)).or_default();
        self.in_flight -= state.in_flight();
        state.apply(change);
        self.in_flight += state.in_flight();
        self.table.insert((change.queue, change.group), state.floor());
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.table.extract_if(keys_of(topic), |_, _| true).for_each(drop);
        let gone = self.pops.extract_if(keys_of(topic), |_, _| true);
        self.in_flight -= gone.map(|(_, state)| state.in_flight()).sum::<usize>();
    }

    /// Takes note that `catalog` has lost a group.
    pub fn remove_group(&mut self, catalog: &Catalog) {
        self.has_deleted_groups = true;
        if self.table.len() > 2 * self.swept_len + catalog.group_count() {
            self.table(catalog);
        }
    }

    /// All offsets of the groups in `catalog`.
    pub fn table(&mut self, catalog: &Catalog) -> &OffsetTable {
        if std::mem::take(&mut self.has_deleted_groups) {
            // This also takes the commits that were logged after a deletion.
            let kept: FxHashSet<_> = catalog.group_ids().collect();
            self.table.retain(|(_, group), _| kept.contains(group));
            self.pops.retain(|(_, group), _| kept.contains(group));
            self.in_flight = self.pops.values().map(PopState::in_flight).sum();
            self.swept_len = self.table.len();
        }
        &self.table
    }

    /// All that the groups in `catalog` have in flight.
    pub fn pops(&mut self, catalog: &Catalog) -> &PopTable {
        self.table(catalog);
        &self.pops
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Timestamp;
    use crate::store::catalog::Group;

    fn create(catalog: &mut Catalog, offsets: &mut Offsets, id: u32) {
        let group = Group {
            id: GroupId(id),
            name: id.to_string().into(),
            created_at: Timestamp(0),
            may_consume: true,
            may_broadcast: true,
            notify_members: true,
            retry_queues: 1,
            max_retries: 0,
            notes: Default::default(),
            resets: 0,
            extensions: Vec::new(),
        };
        catalog.apply(&Change::PutGroup(group.into()));
        for (topic, queue) in [(1, 0), (2, 0), (2, u32::MAX), (3, 0)] {
            let queue = QueueKey { topic: TopicId(topic), queue };
            offsets.commit(GroupOffset { queue, group: GroupId(id), offset: QueueOffset(1) });
        }
    }

    #[test]
    fn deleting_groups_costs_as_much_among_many_as_among_few_and_leaks_nothing() {
        const CHURN: u32 = 5000;
        for lasting in [100, 1000] {
            let (mut catalog, mut offsets) =
                (Catalog::default(), Offsets::new([].into(), [].into()));
            (0..lasting).for_each(|id| create(&mut catalog, &mut offsets, id));
            let mut visited = 0;
            for id in lasting..lasting + CHURN {
                create(&mut catalog, &mut offsets, id);
                let (id, name, before) = (GroupId(id), id.to_string().into(), offsets.table.len());
                catalog.apply(&Change::DeleteGroup { id, name, keep_offsets: false });
                offsets.remove_group(&catalog);
                visited += if offsets.has_deleted_groups { 0 } else { before };
                assert!(offsets.table.len() <= 10 * lasting as usize);
            }
            assert!(visited <= 10 * CHURN as usize, "{visited} among {lasting}");

            offsets.remove_topic(TopicId(2));
            let left = offsets.table(&catalog).keys().map(|(key, group)| (key.topic.0, group.0));
            let right = [1, 3].into_iter().flat_map(|it| (0..lasting).map(move |id| (it, id)));
            assert!(left.eq(right));
        }
    }
}
