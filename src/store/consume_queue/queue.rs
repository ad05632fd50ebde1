//! What memory and checkpoints hold of one ConsumeQueue.

use std::ops::Range;

use crate::message::{LogOffset, QueueOffset};
use crate::store::format::Entry;
use crate::store::format::v1::{self, stored_as};

#[derive(Clone, Debug, Default)]
pub struct QueueIndex {
    /// The first entry whose record is retained.
    pub(super) min: QueueOffset,
    /// At or before the first retained record, so that expiry need not read the queue.
    pub(super) oldest: LogOffset,
    /// The files hold the entries from `min` up to here.
    pub(super) written: QueueOffset,
    pub(super) unwritten: Vec<Entry>,
    /// Whether this process has made the names of the directories and the last file durable.
    pub(super) named: bool,
    /// The first entry written since the last sync.
    pub(super) dirty_from: Option<QueueOffset>,
    /// The files lack entries. Writing later ones would make them long enough to pass for whole.
    pub(super) incomplete: bool,
    /// The log offset of the last entry that this process has added.
    pub(super) newest: LogOffset,
}

stored_as!(v1::Queue, QueueIndex {
    min, oldest, written, unwritten; named, dirty_from, incomplete, newest
});

impl QueueIndex {
    /// A queue with no entries, whose next message gets `offset`.
    pub fn empty_at(offset: QueueOffset) -> Self {
        Self { min: offset, written: offset, ..Self::default() }
    }

    pub fn bounds(&self) -> Range<QueueOffset> {
        self.min..self.written + self.unwritten.len() as u64
    }

    pub fn in_files(&self) -> Range<QueueOffset> {
        self.min..self.written
    }

    /// The entries that are not in the files yet.
    pub fn unwritten(&self) -> &[Entry] {
        &self.unwritten
    }

    /// Marks the offsets from the queue's end up to `end` as lost.
    pub(super) fn lose_until(&mut self, end: QueueOffset) {
        let count = (end - self.bounds().end) as usize;
        self.unwritten.extend(std::iter::repeat_n(Entry::lost(self.newest), count));
    }
}
