//! What the log adds up to. Live traffic and recovery both build it by applying durable records.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::catalog::{Catalog, Change};
use super::commit_log::Position;
use super::consume_queue::{Entry, Index};
use crate::message::{GroupId, QueueKey, QueueOffset, Timestamp};

/// Where one message is, in its queue and in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub queue: QueueKey,
    pub queue_offset: QueueOffset,
    pub entry: Entry,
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
