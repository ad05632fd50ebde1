//! The deferred messages in memory and in runs, as one sorted collection.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::OnceLock;

use super::run::Run;
use crate::message::{LogOffset, Timestamp};
use crate::store::catalog::{Change, MAX_QUEUES};
use crate::store::disk::Disk;
use crate::store::format::v1::{self, Slot, stored_as};
use crate::store::format::{DeferredId, EncodedMessage, Kind, MAX_OFFSET};

/// One listing takes at most this many pages of each run, and this many ids from memory.
const LISTED_PAGES: usize = 4;
const LISTED_RECENT: usize = 1024;
/// What an id takes in a set.
const ID_BYTES: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct DeferredTable {
    pub(super) position: LogOffset,
    pub(super) delivered_until: Timestamp,
    pub(super) recent: Messages,
    pub(super) recent_bytes: usize,
    pub(super) runs: Vec<Run>,
    pub(super) next_run: u64,
    /// The messages that are finished, but that their runs still count as pending.
    pub(super) finished: BTreeSet<DeferredId>,
    pub(super) checks: BTreeMap<DeferredId, u32>,
    /// How many of each kind are pending. Counted when first asked for, and then kept up.
    pub(super) counts: [OnceLock<u64>; 2],
}

stored_as!(v1::DeferredTable<Run>, DeferredTable {
    position, delivered_until, recent, runs, next_run, finished, checks; recent_bytes, counts
});

/// The ids of all pending messages from some id up to `end`, in any order.
pub struct Listing {
    pub deferred_ids: Vec<DeferredId>,
    pub end: DeferredId,
}

pub type Messages = BTreeMap<DeferredId, EncodedMessage>;

impl DeferredTable {
    /// Whether a table that was read from a file keeps the invariants that its users rely on.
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

    pub fn insert(&mut self, id: DeferredId, encoded: EncodedMessage) {
        self.recent_bytes = self.recent_bytes.saturating_add(encoded.weight());
        self.recent.insert(id, encoded);
        self.adjust_count(id.kind, 1);
    }

    fn adjust_count(&mut self, kind: Kind, by: i64) {
        if let Some(count) = self.counts[kind as usize].get_mut() {
            *count = count.saturating_add_signed(by);
        }
    }

    /// Takes note of a change that concerns a message that is already deferred.
    pub fn note(&mut self, change: &Change) {
        match *change {
            Change::Finish(id) => self.finish(id),
            Change::Checked(id) => {
                let count = self.checks.entry(id).or_default();
                *count = count.saturating_add(1);
            }
            _ => {}
        }
    }

    fn finish(&mut self, id: DeferredId) {
        self.checks.remove(&id);
        self.adjust_count(id.kind, -1);
        match self.recent.remove(&id) {
            Some(encoded) => self.recent_bytes = self.recent_bytes.saturating_sub(encoded.weight()),
            None => _ = self.finished.insert(id),
        }
    }

    /// The run in which a message is pending.
    pub(super) fn find(&self, disk: &dyn Disk, id: DeferredId) -> io::Result<Option<(&Run, Slot)>> {
        let mut outcome = Ok(None);
        let is_finished = self.finished.contains(&id);
        for run in self.runs.iter().filter(|_| !is_finished) {
            match run.slot(disk, id) {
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
        let unlisted = self.recent.range(from..).nth(LISTED_RECENT).map(|(id, _)| *id);
        let range = from..unread.chain(unlisted).fold(DeferredId::end(from.kind), DeferredId::min);
        let mut deferred_ids = Vec::from_iter(self.recent.range(range.clone()).map(|(it, _)| *it));
        for run in &self.runs {
            for page in run.pages_in(&range) {
                let slots = unless_damaged(run.open(disk).and_then(|file| file.slots(page)))?;
                let all = slots.into_iter().flatten().map(|(_, slot)| slot.id);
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
                    slots.iter().filter(|(_, slot)| slot.id.kind == kind).count() as u64
                };
            }
        }
        Ok(count.saturating_sub(self.finished.range(range).count() as u64))
    }
}

pub fn unless_damaged<T>(result: io::Result<T>) -> io::Result<Option<T>> {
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
    use crate::message::TopicId;
    use crate::store::disk::Directory;

    #[test]
    fn runs_that_would_hang_a_listing_or_be_overwritten_are_incoherent() {
        let root = tempfile::tempdir().unwrap();
        let disk = Directory::lock(root.path()).unwrap();
        disk.create_dir(crate::store::folders::DEFERRED).unwrap();
        let encoded = EncodedMessage { topic: TopicId(1), record: "x".into() };
        let id = |n| DeferredId { kind: Kind::Timer, due: Timestamp(n), log_offset: LogOffset(n) };
        let run = Run::write(&disk, 0, &Vec::from_iter((0..200).map(|n| (id(n), &encoded))));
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
