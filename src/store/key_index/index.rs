//! All runs, in files and in memory. The indexer fills and closes runs, and maintenance writes
//! and removes their files, outside the lock.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::RwLock;

use super::file;
use super::run::Run;
use crate::message::{LogOffset, Timestamp};
use crate::store::applied::Applied;
use crate::store::commit_log::ENVELOPE_BYTES;
use crate::store::disk::Disk;
use crate::store::files::list_numbered;
use crate::store::folders::KEYS as DIRECTORY;
use crate::store::format::v1::{KeyRuns, Sealed, Span};

/// A run that has at most this part of its full size stays inline in a checkpoint.
const INLINE_SHARE: usize = 32;

impl KeyRuns {
    /// Whether its runs follow one another, and lie before `end`.
    pub fn is_coherent(&self, end: LogOffset) -> bool {
        let spans = self.sealed.iter().map(|it| it.span).chain(self.inline.iter().map(|it| it.0));
        self.sealed.iter().all(Sealed::is_coherent)
            && spans.flat_map(|span| [span.first, span.last]).chain([end]).is_sorted()
    }

    /// Whether a file is missing, or has the wrong size.
    pub fn lacks_files(&self, disk: &dyn Disk) -> io::Result<bool> {
        Ok(!self.faults(|sealed| sealed.open(disk).map(drop))?.is_empty())
    }

    /// Reads every file, and returns the first damage in each.
    pub fn verify(&self, disk: &dyn Disk) -> io::Result<Vec<io::Error>> {
        self.faults(|sealed| sealed.verify(disk))
    }

    fn faults(&self, check: impl Fn(&Sealed) -> io::Result<()>) -> io::Result<Vec<io::Error>> {
        let errors = self.sealed.iter().filter_map(|sealed| check(sealed).err());
        errors
            .map(|it| if it.kind() == ErrorKind::InvalidData { Ok(it) } else { Err(it) })
            .collect()
    }
}

/// A place in the log where store times go back, and the first store time after it.
#[derive(Clone, Copy, Default)]
pub struct StepBack {
    pub at: LogOffset,
    pub to: Timestamp,
}

/// All runs, in the order of the log.
#[derive(Default)]
pub(super) struct Runs {
    pub sealed: Vec<Sealed>,
    /// Runs that take no more keys, and wait to be written.
    closed: VecDeque<Arc<Run>>,
    open: Option<Run>,
    /// The run that was written last. Using its memory again saves thousands of page faults.
    written: Option<Run>,
    /// The store time of the last message, with or without keys.
    last_stored_at: Timestamp,
}

impl Runs {
    pub fn in_memory(&self) -> impl Iterator<Item = &Run> {
        self.closed.iter().map(|run| &**run).chain(&self.open)
    }

    pub fn has_file(&self, first: LogOffset) -> bool {
        self.sealed.binary_search_by_key(&first, |sealed| sealed.span.first).is_ok()
    }

    fn close_if(&mut self, is_done: impl FnOnce(&Run) -> bool) {
        if let Some(run) = self.open.take_if(|run| is_done(run)) {
            self.closed.push_back(run.into());
        }
    }
}

pub struct KeyIndex {
    pub(super) disk: Arc<dyn Disk>,
    run_bytes: usize,
    pub(super) runs: RwLock<Runs>,
}

impl KeyIndex {
    pub fn new(
        disk: Arc<dyn Disk>,
        run_bytes: usize,
        KeyRuns { sealed, inline }: KeyRuns,
        last_stored_at: Timestamp,
    ) -> Self {
        let open = inline.map(|(span, entries)| Run::new(span, &entries, run_bytes));
        Self {
            disk,
            run_bytes,
            runs: Runs { sealed, open, last_stored_at, ..Runs::default() }.into(),
        }
    }

    pub fn add(&self, frame: &Applied) {
        let Some(first) = frame.messages.first() else { return };
        let mut runs = self.runs.write();
        if frame.steps_back_from(std::mem::replace(&mut runs.last_stored_at, frame.stored_at)) {
            // The message's own offset may name the next run.
            let at = LogOffset(first.entry.log_offset.0 - ENVELOPE_BYTES as u64);
            let span = Span { first: at, last: at, newest: frame.first_stored_at };
            runs.close_if(|_| true);
            runs.closed.push_back(Run::new(span, &[], self.run_bytes).into());
        }
        if let Some(span) = Span::of(frame) {
            runs.close_if(|run| !run.span.reaches(span.last));
            let Runs { open, written, .. } = &mut *runs;
            let empty = || match written.take() {
                Some(run) => run.emptied(span, self.run_bytes),
                None => Run::new(span, &[], self.run_bytes),
            };
            open.get_or_insert_with(empty).add(frame, span);
            runs.close_if(|run| run.bytes() >= self.run_bytes);
        }
    }

    /// The places where store times go back, in the order of the log.
    pub fn steps_back(&self) -> Vec<StepBack> {
        let runs = self.runs.read();
        let files = runs.sealed.iter().filter(|it| it.entries == 0).map(|it| it.span);
        let others = runs.closed.iter().filter(|it| it.entries == 0).map(|it| it.span);
        files.chain(others).map(|span| StepBack { at: span.first, to: span.newest }).collect()
    }

    /// How many closed runs wait to be written.
    pub fn waiting(&self) -> usize {
        self.runs.read().closed.len()
    }

    pub fn last_stored_at(&self) -> Timestamp {
        self.runs.read().last_stored_at
    }

    /// Writes the runs that are closed by now. A run that cannot be written stays in memory.
    pub fn write_closed(&self) -> io::Result<()> {
        let closed = self.runs.read().closed.clone();
        for run in closed {
            let sealed = Sealed::write(&*self.disk, &run)?;
            let mut runs = self.runs.write();
            runs.sealed.push(sealed);
            runs.closed.pop_front();
            runs.written = Arc::into_inner(run);
        }
        Ok(())
    }

    /// Drops the runs that end before `log_start`, and closes the open one unless it is small. The
    /// snapshot counts on [`write_closed`](Self::write_closed) for the files of the closed runs.
    pub fn snapshot(&self, log_start: LogOffset) -> KeyRuns {
        let mut runs = self.runs.write();
        runs.sealed.retain(|sealed| sealed.span.last >= log_start);
        runs.closed.retain(|run| run.span.last >= log_start);
        runs.open.take_if(|run| run.span.last < log_start);
        runs.close_if(|run| run.bytes() > self.run_bytes / INLINE_SHARE);
        let closed = runs.closed.iter().map(|run| Sealed::of(run));
        let inline = runs.open.as_ref().map(|run| (run.span, run.buckets.concat()));
        KeyRuns { sealed: runs.sealed.iter().copied().chain(closed).collect(), inline }
    }

    /// Removes the files that have expired, or that a crash has left. Call it once the checkpoint
    /// that does without them is durable.
    pub fn remove_other_files(&self) -> io::Result<()> {
        let all = list_numbered(&*self.disk, DIRECTORY)?.into_iter().map(LogOffset);
        let mut others = all.filter(|&first| !self.runs.read().has_file(first));
        others.try_for_each(|first| self.disk.remove(&file::path(first)))
    }

    /// Empties the index and its directory, for a rebuild.
    pub fn clear(&self) -> io::Result<()> {
        *self.runs.write() = Runs::default();
        self.remove_other_files()
    }
}
