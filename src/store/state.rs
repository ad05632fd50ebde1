//! What the log adds up to. Live traffic and recovery both build it by applying durable records.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::catalog::{Catalog, Change};
use super::commit_log::{Position, segment};
use super::consume_queue::{Entry, Index};
use super::damaged;
use crate::message::record::Record;
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp, TopicId};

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
        let (stamps, size) = (record.stamps(), record.as_bytes().len() as u32);
        Self {
            queue: QueueKey { topic, queue: record.queue() },
            queue_offset: stamps.queue_offset,
            entry: Entry { log_offset: stamps.log_offset, size, tag: record.tag_hash() },
        }
    }
}

/// The contents of one or more consecutive frames.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub messages: Vec<Descriptor>,
    pub changes: Vec<Change>,
    /// The store time of the last message, if there is one.
    pub stored_at: Timestamp,
    /// Where the log goes on.
    pub end: Position,
}

impl Applied {
    /// About how much memory it keeps in use until it has been applied.
    pub fn weight(&self) -> usize {
        256 + 64 * self.messages.len()
    }
}

/// Each group's next offset in each queue.
pub type OffsetTable = BTreeMap<(QueueKey, GroupId), QueueOffset>;

pub(super) struct State {
    pub position: Position,
    pub catalog: Catalog,
    pub offsets: OffsetTable,
    pub index: Arc<Index>,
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
                    self.offsets.retain(|(queue, _), _| queue.topic != *id);
                    self.index.remove_topic(*id)?;
                }
                Change::PutGroup(_) => {}
                Change::Offsets(offsets) => {
                    let live = offsets.iter().filter(|new| self.index.has_topic(new.queue.topic));
                    self.offsets.extend(live.map(|new| ((new.queue, new.group), new.offset)));
                }
            }
        }
        self.index.append(&applied.messages)?;
        self.position = applied.end;
        Ok(())
    }
}
