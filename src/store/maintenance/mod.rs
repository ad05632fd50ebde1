//! The store's slow file work: index files, checkpoints, new segments and the expiry of old ones.
//!
//! [`Maintenance`] is fed the writer's requests for segments and the time, and answers with
//! [`Report`]s. It reads no clock and never sleeps. It alone writes and removes the store's files,
//! the log's frames aside, and it keeps no lock during file work, so the indexer never waits for it.

mod checkpointer;
mod expiry;
mod retention;
mod segment_manager;
mod spares;
mod topic_retention;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use self::checkpointer::Checkpointer;
pub use self::segment_manager::Report;
use self::segment_manager::SegmentManager;
use super::checkpoint::Checkpoints;
use super::clock::Reading;
use super::commit_log::SegmentRequest;
use super::shortage::{Setback, Shortage};
use super::state::{OVERDUE, Shared};
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};

/// Nothing announces that a shortage has passed, or that the wall clock has been set.
const ROUND_EVERY: Duration = Duration::from_secs(1);

pub struct Maintenance {
    store: Arc<Shared>,
    checkpointer: Checkpointer,
    segments: SegmentManager,
    is_short: bool,
    /// During a shortage, work that would only fail again waits until this time.
    retry_at: Option<Instant>,
    is_admitting: bool,
}

impl Maintenance {
    /// `expired` are segments that an interrupted expiry has left. A rebuilt index is checkpointed
    /// at once, if there is space.
    pub(super) fn new(
        store: Arc<Shared>,
        checkpoints: Checkpoints,
        expired: impl Iterator<Item = Range<LogOffset>>,
        is_rebuilt: bool,
    ) -> io::Result<Self> {
        let mut checkpointer = Checkpointer::new(store.clone(), checkpoints, is_rebuilt);
        if is_rebuilt {
            Setback::default().absorb(checkpointer.checkpoint())?;
        }
        let segments = SegmentManager::new(store.clone(), expired);
        let (is_short, retry_at, is_admitting) = (false, None, true);
        Ok(Self { store, checkpointer, segments, is_short, retry_at, is_admitting })
    }

    /// Before a start serves anyone: the queues that do not start where the log has them start.
    pub fn minimums(&mut self, now: Instant, wall: Timestamp) -> Vec<(QueueKey, QueueOffset)> {
        self.store.state.lock().follow_clock(Reading { instant: now, wall }, &self.store.config);
        let mut all = Vec::new();
        self.segments.follow_topics(&mut |report| {
            if let Report::Minimums(minimums) = report {
                all = minimums;
            }
        });
        all
    }

    /// Notes a request for the next [`work`](Self::work).
    pub fn prepare(&mut self, request: SegmentRequest) {
        self.segments.request(request);
        self.retry_at = None;
    }

    /// Does one round of what is due, and says when the next is due unless a request or the
    /// indexer's [`Urgency`](super::Urgency) comes first.
    ///
    /// An error is final. A shortage is not an error: the writer is told, and the work goes on
    /// later. One job's shortage does not stop the other jobs, since they may end it.
    pub fn work(
        &mut self,
        now: Instant,
        wall: Timestamp,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<Instant> {
        let Self { store, checkpointer, segments, .. } = self;
        let (mut setback, mut of_reserve) = (Setback::default(), Setback::default());
        let mut state = store.state.lock();
        state.follow_clock(Reading { instant: now, wall }, &store.config);
        state.entries_since_round = 0;
        drop(state);
        setback.absorb(store.indexes.queues.remove_deleted())?;
        if let Some(at) = self.retry_at.filter(|&at| now < at) {
            return Ok(at);
        }
        setback.absorb(segments.prepare(checkpointer, report))?;
        setback.absorb(store.indexes.write_behind())?;
        setback.absorb(segments.expire(checkpointer, report))?;
        // Until an expiry ends, the index lacks entries whose segments are still retained.
        if !segments.is_expiring() && checkpointer.is_due() {
            setback.absorb(checkpointer.checkpoint())?;
        }
        of_reserve.absorb(checkpointer.fill_reserve())?;
        let is_reserve_short = of_reserve.is(Shortage::Space);
        if is_reserve_short || setback.0.is_none() {
            setback = of_reserve;
        }
        let released = segments.release(now, setback.is(Shortage::Space));
        let again_at = setback.absorb(released)?.flatten().unwrap_or(now + ROUND_EVERY);

        let why = setback.0.map(|(_, why)| why);
        self.retry_at = why.as_ref().map(|_| again_at);
        self.announce(self.with_hold(why).as_ref(), is_reserve_short, report);
        Ok(again_at)
    }

    /// Adds the archive to the cause of a `shortage`, if it keeps the log from making room.
    fn with_hold(&self, shortage: Option<Arc<str>>) -> Option<Arc<str>> {
        self.store.is_held.store(self.segments.held_for.is_some(), Relaxed);
        let Some(held_for) = &self.segments.held_for else { return shortage };
        let full =
            self.segments.is_full_for_archive().then(|| "the log has its --retention-size".into());
        let cure = "mend the archive, or shorten that topic's retention";
        shortage.or(full).map(|why| format!("{why}, and cannot expire: {held_for}; {cure}").into())
    }

    fn announce(
        &mut self,
        shortage: Option<&Arc<str>>,
        is_reserve_short: bool,
        report: &mut dyn FnMut(Report),
    ) {
        match (shortage, std::mem::replace(&mut self.is_short, shortage.is_some())) {
            (Some(why), false) => tracing::error!("{why}; trying again every second"),
            (None, true) => tracing::info!("the store has the space and descriptors it needs"),
            _ => {}
        }
        if let Some(why) = shortage.filter(|_| self.segments.is_awaited()) {
            report(Report::Segment(Err(why.clone())));
        }
        // Whatever no checkpoint has takes memory now, and time at the next start.
        let is_overdue = self.store.state.lock().checkpoint_need(&self.store.config) >= OVERDUE;
        let refusal = shortage.filter(|_| is_reserve_short || is_overdue);
        if std::mem::replace(&mut self.is_admitting, refusal.is_none()) != refusal.is_none() {
            report(Report::Admission(refusal.cloned().map_or(Ok(()), Err)));
        }
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        self.checkpointer.checkpoint()
    }

    /// Writes every index entry to its file, and a checkpoint of all that is indexed.
    /// A shortage only makes the next start slower, since the log has everything.
    pub fn close(&mut self) -> io::Result<()> {
        let Self { checkpointer, segments, .. } = self;
        let mut setback = Setback::default();
        if setback.absorb(segments.finish_expiry(checkpointer, &mut drop))?.is_some()
            && setback.absorb(checkpointer.checkpoint_with_all_in_files())?.is_none()
        {
            setback.absorb(checkpointer.checkpoint())?;
        }
        setback.absorb(segments.discard_spare())?;
        if let Some((_, why)) = setback.0 {
            tracing::warn!("{why}; nothing is lost, and the next start does what is left");
        }
        Ok(())
    }
}
