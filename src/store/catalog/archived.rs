//! What the log says of the archive: the objects that count, and those that are to be deleted.

use std::cmp::Ordering;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};

use super::change::MAX_QUEUES;
use crate::message::{LogOffset, QueueOffset, TopicId};
use crate::store::format::archive::{ArchiveChange, Object, ObjectName};

/// The most names in one record.
pub const PER_RECORD: usize = 512;
const OFFSETS_PER_RECORD: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArchivedTopic {
    /// No message before this log offset is left to copy.
    pub copied_until: LogOffset,
    /// In log order.
    pub objects: Vector<Object>,
    floors: Arc<Vec<QueueOffset>>,
}

impl ArchivedTopic {
    /// Where a queue starts whose first message in the log is at `in_log`.
    pub fn first_offset(&self, queue: u32, in_log: QueueOffset) -> QueueOffset {
        let floor = self.floors.get(queue as usize).copied().unwrap_or_default();
        if self.objects.is_empty() { in_log } else { floor.min(in_log) }
    }

    /// Whether the queues of both start at the same offsets.
    pub fn starts_like(&self, other: &Self) -> bool {
        self.objects.is_empty() == other.objects.is_empty() && self.floors == other.floors
    }

    /// The number of the first object for which `is_before` does not hold.
    pub fn partition_point(&self, is_before: impl Fn(&Object) -> bool) -> usize {
        let order = |it: &Object| if is_before(it) { Ordering::Less } else { Ordering::Greater };
        self.objects.binary_search_by(order).unwrap_or_else(|at| at)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Archived {
    pub topics: OrdMap<TopicId, ArchivedTopic>,
    /// Uploads that have begun, and objects that have expired or lost their topic.
    pub loose: OrdSet<ObjectName>,
    /// The objects that count, and their size.
    pub count: usize,
    pub bytes: u64,
}

impl Archived {
    pub fn copied_until(&self, topic: TopicId) -> LogOffset {
        self.topics.get(&topic).map(|it| it.copied_until).unwrap_or_default()
    }

    pub fn has_objects(&self, topic: TopicId) -> bool {
        self.topics.get(&topic).is_some_and(|it| !it.objects.is_empty())
    }

    /// The records that say where each of a topic's queues starts.
    pub fn floors(topic: TopicId, offsets: &[QueueOffset]) -> impl Iterator<Item = ArchiveChange> {
        let lots = offsets.chunks(OFFSETS_PER_RECORD).zip((0..).step_by(OFFSETS_PER_RECORD));
        lots.map(move |(it, first_queue)| ArchiveChange::Floors {
            topic,
            first_queue,
            offsets: it.into(),
        })
    }

    /// Whether an upload may still count. Another master may have given it up meanwhile.
    pub fn awaits(&self, name: &ObjectName) -> bool {
        self.loose.contains(name) && self.copied_until(name.topic) <= name.from
    }

    /// Whether an upload of an earlier stretch of this object's topic has begun, and does not count.
    pub(in crate::store) fn has_hole_before(&self, name: &ObjectName) -> bool {
        let uncopied = self.copied_until(name.topic)..name.from;
        self.loose.iter().any(|it| it.topic == name.topic && uncopied.contains(&it.from))
    }

    /// `exists` says whether a topic does. The objects of any other stay loose.
    pub(super) fn apply(&mut self, change: &ArchiveChange, exists: impl Fn(TopicId) -> bool) {
        match *change {
            ArchiveChange::Loose(ref names) => self.loose.extend(names.iter().copied()),
            ArchiveChange::Deleted(ref names) => {
                names.iter().for_each(|name| _ = self.loose.remove(name))
            }
            ArchiveChange::Put(ref objects) => {
                for object in objects.iter().filter(|it| exists(it.name.topic)) {
                    let topic = self.topics.entry(object.name.topic).or_default();
                    topic.objects.push_back(*object);
                    topic.copied_until = object.until;
                    self.loose.remove(&object.name);
                    (self.count, self.bytes) =
                        (self.count + 1, self.bytes.wrapping_add(object.bytes()));
                }
            }
            ArchiveChange::Floors { topic, first_queue, ref offsets }
                if exists(topic) && first_queue < MAX_QUEUES =>
            {
                let floors = Arc::make_mut(&mut self.topics.entry(topic).or_default().floors);
                let range = first_queue as usize..first_queue as usize + offsets.len();
                floors.resize(floors.len().max(range.end), QueueOffset(0));
                floors[range].copy_from_slice(offsets);
            }
            ArchiveChange::Expire { topic, until } if exists(topic) => self.expire(topic, until),
            ArchiveChange::Floors { .. } | ArchiveChange::Expire { .. } => {}
        }
    }

    fn expire(&mut self, topic: TopicId, until: LogOffset) {
        let topic = self.topics.entry(topic).or_default();
        topic.copied_until = topic.copied_until.max(until);
        for object in topic.objects.slice(..topic.partition_point(|it| it.until <= until)) {
            self.loose.insert(object.name);
            (self.count, self.bytes) = (self.count - 1, self.bytes.wrapping_sub(object.bytes()));
        }
    }

    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        if self.topics.contains_key(&topic) {
            self.expire(topic, LogOffset(u64::MAX));
            self.topics.remove(&topic);
        }
    }

    /// The records that add up to this table.
    pub(super) fn changes(&self) -> Vec<ArchiveChange> {
        let loose = Vec::from_iter(self.loose.iter().copied());
        let mut all =
            Vec::from_iter(loose.chunks(PER_RECORD).map(|it| ArchiveChange::Loose(it.into())));
        for (&topic, ArchivedTopic { copied_until, objects, floors }) in &self.topics {
            all.extend(Self::floors(topic, floors));
            all.extend(
                objects.is_empty().then_some(ArchiveChange::Expire { topic, until: *copied_until }),
            );
            all.extend(objects.leaves().map(|it| ArchiveChange::Put(it.into())));
        }
        all
    }
}

impl Object {
    pub fn bytes(&self) -> u64 {
        self.footer.position.saturating_add(self.footer.length.into())
    }
}
