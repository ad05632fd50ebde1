//! Topics and groups, and the log records that change them.
//!
//! These types are on disk in postcard's encoding, where order is meaning: a new [`Change`] goes
//! at the end. It needs a new format version, as a new field does.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::shared_ptr::DefaultSharedPtr;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::deferred::{Deferral, DeferredId};
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};

/// The most queues that a topic can have.
pub const MAX_QUEUES: u32 = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u8,
    pub sys_flag: i32,
    pub ordered: bool,
    pub multi_tag: bool,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub name: Arc<str>,
    pub created_at: Timestamp,
    pub may_consume: bool,
    pub may_broadcast: bool,
    pub notify_members: bool,
    pub retry_queues: u32,
    pub max_retries: i32,
    pub notes: GroupNotes,
    /// Counts the resets of its offsets, which make void what slaves had been told before.
    pub resets: u32,
}

/// Settings that tools write and read back, and that change nothing in this broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupNotes {
    pub from_min: bool,
    pub orderly: bool,
    pub timeout_minutes: i32,
    pub usual_replica: i64,
    pub backlog_replica: i64,
    pub sys_flag: i32,
    /// JSON, unless it is the default.
    pub retry_policy: Option<String>,
}

/// The next offset that a group will consume from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupOffset {
    pub queue: QueueKey,
    pub group: GroupId,
    pub offset: QueueOffset,
}

/// A master, and the slaves that have followed it in its term. Empty if it has never had one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub term: u32,
    /// Whether a slave has each message before it is acknowledged.
    pub is_sync: bool,
    /// By broker id. The master's is 0.
    pub addresses: BTreeMap<u32, String>,
}

/// A log record that is not a message in a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    PutTopic(Arc<Topic>),
    DeleteTopic {
        id: TopicId,
        name: Arc<str>,
    },
    PutGroup(Arc<Group>),
    Offsets(Vec<GroupOffset>),
    Defer(Deferral),
    /// A deferred message has been delivered, by the record before this one, or dropped.
    Finish(DeferredId),
    /// A producer has been asked about a half message.
    Checked(DeferredId),
    /// A group whose offsets are kept is retired: the next group of its name gets its id.
    DeleteGroup {
        id: GroupId,
        name: Arc<str>,
        keep_offsets: bool,
    },
    /// The bits of `perm` that the broker takes from all its topics.
    Withhold(u8),
    Roster(Roster),
}

impl Change {
    /// Whether it decides the fate of a message, and so waits for a required slave as one does.
    pub fn awaits_slave(&self) -> bool {
        matches!(self, Self::Defer(_) | Self::Finish(_))
    }
}

/// A copy shares all that it does not change, so each change can publish a new catalog.
type SharedMap<K, V> = imbl::GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

/// A topic or a group.
trait Named {
    fn id(&self) -> u32;
}

impl Named for Topic {
    fn id(&self) -> u32 {
        self.id.0
    }
}

impl Named for Group {
    fn id(&self) -> u32 {
        self.id.0
    }
}

/// Topics or groups, by name and by id. On disk it is a map by name.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Table<T> {
    by_name: SharedMap<Arc<str>, Arc<T>>,
    by_id: SharedMap<u32, Arc<T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_name: SharedMap::default(), by_id: SharedMap::default() }
    }
}

impl<T: Named> Table<T> {
    fn insert(&mut self, name: Arc<str>, item: Arc<T>) {
        if let Some(old) = self.by_name.insert(name, item.clone()) {
            self.by_id.remove(&old.id());
        }
        self.by_id.insert(item.id(), item);
    }

    fn remove(&mut self, name: &str) -> Option<Arc<T>> {
        self.by_name.remove(name).inspect(|old| drop(self.by_id.remove(&old.id())))
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.by_name.serialize(output)
    }
}

impl<'de, T: Named + Deserialize<'de>> Deserialize<'de> for Table<T> {
    /// The shared map's own decoder reserves memory for any length that its input claims.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut table = Self::default();
        for (name, item) in BTreeMap::deserialize(input)? {
            table.insert(name, item);
        }
        Ok(table)
    }
}

/// All topics and groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    topics: Table<Topic>,
    groups: Table<Group>,
    retired: Table<Group>,
    withheld: u8,
    pub roster: Roster,
    /// The highest ids ever used. None is used twice.
    last_topic_id: u32,
    last_group_id: u32,
}

impl Catalog {
    #[inline]
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.by_name.get(name)
    }

    pub fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id.0)
    }

    pub fn group_by_id(&self, id: GroupId) -> Option<&Arc<Group>> {
        self.groups.by_id.get(&id.0)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_name.values()
    }

    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.groups.by_name.values()
    }

    /// The group of this name, or the deleted one whose offsets are kept.
    pub fn group_or_retired(&self, name: &str) -> Option<&Arc<Group>> {
        self.group(name).or_else(|| self.retired.by_name.get(name))
    }

    /// The ids that offsets may belong to.
    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        self.groups().chain(self.retired.by_name.values()).map(|group| group.id)
    }

    /// Retired groups count too.
    pub fn group_count(&self) -> usize {
        self.groups.by_name.len() + self.retired.by_name.len()
    }

    /// What the broker's own permission leaves of `perm`.
    #[inline]
    pub fn permitted(&self, perm: u8) -> u8 {
        perm & !self.withheld
    }

    pub fn next_topic_id(&self) -> TopicId {
        TopicId(self.last_topic_id + 1)
    }

    pub fn next_group_id(&self) -> GroupId {
        GroupId(self.last_group_id + 1)
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::PutTopic(topic) => {
                self.last_topic_id = self.last_topic_id.max(topic.id.0);
                self.topics.insert(topic.name.clone(), topic.clone());
            }
            Change::DeleteTopic { name, .. } => drop(self.topics.remove(name)),
            Change::PutGroup(group) => {
                self.last_group_id = self.last_group_id.max(group.id.0);
                self.retired.remove(&group.name);
                self.groups.insert(group.name.clone(), group.clone());
            }
            Change::DeleteGroup { name, keep_offsets, .. } => {
                let gone = self.groups.remove(name).or_else(|| self.retired.remove(name));
                if let Some(group) = gone.filter(|_| *keep_offsets) {
                    self.retired.insert(name.clone(), group);
                }
            }
            Change::Withhold(bits) => self.withheld = *bits,
            Change::Roster(roster) => self.roster = roster.clone(),
            Change::Offsets(_) | Change::Defer(_) | Change::Finish(_) | Change::Checked(_) => {}
        }
    }
}
