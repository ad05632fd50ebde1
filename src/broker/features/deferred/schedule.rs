//! The half messages that are waiting for a check, by producer group.
//!
//! Groups take turns, and each has a pace of its own, so one group's backlog delays no other
//! group. The schedule has a fixed size. When it is full, the largest group makes room.
//! The schedule's times are those of a clock that never goes back.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::message::{LogOffset, Timestamp};
use crate::store::deferred::{DeferredId, Kind};

pub const MAX_SCHEDULED: usize = 1 << 16;
/// A group with fewer half messages than this may take the place of one that has no producer.
const SMALL_GROUP: usize = 1024;
/// A producer queues only so many checks, so a group is sent this many and then gets a pause.
const CHECKS_AT_ONCE: u32 = 64;
const CHECK_PAUSE: Duration = Duration::from_millis(50);

/// Stands for the name of a producer group, which a sender may make as long as it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKey(u64);

impl GroupKey {
    pub fn of(name: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(name);
        Self(hasher.finish())
    }
}

#[derive(Clone, Copy)]
struct Entry {
    group: GroupKey,
    at: Timestamp,
    checks: u32,
}

#[derive(Default)]
struct Group {
    size: usize,
    /// The end of the group's last turn or pause.
    not_before: Timestamp,
    checks_since_pause: u32,
    /// The group's place in `Schedule::turns`. At one time, the older half message goes first.
    turn: (Timestamp, LogOffset),
}

#[derive(Default)]
pub struct Schedule {
    entries: FxHashMap<DeferredId, Entry>,
    by_group: BTreeSet<(GroupKey, Timestamp, DeferredId)>,
    /// The half messages that found no producer at their last turn.
    unasked: BTreeSet<(GroupKey, DeferredId)>,
    groups: FxHashMap<GroupKey, Group>,
    turns: BTreeSet<((Timestamp, LogOffset), GroupKey)>,
    sizes: BTreeSet<(usize, GroupKey)>,
}

impl Schedule {
    /// How often a scheduled half message has been checked.
    pub fn checks(&self, id: DeferredId) -> Option<u32> {
        self.entries.get(&id).map(|entry| entry.checks)
    }

    /// Adds a half message that is due. If the schedule is full, returns the half message that is
    /// left out, which may be this one.
    pub fn add(
        &mut self,
        id: DeferredId,
        group: GroupKey,
        checks: u32,
        now: Timestamp,
    ) -> Option<DeferredId> {
        let mut left_out = None;
        if self.entries.len() >= MAX_SCHEDULED {
            let Some(displaced) = self.displaced_by(group) else { return Some(id) };
            self.remove(displaced);
            left_out = Some(displaced);
        }
        self.entries.insert(id, Entry { group, at: now, checks });
        self.by_group.insert((group, now, id));
        self.update_group(group, |group| group.size += 1);
        left_out
    }

    fn displaced_by(&self, group: GroupKey) -> Option<DeferredId> {
        let size = self.groups.get(&group).map_or(0, |group| group.size);
        let &(largest_size, largest) = self.sizes.last()?;
        if largest_size > size + 1 {
            return self.first_of(largest).map(|(_, id)| id);
        }
        let may_displace = size < SMALL_GROUP && self.unasked_of(group).next().is_none();
        self.unasked.first().filter(|_| may_displace).map(|(_, id)| *id)
    }

    pub fn remove(&mut self, id: DeferredId) {
        let Some(Entry { group, at, .. }) = self.entries.remove(&id) else { return };
        self.by_group.remove(&(group, at, id));
        self.unasked.remove(&(group, id));
        self.update_group(group, |group| group.size -= 1);
    }

    /// The half message whose turn it is, and the number of checks that it has had. The turn
    /// lasts until the message is removed, [`asked`](Self::asked) about or put off.
    pub fn next(&self, now: Timestamp) -> Option<(DeferredId, u32)> {
        let &(_, group) = self.turns.first().filter(|((at, _), _)| *at <= now)?;
        let (_, id) = self.first_of(group)?;
        Some((id, self.checks(id)?))
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.turns.first().map(|((at, _), _)| *at)
    }

    /// Ends a turn that counts towards the group's pace. The half message has now had `checks`.
    pub fn asked(&mut self, id: DeferredId, checks: u32, now: Timestamp, again_at: Timestamp) {
        let Some(entry) = self.move_to(id, again_at) else { return };
        entry.checks = checks;
        let group = entry.group;
        self.update_group(group, |group| {
            group.checks_since_pause = (group.checks_since_pause + 1) % CHECKS_AT_ONCE;
            group.not_before =
                if group.checks_since_pause == 0 { now.after(CHECK_PAUSE) } else { now };
        });
    }

    /// Ends a turn in which no producer could be asked.
    pub fn put_off(&mut self, id: DeferredId, now: Timestamp, again_at: Timestamp) {
        let Some(&mut Entry { group, .. }) = self.move_to(id, again_at) else { return };
        self.unasked.insert((group, id));
        self.update_group(group, |group| group.not_before = now);
    }

    /// Brings the group's half messages that were put off forward to `at`.
    pub fn producer_joined(&mut self, group: GroupKey, at: Timestamp) {
        for id in Vec::from_iter(self.unasked_of(group)) {
            self.move_to(id, at);
        }
        self.update_group(group, |_| {});
    }

    /// The caller must update the entry's group.
    fn move_to(&mut self, id: DeferredId, at: Timestamp) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&id)?;
        self.unasked.remove(&(entry.group, id));
        self.by_group.remove(&(entry.group, std::mem::replace(&mut entry.at, at), id));
        self.by_group.insert((entry.group, at, id));
        Some(entry)
    }

    /// Changes a group, and then its places in `turns` and `sizes`. An empty group is forgotten.
    fn update_group(&mut self, key: GroupKey, change: impl FnOnce(&mut Group)) {
        let mut group = self.groups.remove(&key).unwrap_or_default();
        self.turns.remove(&(group.turn, key));
        self.sizes.remove(&(group.size, key));
        change(&mut group);
        let first = self.first_of(key);
        assert_eq!(first.is_some(), group.size > 0, "a group's size counts its entries");
        if let Some((at, id)) = first {
            group.turn = (at.max(group.not_before), id.log_offset);
            self.turns.insert((group.turn, key));
            self.sizes.insert((group.size, key));
            self.groups.insert(key, group);
        }
    }

    fn first_of(&self, group: GroupKey) -> Option<(Timestamp, DeferredId)> {
        let first =
            self.by_group.range((group, Timestamp(0), DeferredId::first(Kind::Half))..).next();
        first.filter(|(key, ..)| *key == group).map(|&(_, at, id)| (at, id))
    }

    fn unasked_of(&self, group: GroupKey) -> impl Iterator<Item = DeferredId> {
        let range = (group, DeferredId::first(Kind::Half))..(group, DeferredId::end(Kind::Half));
        self.unasked.range(range).map(|(_, id)| *id)
    }
}
