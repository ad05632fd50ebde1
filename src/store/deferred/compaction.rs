//! Changes the runs of a table: moves messages from memory to a run, and drops what is finished.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use super::run::Run;
use super::table::{DeferredTable, Messages, unless_damaged};
use crate::store::config::Config;
use crate::store::disk::Disk;
use crate::store::format::{DeferredId, EncodedMessage};

/// A run is rewritten once no more than this part of it is pending.
const SPARSE: u64 = 4;

/// What a checkpoint is written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Free,
    /// The reserve has room for the messages in memory, and none for second copies of others.
    Reserved,
}

impl DeferredTable {
    /// Clears the bits of the finished messages in the runs, and returns the ids that this has
    /// taken out of `finished`. An id whose page cannot be read stays there.
    pub(super) fn fold(&mut self, disk: &dyn Disk) -> io::Result<BTreeSet<DeferredId>> {
        let mut folded = std::mem::take(&mut self.finished);
        let mut by_offset = Vec::from_iter(folded.iter().copied());
        by_offset.sort_unstable_by_key(|id| id.log_offset);
        for run in &mut self.runs {
            let own =
                &by_offset[by_offset.partition_point(|id| id.log_offset < *run.ids.start())..];
            let own = own.iter().take_while(|id| id.log_offset <= *run.ids.end());
            let mut own = Vec::from_iter(own.map(|&id| (run.page_of(id), id)));
            own.sort_unstable();
            for ids in own.chunk_by(|a, b| a.0 == b.0) {
                let Some(page) = run.pages.get(ids[0].0) else { continue };
                let Some(slots) = unless_damaged(run.open(disk).and_then(|file| file.slots(page)))?
                else {
                    self.finished.extend(ids.iter().map(|(_, id)| id));
                    continue;
                };
                let done = slots.iter().filter(|(_, slot)| folded.contains(&slot.id));
                run.pages[ids[0].0].pending &= !done.map(|(bit, _)| bit).sum::<u128>();
            }
        }
        self.drop_empty_pages();
        folded.retain(|id| !self.finished.contains(id));
        Ok(folded)
    }

    fn drop_empty_pages(&mut self) {
        self.runs.iter_mut().for_each(|run| run.pages.retain(|page| page.pending != 0));
        self.runs.retain(|run| !run.pages.is_empty());
    }

    /// Takes over the runs of an earlier copy of this table, which has `folded` and `spilled`.
    pub(super) fn adopt(&mut self, copy: &Self, folded: &BTreeSet<DeferredId>, spilled: &Messages) {
        (self.runs, self.next_run) = (copy.runs.clone(), copy.next_run);
        self.finished.retain(|id| !folded.contains(id));
        // A spilled message that has left memory since the copy is finished, yet pending in its run.
        let mut spilled = spilled.keys().peekable();
        self.recent.retain(|id, _| {
            self.finished.extend(std::iter::from_fn(|| spilled.next_if(|&earlier| earlier < id)));
            spilled.next_if_eq(&id).is_none()
        });
        self.finished.extend(spilled);
        self.weigh();
    }

    /// Writes the messages in memory to a run, if they are too many for a checkpoint. Sparse runs
    /// join them, and so do small ones, which keeps the number of files low. Returns the messages
    /// that have left memory.
    pub(super) fn spill(
        &mut self,
        disk: &dyn Disk,
        config: &Config,
        space: Space,
    ) -> io::Result<Messages> {
        let is_sparse = |run: &Run| run.pending() * SPARSE <= run.written;
        let mut candidates = Vec::from_iter(self.runs.iter().filter(|_| space == Space::Free));
        candidates.sort_by_cached_key(|run| run.pending_bytes());
        let (mut merged, mut replaced) = (Vec::new(), Vec::new());
        let (mut bytes, most) = (self.recent_bytes as u64, config.deferred_bytes as u64 / 2);
        let is_heavy = self.recent_bytes > config.deferred_bytes / 32;
        for run in candidates {
            let is_small = is_heavy && run.pending_bytes() <= 2 * bytes;
            if (is_small || is_sparse(run))
                && bytes + run.pending_bytes() <= most
                && let Some(messages) = unless_damaged(self.read_all(disk, run))?
            {
                bytes += run.pending_bytes();
                merged.extend(messages);
                replaced.push(run.number);
            }
        }
        let recent = self.recent.iter().map(|(id, encoded)| (*id, encoded));
        let mut all =
            Vec::from_iter(recent.chain(merged.iter().map(|(it, encoded)| (*it, encoded))));
        if all.is_empty() || (!is_heavy && replaced.is_empty()) {
            return Ok(Messages::new());
        }
        all.sort_by_key(|(id, _)| *id);
        let run = Run::write(disk, self.next_run, &all)?;
        self.runs.retain(|run| !replaced.contains(&run.number));
        self.runs.push(run);
        (self.next_run, self.recent_bytes) = (self.next_run + 1, 0);
        Ok(std::mem::take(&mut self.recent))
    }

    fn read_all(
        &self,
        disk: &dyn Disk,
        run: &Run,
    ) -> io::Result<Vec<(DeferredId, EncodedMessage)>> {
        let (file, mut messages) = (run.open(disk)?, Vec::new());
        for page in &run.pages {
            for (_, slot) in file.slots(page)? {
                messages.push((slot.id, file.encoded(&slot)?));
            }
        }
        Ok(messages)
    }

    /// Gives up the messages that cannot be read. Returns each damage with how many it has cost.
    pub fn salvage(&mut self, disk: &dyn Disk) -> io::Result<Vec<(String, u64)>> {
        self.fold(disk)?;
        let mut losses: Vec<(String, u64)> = Vec::new();
        for run in &mut self.runs {
            for at in 0..run.pages.len() {
                let page = &run.pages[at];
                let errors = match run.open(disk).and_then(|file| Ok((file.slots(page)?, file))) {
                    Err(error) => vec![(page.pending, error)],
                    Ok((slots, file)) => Vec::from_iter(
                        slots.iter().filter_map(|(bit, it)| Some((*bit, file.encoded(it).err()?))),
                    ),
                };
                for (bits, error) in errors {
                    let (damage, count) = (error.to_string(), u64::from(bits.count_ones()));
                    match losses.last_mut() {
                        _ if error.kind() != ErrorKind::InvalidData => return Err(error),
                        Some((last, sum)) if *last == damage => *sum += count,
                        _ => losses.push((damage, count)),
                    }
                    run.pages[at].pending &= !bits;
                }
            }
        }
        self.drop_empty_pages();
        self.finished.clear();
        self.counts = Default::default();
        Ok(losses)
    }
}
