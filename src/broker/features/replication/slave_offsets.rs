//! Offsets that consumers commit on a slave, which keeps them until a master has taken them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::broker::features::topics::FIRST_LOCAL_GROUP;
use crate::message::{GroupId, QueueKey, QueueOffset};
use crate::store::catalog::{Catalog, GroupOffset};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlaveOffset {
    pub group: Arc<str>,
    /// `None` for a group that the slave has made for itself.
    pub id: Option<GroupId>,
    pub resets: u32,
    pub queue: QueueKey,
    pub offset: QueueOffset,
}

impl SlaveOffset {
    /// `None` if the group has been deleted.
    pub fn of(
        GroupOffset { queue, group, offset }: GroupOffset,
        catalog: &Catalog,
    ) -> Option<Self> {
        let (known, id) =
            (catalog.group_by_id(group)?, (group < FIRST_LOCAL_GROUP).then_some(group));
        Some(Self { group: known.name.clone(), id, resets: known.resets, queue, offset })
    }

    /// `None` if the group has been reset or deleted since, or the topic deleted.
    pub fn resolve(&self, catalog: &Catalog) -> Option<GroupOffset> {
        let group = catalog.group(&self.group)?;
        let holds = self.id.is_none_or(|id| id == group.id)
            && self.resets == group.resets
            && catalog.topic_by_id(self.queue.topic).is_some();
        holds.then_some(GroupOffset { queue: self.queue, group: group.id, offset: self.offset })
    }
}

#[derive(Default)]
pub struct SlaveOffsets {
    table: BTreeMap<(Arc<str>, QueueKey), SlaveOffset>,
    pub is_unsaved: bool,
}

impl SlaveOffsets {
    pub fn add(&mut self, offset: SlaveOffset) {
        self.table.insert((offset.group.clone(), offset.queue), offset);
        self.is_unsaved = true;
    }

    pub fn all(&self) -> Vec<SlaveOffset> {
        self.table.values().cloned().collect()
    }

    /// An offset that has changed since it was `taken` stays.
    pub fn forget(&mut self, taken: &[SlaveOffset]) {
        for offset in taken {
            let key = (offset.group.clone(), offset.queue);
            if self.table.get(&key) == Some(offset) {
                self.table.remove(&key);
                self.is_unsaved = true;
            }
        }
    }
}
