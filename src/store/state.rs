//! What the log adds up to. Live traffic and recovery both build it by applying durable records.

use std::io;
use std::sync::Arc;

use super::catalog::{Catalog, Change};
use super::commit_log::{Position, segment};
use super::consume_queue::{Entry, Index};
use super::damaged;
use super::deferred::{DeferredId, DeferredStore, EncodedMessage};
use super::key_index::{Key, KeyIndex};
use super::offsets::Offsets;
use super::replica::History;
use super::shortage::Shortage;
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};

/// Where one message is, in its queue and in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub queue: QueueKey,
    pub queue_offset: QueueOffset,
    pub entry: Entry,
}

impl Descriptor {
    #[inline]
    pub(super) fn of(topic: TopicId, record: &Record) -> Self {
        Self::tagged(topic, record, record.tag_hash())
    }

    #[inline]
    pub(super) fn tagged(topic: TopicId, record: &Record, tag: TagHash) -> Self {
        let (stamps, size) = (record.stamps(), record.as_bytes().len() as u32);
        Self {
            queue: QueueKey { topic, queue: record.queue() },
            queue_offset: stamps.queue_offset,
            entry: Entry { log_offset: stamps.log_offset, size, tag },
        }
    }
}

/// The contents of one or more consecutive frames.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub messages: Vec<Descriptor>,
    pub keys: Vec<Key>,
    /// All but the holds, which need their offsets.
    pub changes: Vec<Change>,
    pub deferred: Vec<(DeferredId, EncodedMessage)>,
    /// The store times of the first and the last message, if there is one. Those between them rise.
    pub first_stored_at: Timestamp,
    pub stored_at: Timestamp,
    /// In frames that a slave has joined: where those begin that follow the last to await a slave.
    pub quiet_from: Option<LogOffset>,
    /// Where the log goes on.
    pub end: Position,
}

impl Applied {
    /// About how much memory it keeps in use until it has been applied.
    pub fn weight(&self) -> usize {
        let deferred: usize = self.deferred.iter().map(|(_, encoded)| encoded.weight()).sum();
        let offsets = self.changes.iter().map(|change| match change {
            Change::Offsets(offsets) => size_of_val(offsets.as_slice()),
            _ => 0,
        });
        let records = 64 * (self.messages.len() + self.changes.len());
        256 + records + 16 * self.keys.len() + deferred + offsets.sum::<usize>()
    }

    /// Whether its messages begin with an earlier store time than `last`.
    pub(super) fn steps_back_from(&self, last: Timestamp) -> bool {
        !self.messages.is_empty() && self.first_stored_at < last
    }

    /// Adds the frames that follow, which do not step back.
    pub(super) fn extend(&mut self, later: Self) {
        let quiet_from = self.quiet_from.unwrap_or(self.end.offset);
        self.quiet_from = (!later.awaits_slave()).then_some(quiet_from);
        let before = self.messages.len() as u32;
        if before == 0 {
            self.first_stored_at = later.first_stored_at;
        }
        self.keys
            .extend(later.keys.iter().map(|&key| Key { message: before + key.message, ..key }));
        self.messages.extend(later.messages);
        self.changes.extend(later.changes);
        self.deferred.extend(later.deferred);
        (self.stored_at, self.end) = (self.stored_at.max(later.stored_at), later.end);
    }

    /// Whether any of it is committed only once a required slave has it.
    pub fn awaits_slave(&self) -> bool {
        !self.messages.is_empty()
            || !self.deferred.is_empty()
            || self.changes.iter().any(Change::awaits_slave)
    }

    /// Whether it deletes a topic or a group.
    pub fn deletes(&self) -> bool {
        let deletes = |it| matches!(it, &Change::DeleteTopic { .. } | &Change::DeleteGroup { .. });
        self.changes.iter().any(deletes)
    }

    pub(super) fn push_change(&mut self, at: LogOffset, change: Change) {
        match change {
            Change::Defer(deferral) => {
                self.deferred.push((deferral.deferred_id(at), deferral.encoded))
            }
            change => self.changes.push(change),
        }
    }
}

pub(super) struct State {
    pub position: Position,
    pub history: History,
    pub catalog: Catalog,
    pub offsets: Offsets,
    pub index: Arc<Index>,
    pub keys: Arc<KeyIndex>,
    pub deferred: Arc<DeferredStore>,
}

impl State {
    /// Changes go first, whatever their place among the messages. That is sound because topic ids
    /// are never reused: a message follows its topic's creation, and dies with its deletion.
    pub fn apply(&mut self, applied: &Applied) -> io::Result<()> {
        // Only a mended frame leaves the chain open. What was lost in it, such as a topic or the
        // end of a queue, is made up for in the repair's checkpoints and nowhere else.
        if applied.end.previous.is_none() {
            let at = self.position.offset;
            let problem =
                format!("was mended at log offset {at}, and no later checkpoint is intact");
            return Err(damaged(segment::DIRECTORY, problem));
        }
        for change in &applied.changes {
            self.catalog.apply(change);
            match change {
                Change::PutTopic(topic) => self.index.add_topic(topic),
                Change::DeleteTopic { id, .. } => {
                    self.offsets.remove_topic(*id);
                    self.index.remove_topic(*id)?;
                }
                Change::DeleteGroup { keep_offsets: false, .. } => {
                    self.offsets.remove_group(&self.catalog)
                }
                Change::DeleteGroup { .. } | Change::Withhold(_) | Change::Roster(_) => {}
                Change::PutGroup(_) | Change::Defer(_) | Change::Finish(_) | Change::Checked(_) => {
                }
                Change::Offsets(offsets) => {
                    let live = offsets.iter().filter(|new| self.index.has_topic(new.queue.topic));
                    live.for_each(|new| self.offsets.commit(*new));
                }
            }
        }
        self.index.append(&applied.messages)?;
        self.deferred.apply(applied);
        self.history.note(self.position.offset, applied);
        self.position = applied.end;
        // The frame must not come again. The next checkpoint writes what a shortage has left.
        match self.keys.add(applied) {
            Err(error) if Shortage::of(&error).is_some() => Ok(()),
            result => result,
        }
    }
}
