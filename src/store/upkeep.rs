//! The store's blocking work: index files, checkpoints, new segments and the expiry of old ones.
//!
//! The upkeep builds its own copy of the state from durable records, so a checkpoint is
//! consistent without pausing any other thread.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Checkpoints};
use super::commit_log::Segment;
use super::commit_log::segment::{self, LogIdentity, Table};
use super::disk::Disk;
use super::state::State;
use super::{Applied, Config};
use crate::message::{LogOffset, QueueKey, QueueOffset};

pub enum Chore {
    /// Frames that are durable, in order.
    Apply(Vec<Arc<Applied>>),
    /// Make the segment that starts here.
    Prepare(LogOffset),
}

pub enum Report {
    /// The next segment, or why there is none for now.
    Segment(Result<Arc<Segment>, Arc<str>>),
    /// The new minimum offsets of queues whose oldest messages are about to expire.
    Minimums(Vec<(QueueKey, QueueOffset)>),
}

pub struct Upkeep {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) config: Config,
    pub(super) log: LogIdentity,
    pub(super) segments: Arc<Table>,
    pub(super) state: State,
    pub(super) checkpoints: Checkpoints,
    /// The position of the newest checkpoint.
    pub(super) checkpointed: LogOffset,
    /// The base of a segment that the writer is waiting for.
    pub(super) wanted: Option<LogOffset>,
    /// The disk was full, and work waits for [`retry`](Self::retry).
    pub(super) starved: bool,
}

impl Upkeep {
    /// An error is final. A full disk is not an error: it is reported to the writer.
    pub fn run(&mut self, chore: Chore, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        match chore {
            Chore::Prepare(base) => self.wanted = Some(base),
            Chore::Apply(frames) => {
                frames.iter().try_for_each(|frame| self.state.apply(frame))?;
                self.segments.settle(self.state.position.offset);
            }
        }
        if self.starved { Ok(()) } else { self.retry(report) }
    }

    /// Whether [`retry`](Self::retry) should be called from time to time.
    pub fn is_starved(&self) -> bool {
        self.starved
    }

    /// Does what is due.
    pub fn retry(&mut self, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        let result = self.prepare(report).and_then(|()| {
            let due =
                self.state.position.offset - self.checkpointed >= self.config.checkpoint_bytes;
            if due { self.checkpoint(self.config.riding_entries, self.log_start()) } else { Ok(()) }
        });
        let was_starved = std::mem::take(&mut self.starved);
        match result {
            Err(error) if is_passing(&error) => {
                if !was_starved {
                    tracing::error!("{error}; trying again every second");
                }
                if self.wanted.is_some() {
                    report(Report::Segment(Err(error.to_string().into())));
                }
                self.starved = true;
                Ok(())
            }
            result => result,
        }
    }

    /// Writes every index entry to its file, and a checkpoint that leaves nothing to replay.
    pub fn close(&mut self) -> io::Result<()> {
        self.checkpoint(0, self.log_start())
    }

    fn prepare(&mut self, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        let Some(base) = self.wanted else { return Ok(()) };
        let log_start = self.start_within_retention();
        if log_start > self.state.position.offset {
            // The records that would expire are not all durable yet. They soon will be.
            return Ok(());
        }
        if log_start > self.log_start() {
            self.expire(log_start, report)?;
        }
        let header = segment::Header { log: self.log, base, size: self.config.segment_bytes };
        let segment = Segment::create(&*self.disk, header)?;
        self.segments.write().insert(base, header.end());
        self.wanted = None;
        report(Report::Segment(Ok(segment)));
        Ok(())
    }

    fn log_start(&self) -> LogOffset {
        self.segments.read().keys().next().copied().unwrap_or_default()
    }

    /// The oldest segment that keeps all but the newest within the size limit.
    fn start_within_retention(&self) -> LogOffset {
        let segments = self.segments.read();
        let newest = segments.keys().next_back().copied().unwrap_or_default();
        let limit = self.config.retention_bytes.unwrap_or(u64::MAX);
        segments.keys().copied().find(|&base| newest - base <= limit).unwrap_or(newest)
    }

    /// Drops the log before `log_start`. Both checkpoints are first moved past it, because either
    /// may be the one that a restart replays from.
    fn expire(&mut self, log_start: LogOffset, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        if self.checkpointed < log_start {
            self.checkpoint(self.config.riding_entries, self.log_start())?;
        }
        let moved = self.state.index.expire(log_start)?;
        report(Report::Minimums(moved.iter().map(|(key, mins)| (*key, mins.end)).collect()));
        self.checkpoint(self.config.riding_entries, log_start)?;

        let expired = {
            let mut segments = self.segments.write();
            let kept = segments.split_off(&log_start);
            std::mem::replace(&mut *segments, kept)
        };
        for &base in expired.keys() {
            // Each replaces the one before, and the last is recycled.
            self.disk.rename(&segment::path(base), segment::SPARE)?;
            self.disk.sync_dir(segment::DIRECTORY)?;
        }
        self.state.index.remove_expired_files(&moved)
    }

    pub(super) fn checkpoint(&mut self, riding: usize, log_start: LogOffset) -> io::Result<()> {
        let State { position, catalog, offsets, index } = &self.state;
        index.write_all(riding)?;
        // A failed sync is never passing: the kernel may have dropped the pages.
        index.sync().map_err(io::Error::other)?;
        let checkpoint = Checkpoint {
            log_id: self.log.id,
            log_start,
            position: *position,
            catalog: catalog.clone(),
            offsets: offsets.clone(),
            queues: index.snapshot(),
        };
        self.checkpoints.save(&*self.disk, &checkpoint)?;
        self.checkpointed = position.offset;
        Ok(())
    }
}

/// Whether an error is a shortage, which an operator or time can mend.
fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
    )
}
