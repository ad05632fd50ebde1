//! What the intact records add up to. Changes are applied as a start applies them, and what is
//! missing between the records is counted or made up for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use crate::message::perm::{READ, WRITE};
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId, names};
use crate::store::applied::Descriptor;
use crate::store::catalog::{Catalog, Change, Topic};
use crate::store::checkpoint::Checkpoint;
use crate::store::commit_log::ENVELOPE_BYTES;
use crate::store::consume_queue::{self, QueueFiles};
use crate::store::deferred::DeferredTable;
use crate::store::disk::Disk;
use crate::store::format::archive::ArchiveChange;
use crate::store::offsets::Offsets;

/// No message takes less of the log.
const MIN_MESSAGE_BYTES: u64 = 100;

#[derive(Debug, Default)]
pub struct Tally {
    /// The offset after the last intact message, or where the queue starts if that is known.
    pub next: Option<QueueOffset>,
    /// The log offset of the last intact message.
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

pub struct Replay {
    pub catalog: Catalog,
    pub offsets: Offsets,
    pub deferred: DeferredTable,
    pub queues: BTreeMap<QueueKey, Tally>,
    /// Where each name was last deleted, after the checkpoint.
    deleted: FxHashMap<Arc<str>, LogOffset>,
    /// Topics that were made up, or given more queues, to hold their messages.
    pub restored: BTreeSet<TopicId>,
    /// Timers and half messages whose files are damaged.
    pub lost_deferred: u64,
    /// Records are missing whose effects no checkpoint has.
    pub is_uncertain: bool,
    /// Where a queue starts that the checkpoint does not have, if that is known.
    new_queue_start: Option<QueueOffset>,
}

impl Replay {
    pub fn new(checkpoint: &Checkpoint, layout: &Layout) -> Self {
        // If nothing has expired since the checkpoint, its queues still start where it says.
        let starts_known = layout.rightful_start.is_some();
        let Checkpoint { catalog, offsets, pops, queues, .. } = checkpoint;
        let tallies = queues.iter().map(|(key, queue)| {
            let Range { start, end } = queue.bounds();
            (*key, Tally { next: starts_known.then_some(start), used: end, ..Tally::default() })
        });
        Self {
            catalog: catalog.clone(),
            offsets: Offsets::new(offsets.clone(), pops.clone()),
            deferred: checkpoint.deferred.clone(),
            queues: tallies.collect(),
            deleted: FxHashMap::default(),
            restored: BTreeSet::new(),
            lost_deferred: 0,
            is_uncertain: checkpoint.position.offset < layout.start(),
            new_queue_start: starts_known.then_some(QueueOffset(0)),
        }
    }

    /// The topic of one of the [`queues`](Self::queues), or a [`restored`](Self::restored) one.
    pub fn topic(&self, id: TopicId) -> &Topic {
        self.catalog.topic_by_id(id).expect("a deletion removes the topic from both")
    }

    /// `None` for a queue of a topic that is deleted.
    pub fn tally(&mut self, key: QueueKey) -> Option<&mut Tally> {
        let new = || Tally { next: self.new_queue_start, ..Tally::default() };
        self.catalog.topic_by_id(key.topic).map(|_| self.queues.entry(key).or_insert_with(new))
    }

    /// Applies a change that lies after the checkpoint.
    pub fn apply(&mut self, at: LogOffset, change: &Change) {
        match change {
            Change::PutTopic(topic) => {
                // With another id, it shows that the deletion of its namesake is lost.
                if self.catalog.topic(&topic.name).is_some_and(|old| old.id != topic.id) {
                    self.delete(at, &topic.name);
                }
                self.restored.remove(&topic.id);
            }
            Change::DeleteTopic { name, .. } => self.delete(at, name),
            Change::Defer(deferral) => {
                let id = deferral.deferred_id(at + ENVELOPE_BYTES as u64);
                self.deferred.insert(id, deferral.encoded.clone())
            }
            Change::Offsets(offsets) => {
                offsets.iter().for_each(|it| self.note_used(it.queue, it.offset))
            }
            // An earlier object's record is lost. The log still has all from there on, since expiry
            // writes a checkpoint first, and so the broker copies it again.
            Change::Archive(ArchiveChange::Put(objects))
                if self.is_uncertain
                    && objects.iter().any(|it| self.catalog.archived.has_hole_before(&it.name)) =>
            {
                return;
            }
            Change::Pop(changes) => {
                changes.iter().for_each(|it| self.note_used(it.queue, it.advance.end))
            }
            _ => {}
        }
        self.catalog.apply(change);
        self.offsets.apply(change, &self.catalog);
        self.deferred.note(change);
    }

    fn delete(&mut self, at: LogOffset, name: &Arc<str>) {
        self.deleted.insert(name.clone(), at);
        let Some(id) = self.catalog.topic(name).map(|topic| topic.id) else { return };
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
        let topic = match (self.catalog.topic_by_id(key.topic), names::topic(name)) {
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
    /// offset of the message before the loss.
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
        let exists =
            self.catalog.topic_by_id(key.topic).is_some_and(|it| key.queue < it.write_queues);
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
