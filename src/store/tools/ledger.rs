//! What the intact records add up to: topics, groups, offsets, and the messages that are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::message::perm::{READ, WRITE};
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, TopicId, names};
use crate::store::Descriptor;
use crate::store::catalog::{Catalog, Change, Topic};
use crate::store::checkpoint::Checkpoint;
use crate::store::commit_log::ENVELOPE_BYTES;
use crate::store::consume_queue::{self, QueueFiles};
use crate::store::deferred::DeferredTable;
use crate::store::disk::Disk;
use crate::store::offsets::Offsets;

/// No message takes less of the log.
const MIN_MESSAGE_BYTES: u64 = 100;

#[derive(Debug, Default)]
pub struct Tally {
    /// The offset after the last intact message, or where the queue starts if that is known.
    pub next: Option<QueueOffset>,
    /// The log offset of that message.
    pub newest: LogOffset,
    /// Every offset below this is known to have been used.
    used: QueueOffset,
    pub intact: u64,
    pub lost: Vec<Range<QueueOffset>>,
}

impl Tally {
    pub fn end(&self) -> QueueOffset {
        self.used.max(self.next.unwrap_or_default())
    }

    /// Counts the offsets from the last intact message up to `offset` as lost, and returns them.
    pub fn skip_to(&mut self, offset: QueueOffset) -> Range<QueueOffset> {
        let skipped = self.next.replace(offset).unwrap_or(offset)..offset;
        self.lost.retain_mut(|lost| {
            lost.end = lost.end.min(offset);
            !lost.is_empty()
        });
        self.lost.extend((!skipped.is_empty()).then_some(skipped.clone()));
        skipped
    }
}

pub struct Ledger {
    pub catalog: Catalog,
    pub offsets: Offsets,
    pub deferred: DeferredTable,
    pub queues: BTreeMap<QueueKey, Tally>,
    /// The live topics.
    pub topics: FxHashMap<TopicId, Arc<Topic>>,
    groups: FxHashSet<GroupId>,
    /// Where each name was last deleted, after the checkpoint.
    deleted: FxHashMap<Arc<str>, LogOffset>,
    /// Topics that were made up, or given more queues, to hold their messages.
    pub restored: BTreeSet<TopicId>,
    /// Where a queue starts that the checkpoint does not have, if that is known.
    new_queue_start: Option<QueueOffset>,
}

impl Ledger {
    /// `starts_known` says that nothing has expired since the checkpoint.
    pub fn new(checkpoint: &Checkpoint, starts_known: bool) -> Self {
        let Checkpoint { catalog, offsets, queues, .. } = checkpoint;
        let tallies = queues.iter().map(|(key, queue)| {
            let Range { start, end } = queue.bounds();
            (*key, Tally { next: starts_known.then_some(start), used: end, ..Tally::default() })
        });
        Self {
            catalog: catalog.clone(),
            offsets: Offsets::new(offsets.clone()),
            deferred: checkpoint.deferred.clone(),
            queues: tallies.collect(),
            topics: catalog.topics().map(|topic| (topic.id, topic.clone())).collect(),
            groups: catalog.group_ids().collect(),
            deleted: FxHashMap::default(),
            restored: BTreeSet::new(),
            new_queue_start: starts_known.then_some(QueueOffset(0)),
        }
    }

    /// `None` for a queue of a topic that is deleted.
    pub fn tally(&mut self, key: QueueKey) -> Option<&mut Tally> {
        let new = || Tally { next: self.new_queue_start, ..Tally::default() };
        self.topics.contains_key(&key.topic).then(|| self.queues.entry(key).or_insert_with(new))
    }

    /// Applies a change that lies after the checkpoint.
    pub fn apply(&mut self, at: LogOffset, change: &Change) {
        match change {
            Change::PutTopic(topic) => {
                // With another id, it shows that the deletion of its namesake is lost.
                if self.catalog.topic(&topic.name).is_some_and(|old| old.id != topic.id) {
                    self.delete(at, &topic.name);
                }
                self.topics.insert(topic.id, topic.clone());
                self.restored.remove(&topic.id);
            }
            Change::DeleteTopic { name, .. } => self.delete(at, name),
            Change::PutGroup(group) => drop(self.groups.insert(group.id)),
            Change::DeleteGroup { id, keep_offsets: false, .. } => {
                self.groups.remove(id);
                self.catalog.apply(change);
                return self.offsets.remove_group(&self.catalog);
            }
            Change::DeleteGroup { .. } | Change::Withhold(_) | Change::Roster(_) => {}
            Change::Defer(deferral) => self
                .deferred
                .insert(deferral.deferred_id(at + ENVELOPE_BYTES as u64), deferral.encoded.clone()),
            Change::Finish(_) | Change::Checked(_) => self.deferred.note(change),
            Change::Offsets(offsets) => {
                for new in offsets {
                    self.note_used(new.queue, new.offset);
                    // The id of a lost group may be given to another, which must not inherit.
                    if self.topics.contains_key(&new.queue.topic)
                        && self.groups.contains(&new.group)
                    {
                        self.offsets.commit(*new);
                    }
                }
            }
        }
        self.catalog.apply(change);
    }

    fn delete(&mut self, at: LogOffset, name: &Arc<str>) {
        self.deleted.insert(name.clone(), at);
        let Some(id) = self.catalog.topic(name).map(|topic| topic.id) else { return };
        self.topics.remove(&id);
        self.restored.remove(&id);
        let key = |queue| QueueKey { topic: id, queue };
        self.queues.extract_if(key(0)..=key(u32::MAX), |_, _| true).for_each(drop);
        self.offsets.remove_topic(id);
    }

    fn note_used(&mut self, key: QueueKey, end: QueueOffset) {
        if end.0 > 0
            && let Some(tally) = self.tally(key)
        {
            tally.used = tally.used.max(end);
        }
    }

    /// Sees to it that a queue exists, though the record that made it may be lost.
    pub fn restore(&mut self, at: LogOffset, key: QueueKey, name: &[u8]) {
        let topic = match (self.topics.get(&key.topic), names::topic(name)) {
            (Some(known), _) if key.queue < known.read_queues.max(known.write_queues) => return,
            (Some(known), _) => Topic::clone(known),
            (None, Ok(name)) => {
                Topic { id: key.topic, name: name.into(), perm: READ | WRITE, ..Topic::default() }
            }
            (None, Err(_)) => return,
        };
        let queues = key.queue.saturating_add(1);
        let topic = Topic { read_queues: queues, write_queues: queues, ..topic };
        self.apply(at, &Change::PutTopic(topic.into()));
        self.restored.insert(key.topic);
    }

    /// Counts an intact message, and returns the offsets before it that are lost, with the log
    /// offset of the message before those.
    pub fn count(&mut self, message: &Descriptor) -> Option<(Range<QueueOffset>, LogOffset)> {
        let tally = self.tally(message.queue)?;
        let in_order = tally.next == Some(message.queue_offset);
        // A message that repeats an offset replaces the leftovers of a torn write.
        let replaced = tally.next.map_or(0, |next| next - message.queue_offset);
        tally.intact = tally.intact.saturating_sub(replaced) + 1;
        let lost = if in_order { Range::default() } else { tally.skip_to(message.queue_offset) };
        tally.next = Some(message.queue_offset + 1);
        Some((lost, std::mem::replace(&mut tally.newest, message.entry.log_offset)))
    }

    /// Believes a damaged message if it claims the very next offset of a queue that exists.
    pub fn count_remains(&mut self, key: QueueKey, offset: QueueOffset) {
        let exists = self.topics.get(&key.topic).is_some_and(|it| key.queue < it.write_queues);
        if exists && self.queues.get(&key).map_or(QueueOffset(0), Tally::end) == offset {
            self.note_used(key, offset + 1);
        }
    }

    /// Learns from the index files how far queues had got. Only durable messages reach them.
    pub fn consult_index(&mut self, disk: &dyn Disk, log_end: LogOffset) -> io::Result<()> {
        let directories = disk.list(consume_queue::DIRECTORY)?;
        for name in directories.iter().filter(|name| names::topic(name.as_bytes()).is_ok()) {
            let queues = disk.list(&consume_queue::topic_directory(name))?;
            for queue in queues.iter().filter_map(|queue| queue.parse::<u16>().ok()).map(u32::from)
            {
                let Some((offset, entry)) = QueueFiles::new(disk, name, queue).last()? else {
                    continue;
                };
                let outlived =
                    self.deleted.get(name.as_str()).is_some_and(|&at| entry.log_offset < at);
                let possible = offset.0 <= log_end.0 / MIN_MESSAGE_BYTES;
                if !outlived && possible && (entry.is_plausible() || entry.is_lost()) {
                    let known = self.catalog.topic(name).map(|topic| topic.id);
                    let key =
                        QueueKey { topic: known.unwrap_or(self.catalog.next_topic_id()), queue };
                    if known.is_none_or(|id| self.restored.contains(&id)) {
                        self.restore(log_end, key, name.as_bytes());
                    }
                    self.note_used(key, offset + 1);
                }
            }
        }
        Ok(())
    }
}
