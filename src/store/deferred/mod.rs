//! Messages that wait outside any queue: timers until they are due, and half messages until they
//! are decided. The store has their state as of the durable log.
//!
//! The newest are in memory. A checkpoint takes them along, or first moves them to a sorted file.
//! Either way their bodies are outside the log, so none keeps a segment from expiring.

mod compaction;
mod run;
mod table;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;

pub(super) use self::compaction::Space;
pub(super) use self::run::{DIRECTORY, path};
pub(super) use self::table::DeferredTable;
pub use self::table::Listing;
use super::applied::Applied;
use super::config::Config;
use super::disk::Disk;
use super::files::list_numbered;
pub use super::format::{Deferral, DeferredId, EncodedMessage, Kind};
use crate::message::{LogOffset, Timestamp, TopicId};

/// The indexer adds and finishes messages, and maintenance moves them to files, outside the lock.
pub struct DeferredStore {
    disk: Arc<dyn Disk>,
    pub(super) table: RwLock<DeferredTable>,
}

impl DeferredStore {
    pub(super) fn new(disk: Arc<dyn Disk>, mut table: DeferredTable) -> Self {
        table.weigh();
        Self { disk, table: table.into() }
    }

    /// All that the log says below this offset is known here.
    pub fn position(&self) -> LogOffset {
        self.table.read().position
    }

    /// The latest time at which a message was deferred or delivered. No timer that is due after this
    /// has been delivered.
    pub fn delivered_until(&self) -> Timestamp {
        self.table.read().delivered_until
    }

    pub fn get(&self, id: DeferredId) -> io::Result<Option<EncodedMessage>> {
        let (table, disk) = (self.table.read(), &*self.disk);
        if let Some(encoded) = table.recent.get(&id) {
            return Ok(Some(encoded.clone()));
        }
        table.find(disk, id)?.map(|(run, slot)| run.open(disk)?.encoded(&slot)).transpose()
    }

    /// The topic of a pending message, without a read of its record.
    pub fn topic(&self, id: DeferredId) -> io::Result<Option<TopicId>> {
        let table = self.table.read();
        match table.recent.get(&id) {
            Some(encoded) => Ok(Some(encoded.topic)),
            None => Ok(table.find(&*self.disk, id)?.map(|(_, slot)| slot.topic)),
        }
    }

    /// The first ids of pending messages from `from` on, of the same kind.
    pub fn list(&self, from: DeferredId) -> io::Result<Listing> {
        self.table.read().list(&*self.disk, from)
    }

    /// How many of a kind are pending, and the [`position`](Self::position) at which that is so.
    pub fn count(&self, kind: Kind) -> io::Result<(u64, LogOffset)> {
        let table = self.table.read();
        Ok((table.count(&*self.disk, kind)?, table.position))
    }

    /// How often a producer has been asked about this half message.
    pub fn checks(&self, id: DeferredId) -> u32 {
        self.table.read().checks.get(&id).copied().unwrap_or(0)
    }

    pub(super) fn apply(&self, frame: &Applied) {
        if frame.deferred.is_empty() && frame.changes.is_empty() {
            return;
        }
        let mut table = self.table.write();
        frame.deferred.iter().for_each(|(id, encoded)| table.insert(*id, encoded.clone()));
        frame.changes.iter().for_each(|change| table.note(change));
        table.position = frame.end.offset;
        let deferred_at = frame.last_deferred_at().unwrap_or_default();
        table.delivered_until = table.delivered_until.max(frame.stored_at).max(deferred_at);
    }

    /// Frees memory by way of the files. The work is done on `copy`, a checkpoint's copy of the
    /// table, and its result is then merged with what has been applied meanwhile.
    pub(super) fn compact(
        &self,
        copy: &mut DeferredTable,
        config: &Config,
        space: Space,
    ) -> io::Result<()> {
        let folded = copy.fold(&*self.disk)?;
        // The messages themselves are freed after the lock, with the last copy.
        let spilled = copy.spill(&*self.disk, config, space)?;
        self.table.write().adopt(copy, &folded, &spilled);
        Ok(())
    }

    /// Removes the files that are not `needed` by the checkpoints that are kept.
    pub(super) fn remove_files_but(&self, needed: &BTreeSet<u64>) -> io::Result<()> {
        let all = list_numbered(&*self.disk, DIRECTORY)?;
        let mut unneeded = all.into_iter().filter(|number| !needed.contains(number));
        unneeded.try_for_each(|number| self.disk.remove(&path(number)))
    }
}
