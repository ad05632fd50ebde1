//! Writes checkpoints, and the files that they name, while the indexer goes on.
//!
//! A checkpoint is a copy of the state, taken in memory between two frames. Every file that the
//! copy relies on is durable before the checkpoint is.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use crate::message::LogOffset;
use crate::store::checkpoint::Checkpoints;
use crate::store::deferred::Space;
use crate::store::rebuild;
use crate::store::reserve::Reserve;
use crate::store::shortage::{Setback, lacks_space};
use crate::store::state::Shared;

pub struct Checkpointer {
    store: Arc<Shared>,
    checkpoints: Checkpoints,
    reserve: Reserve,
    /// The files of deferred messages that the newest checkpoint needs, or that a later one needs
    /// whose saving was cut short.
    deferred_files: BTreeSet<u64>,
    /// The index has been rebuilt, and no checkpoint has it yet.
    is_rebuilt: bool,
    /// The last attempt to write a checkpoint has failed.
    is_owed: bool,
}

impl Checkpointer {
    pub fn new(store: Arc<Shared>, checkpoints: Checkpoints, is_rebuilt: bool) -> Self {
        let deferred_files = store.indexes.deferred.table.read().files().collect();
        let reserve = Reserve::new(&*store.disk);
        Self { store, checkpoints, reserve, deferred_files, is_rebuilt, is_owed: is_rebuilt }
    }

    pub fn is_due(&self) -> bool {
        let state = self.store.state.lock();
        self.is_owed || state.ages.has_moved || state.checkpoint_need(&self.store.config) >= 1.0
    }

    pub fn fill_reserve(&mut self) -> io::Result<()> {
        let Shared { disk, config, .. } = &*self.store;
        let added_bytes = config.reserve_bytes + self.store.state.lock().bytes_to_save();
        self.reserve.fill(&**disk, self.checkpoints.newest_bytes, added_bytes)
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        self.checkpoint_from(self.store.segments.span().start)
    }

    /// The checkpoint says that the log starts at `log_start`. On a full disk it takes the
    /// reserve's space, and gives back what is left.
    pub fn checkpoint_from(&mut self, log_start: LogOffset) -> io::Result<()> {
        let inline_entries = self.store.config.inline_entries;
        match self.save(inline_entries, log_start, Space::Free) {
            Err(error) if lacks_space(&error) => self.reserve.release(&*self.store.disk)?,
            result => return result,
        }
        self.save(inline_entries, log_start, Space::Reserved)?;
        Setback::default().absorb(self.fill_reserve()).map(drop)
    }

    /// As [`checkpoint`](Self::checkpoint), with no index entry inline and without the reserve.
    pub fn checkpoint_with_all_in_files(&mut self) -> io::Result<()> {
        self.save(0, self.store.segments.span().start, Space::Free)
    }

    fn save(&mut self, inline: usize, log_start: LogOffset, space: Space) -> io::Result<()> {
        let Shared { disk, config, log, indexes, .. } = &*self.store;
        self.is_owed = true;
        // Entries that are indexed from here on stay inline, so the copy counts only on synced ones.
        indexes.queues.write_all(inline, config.all_inline_entries)?;
        indexes.queues.sync()?;
        let mut state = self.store.state.lock();
        let (mut checkpoint, saved_bytes) =
            (state.snapshot(log.id, log_start), state.unsaved_bytes);
        state.ages.has_moved = false;
        drop(state);

        // No replay from this checkpoint would remove the files of a topic deleted before it.
        indexes.queues.remove_deleted()?;
        indexes.keys.write_closed()?;
        indexes.deferred.compact(&mut checkpoint.deferred, config, space)?;
        self.deferred_files.extend(checkpoint.deferred.files());
        self.checkpoints.save(&**disk, &checkpoint)?;
        self.store.state.lock().note_checkpoint(checkpoint.position.offset, saved_bytes);
        if self.is_rebuilt {
            rebuild::finish(&**disk)?;
        }
        (self.is_rebuilt, self.is_owed) = (false, false);

        let newest = checkpoint.deferred.files().collect();
        let of_both = std::mem::replace(&mut self.deferred_files, newest);
        indexes.keys.remove_other_files()?;
        indexes.deferred.remove_files_but(&of_both)
    }
}
