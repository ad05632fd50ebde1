//! The deferred messages in memory and in runs, as one sorted collection.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::OnceLock;

use super::run::{self, Run};
use crate::message::{LogOffset, Timestamp, TopicId};
use crate::store::catalog::{Change, MAX_QUEUES};
use crate::store::config::Config;
use crate::store::disk::Disk;
use crate::store::format::v1::{self, Slot, stored_as};
use crate::store::format::{DeferredId, EncodedMessage, Kind, MAX_OFFSET};

/// One listing takes at most this many pages of each run, and this many ids from memory.
const LISTED_PAGES: usize = 4;
const LISTED_RECENT: usize = 1024;
/// What an id takes in a set.
const ID_BYTES: usize = 48;
/// A run is rewritten once no more than this part of it is pending.
const SPARSE: u64 = 4;

#[derive(Clone, Debug, Default)]
pub struct DeferredTable {
    pub(super) position: LogOffset,
    pub(super) delivered_until: Timestamp,
    recent: Messages,
    recent_bytes: usize,
    runs: Vec<Run>,
    next_run: u64,
    /// The messages that are finished, but that their runs still count as pending.
    finished: BTreeSet<DeferredId>,
    pub(super) checks: BTreeMap<DeferredId, u32>,
    /// How many of each kind are pending. Counted when first asked for, and then kept up.
    counts: [OnceLock<u64>; 2],
}

stored_as!(
    v1::DeferredTable<Run>,
    DeferredTable { position, delivered_until, recent, runs, next_run, finished, checks; recent_bytes, counts }
);

/// The ids of all pending messages from some id up to `end`, in any order.
pub struct Listing {
    pub deferred_ids: Vec<DeferredId>,
    pub end: DeferredId,
}

/// What a checkpoint is written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Free,
    /// The reserve has room for the messages in memory, and none for second copies of others.
    Reserved,
}

type Messages = BTreeMap<DeferredId, EncodedMessage>;

impl DeferredTable {
    /// Whether one that was read from a file keeps the invariants that its users rely on.
    pub fn is_coherent(&self) -> bool {
        let is_possible =
            |it: &EncodedMessage| it.record().is_some_and(|it| it.queue() < MAX_QUEUES);
        let is_whole = |run: &Run| {
            run.number < self.next_run
                && run.bytes < MAX_OFFSET
                && (1..=run.written).contains(&run.pending())
                && run.pages.is_sorted_by(|a, b| a.first < b.first)
        };
        self.next_run < MAX_OFFSET
            && self.recent.values().all(is_possible)
            && self.runs.iter().all(is_whole)
    }

    pub(super) fn weigh(&mut self) {
        self.recent_bytes = self.recent.values().map(EncodedMessage::weight).sum();
    }

    /// The memory that the next checkpoint can free.
    pub fn weight(&self) -> usize {
        self.recent_bytes + self.finished.len() * ID_BYTES
    }

    pub fn files(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().map(|run| run.number)
    }

    /// Fails if a file is missing. Unlike an index, it cannot be made again.
    pub fn check_files(&self, disk: &dyn Disk) -> io::Result<()> {
        self.runs.iter().try_for_each(|run| run.open(disk).map(drop))
    }

    pub fn insert(&mut self, deferred_id: DeferredId, encoded: EncodedMessage) {
        self.recent_bytes = self.recent_bytes.saturating_add(encoded.weight());
        self.recent.insert(deferred_id, encoded);
        self.adjust_count(deferred_id.kind, 1);
    }

    fn adjust_count(&mut self, kind: Kind, by: i64) {
        if let Some(count) = self.counts[kind as usize].get_mut() {
            *count = count.saturating_add_signed(by);
        }
    }

    /// Takes note of a change that concerns a message that is already deferred.
    pub fn note(&mut self, change: &Change) {
        match *change {
            Change::Finish(deferred_id) => self.finish(deferred_id),
            Change::Checked(deferred_id) => {
                let count = self.checks.entry(deferred_id).or_default();
                *count = count.saturating_add(1);
            }
            _ => {}
        }
    }

    fn finish(&mut self, deferred_id: DeferredId) {
        self.checks.remove(&deferred_id);
        self.adjust_count(deferred_id.kind, -1);
        match self.recent.remove(&deferred_id) {
            Some(encoded) => self.recent_bytes = self.recent_bytes.saturating_sub(encoded.weight()),
            None => _ = self.finished.insert(deferred_id),
        }
    }

    pub(super) fn get(
        &self,
        disk: &dyn Disk,
        deferred_id: DeferredId,
    ) -> io::Result<Option<EncodedMessage>> {
        if let Some(encoded) = self.recent.get(&deferred_id) {
            return Ok(Some(encoded.clone()));
        }
        self.find(disk, deferred_id)?.map(|(run, slot)| run.open(disk)?.encoded(&slot)).transpose()
    }

    pub(super) fn topic(
        &self,
        disk: &dyn Disk,
        deferred_id: DeferredId,
    ) -> io::Result<Option<TopicId>> {
        if let Some(encoded) = self.recent.get(&deferred_id) {
            return Ok(Some(encoded.topic));
        }
        Ok(self.find(disk, deferred_id)?.map(|(_, slot)| slot.topic))
    }

    /// The run in which a message is pending.
    fn find(&self, disk: &dyn Disk, deferred_id: DeferredId) -> io::Result<Option<(&Run, Slot)>> {
        let mut outcome = Ok(None);
        let is_finished = self.finished.contains(&deferred_id);
        for run in self.runs.iter().filter(|_| !is_finished) {
            match run.slot(disk, deferred_id) {
                Ok(None) => {}
                Ok(Some(slot)) => return Ok(Some((run, slot))),
                Err(error) if error.kind() == ErrorKind::InvalidData => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    /// A damaged page is reported and passed over, so that it holds up no other message.
    pub(super) fn list(&self, disk: &dyn Disk, from: DeferredId) -> io::Result<Listing> {
        let unread =
            self.runs.iter().filter_map(|run| run.pages.get(run.page_of(from) + LISTED_PAGES));
        let unread = unread.map(|page| page.first);
        let unlisted =
            self.recent.range(from..).nth(LISTED_RECENT).map(|(deferred_id, _)| *deferred_id);
        let range = from..unread.chain(unlisted).fold(DeferredId::end(from.kind), DeferredId::min);
        let mut deferred_ids = Vec::from_iter(self.recent.range(range.clone()).map(|(it, _)| *it));
        for run in &self.runs {
            for page in run.pages_in(&range) {
                let slots = unless_damaged(run.open(disk).and_then(|file| file.slots(page)))?;
                let all = slots.into_iter().flatten().map(|(_, slot)| slot.deferred_id);
                deferred_ids
                    .extend(all.filter(|it| range.contains(it) && !self.finished.contains(it)));
            }
        }
        Ok(Listing { deferred_ids, end: range.end })
    }

    pub(super) fn count(&self, disk: &dyn Disk, kind: Kind) -> io::Result<u64> {
        let known = &self.counts[kind as usize];
        let count = known.get().map_or_else(|| self.count_anew(disk, kind), |count| Ok(*count))?;
        Ok(*known.get_or_init(|| count))
    }

    fn count_anew(&self, disk: &dyn Disk, kind: Kind) -> io::Result<u64> {
        let range = DeferredId::first(kind)..DeferredId::end(kind);
        let mut count = self.recent.range(range.clone()).count() as u64;
        for run in &self.runs {
            let mut pages = run.pages_in(&range).peekable();
            while let Some(page) = pages.next() {
                // Only a page at either end can hold both kinds.
                count += if page.first.kind == kind && pages.peek().is_some() {
                    page.pending.count_ones().into()
                } else {
                    let slots = run.open(disk)?.slots(page)?;
                    slots.iter().filter(|(_, slot)| slot.deferred_id.kind == kind).count() as u64
                };
            }
        }
        Ok(count.saturating_sub(self.finished.range(range).count() as u64))
    }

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
                let done = slots.iter().filter(|(_, slot)| folded.contains(&slot.deferred_id));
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
        let recent = self.recent.iter().map(|(deferred_id, encoded)| (*deferred_id, encoded));
        let mut all =
            Vec::from_iter(recent.chain(merged.iter().map(|(it, encoded)| (*it, encoded))));
        if all.is_empty() || (!is_heavy && replaced.is_empty()) {
            return Ok(Messages::new());
        }
        all.sort_by_key(|(deferred_id, _)| *deferred_id);
        let run = Run::write(disk, self.next_run, &all);
        // A disk that is full needs the space more than ever.
        let run = run.inspect_err(|_| drop(disk.remove(&run::path(self.next_run))))?;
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
                messages.push((slot.deferred_id, file.encoded(&slot)?));
            }
        }
        Ok(messages)
    }

    /// Gives up the messages that cannot be read. For each damage it returns how many it cost.
    pub fn salvage(&mut self, disk: &dyn Disk) -> io::Result<Vec<(io::Error, u64)>> {
        self.fold(disk)?;
        let (mut losses, mut bits) = (Vec::new(), Vec::new());
        let mut lose = |error: io::Error, run_at, page_at, mask: u128| {
            if error.kind() != ErrorKind::InvalidData {
                return Err(error);
            }
            let count = u64::from(mask.count_ones());
            match losses.last_mut() {
                Some((last, sum)) if ToString::to_string(last) == error.to_string() => {
                    *sum += count
                }
                _ => losses.push((error, count)),
            }
            bits.push((run_at, page_at, mask));
            Ok(())
        };
        for (run_at, run) in self.runs.iter().enumerate() {
            for (page_at, page) in run.pages.iter().enumerate() {
                match run.open(disk).and_then(|file| Ok((file.slots(page)?, file))) {
                    Err(error) => lose(error, run_at, page_at, page.pending)?,
                    Ok((slots, file)) => {
                        for (bit, slot) in slots {
                            file.encoded(&slot)
                                .map(drop)
                                .or_else(|it| lose(it, run_at, page_at, bit))?;
                        }
                    }
                }
            }
        }
        bits.into_iter().for_each(|(run, page, mask)| self.runs[run].pages[page].pending &= !mask);
        self.drop_empty_pages();
        self.finished.clear();
        self.counts = Default::default();
        Ok(losses)
    }
}

fn unless_damaged<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            tracing::error!("{error}; `ringmq store verify` says what is affected");
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::disk::Directory;

    #[test]
    fn runs_that_would_hang_a_listing_or_be_overwritten_are_incoherent() {
        let root = tempfile::tempdir().unwrap();
        let disk = Directory::lock(root.path()).unwrap();
        disk.create_dir(run::DIRECTORY).unwrap();
        let encoded = EncodedMessage { topic: TopicId(1), record: "x".into() };
        let deferred_id =
            |n| DeferredId { kind: Kind::Timer, due: Timestamp(n), log_offset: LogOffset(n) };
        let run =
            Run::write(&disk, 0, &Vec::from_iter((0..200).map(|n| (deferred_id(n), &encoded))));
        let whole =
            DeferredTable { runs: vec![run.unwrap()], next_run: 1, ..DeferredTable::default() };
        assert!(whole.is_coherent());
        let harms: [fn(&mut DeferredTable); 4] = [
            |table| table.runs[0].pages.reverse(),
            |table| table.runs[0].written = 1,
            |table| table.next_run = 0,
            |table| table.next_run = u64::MAX,
        ];
        for harm in harms {
            let mut table = whole.clone();
            harm(&mut table);
            assert!(!table.is_coherent());
        }
    }
}
