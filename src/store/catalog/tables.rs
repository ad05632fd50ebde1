//! All topics and groups, by name and by id.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::shared_ptr::DefaultSharedPtr;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::archived::Archived;
use super::change::{Change, Group, Topic};
use super::retention::Retention;
use crate::access::User;
use crate::limit::{Limiter, Rate};
use crate::message::{GroupId, TopicId};
use crate::store::format::v1::{self, Roster, stored_as};
use crate::store::format::{LockChange, LockedQueue, Tagged};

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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    topics: Table<Topic>,
    groups: Table<Group>,
    retired: Table<Group>,
    withheld: u8,
    pub roster: Roster,
    /// The highest ids ever used. None is used twice.
    last_topic_id: u32,
    last_group_id: u32,
    /// The names that a build must know in order to read this log. Empty while it is in format 1.
    pub needed: BTreeSet<Arc<str>>,
    /// The id of the client that has each logged queue lock.
    pub locks: SharedMap<LockedQueue, String>,
    pub accounts: OrdMap<String, Arc<User>>,
    pub archived: Archived,
    /// The topics that have a retention of their own.
    pub retentions: OrdMap<TopicId, Retention>,
    /// For the topics and the groups that have a limit. All copies of a catalog share each limiter.
    pub send_limiters: SharedMap<TopicId, Arc<Limiter>>,
    pub read_limiters: SharedMap<GroupId, Arc<Limiter>>,
}

stored_as!(
    v1::Catalog<Table<Topic>, Table<Group>>,
    Catalog {
        topics, groups, retired, withheld, roster, last_topic_id, last_group_id;
        needed, locks, accounts, archived, retentions, send_limiters, read_limiters
    }
);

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

    /// The changes that add all of format 2 to a catalog that has only what format 1 can store.
    pub fn beyond_format_1(&self) -> impl Iterator<Item = Change> {
        let names = self.needed.iter().map(|name| Change::Tagged(Tagged::required(name, &())));
        let topics = self.topics().filter(|it| !it.extensions.is_empty()).cloned();
        let groups = self.groups().chain(self.retired.by_name.values());
        let groups = groups.filter(|it| !it.extensions.is_empty()).flat_map(|group| {
            let (id, name) = (group.id, group.name.clone());
            let retirement = Change::DeleteGroup { id, name, keep_offsets: true };
            let is_retired = self.group_by_id(id).is_none();
            [Change::PutGroup(group.clone())].into_iter().chain(is_retired.then_some(retirement))
        });
        let locks = self.locks.iter().map(|(queue, holder)| {
            Change::Locks(vec![LockChange { queue: queue.clone(), holder: Some(holder.clone()) }])
        });
        let accounts =
            self.accounts.iter().map(|it| Change::Account(it.0.clone(), Some(it.1.clone())));
        let archived = self.archived.changes().into_iter().map(Change::Archive);
        names
            .chain(topics.map(Change::PutTopic))
            .chain(groups)
            .chain(locks)
            .chain(accounts)
            .chain(archived)
    }

    pub fn apply(&mut self, change: &Change) {
        for name in change.needs() {
            if !self.needed.contains(name) {
                self.needed.insert(name.into());
            }
        }
        match change {
            Change::PutTopic(topic) => {
                self.last_topic_id = self.last_topic_id.max(topic.id.0);
                self.topics.insert(topic.name.clone(), topic.clone());
                set_limit(&mut self.send_limiters, topic.id, topic.send_limit());
                match topic.retention() {
                    Some(retention) => self.retentions.insert(topic.id, retention),
                    None => self.retentions.remove(&topic.id),
                };
            }
            Change::DeleteTopic { id, name } => {
                self.topics.remove(name);
                self.send_limiters.remove(id);
                self.retentions.remove(id);
                self.archived.remove_topic(*id);
            }
            Change::PutGroup(group) => {
                self.last_group_id = self.last_group_id.max(group.id.0);
                self.retired.remove(&group.name);
                self.groups.insert(group.name.clone(), group.clone());
                set_limit(&mut self.read_limiters, group.id, group.read_limit());
            }
            Change::DeleteGroup { id, name, keep_offsets } => {
                self.read_limiters.remove(id);
                let gone = self.groups.remove(name).or_else(|| self.retired.remove(name));
                if let Some(group) = gone.filter(|_| *keep_offsets) {
                    self.retired.insert(name.clone(), group);
                }
            }
            Change::Withhold(bits) => self.withheld = *bits,
            Change::Roster(roster) => self.roster = roster.clone(),
            Change::Locks(changes) => {
                for LockChange { queue, holder } in changes {
                    match holder {
                        Some(holder) => self.locks.insert(queue.clone(), holder.clone()),
                        None => self.locks.remove(queue),
                    };
                }
            }
            Change::Archive(change) => {
                self.archived.apply(change, |topic| self.topics.by_id.contains_key(&topic.0))
            }
            Change::Account(name, Some(user)) => {
                _ = self.accounts.insert(name.clone(), user.clone())
            }
            Change::Account(name, None) => _ = self.accounts.remove(name),
            Change::Offsets(_) | Change::Defer(_) | Change::Finish(_) | Change::Checked(_) => {}
            Change::Pop(_) | Change::Tagged(_) => {}
        }
    }
}

fn set_limit<K: Clone + Eq + Hash>(
    all: &mut SharedMap<K, Arc<Limiter>>,
    of: K,
    rate: Option<Rate>,
) {
    let old = all.remove(&of);
    all.extend(rate.map(|rate| (of, Limiter::keep_or_new(old.as_ref(), rate))));
}
