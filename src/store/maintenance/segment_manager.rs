//! The life of segment files: makes the next one, takes old ones out of the log, and gives their
//! space back. A segment leaves the log only once both checkpoints have passed it.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkpointer::Checkpointer;
use super::expiry::{Dropped, Expiry, warn_of_unread};
use super::retention;
use super::spares::Spares;
use super::topic_retention::TopicRetention;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::commit_log::{Segment, SegmentRequest, segment};
use crate::store::config::Config;
use crate::store::state::Shared;

/// The pause after a whole piece of a file has gone back to the file system.
const RELEASE_PAUSE: Duration = Duration::from_millis(25);

/// What maintenance tells the log and the shards.
pub enum Report {
    /// The next segment, or why there is none for now.
    Segment(Result<Arc<Segment>, Arc<str>>),
    /// Whether the log may take messages from now on, or why not.
    Admission(Result<(), Arc<str>>),
    /// The segment at this base is in use, and has only messages that are due to expire.
    EndSegment(LogOffset),
    /// The new minimum offsets of queues. One falls if its topic's retention has been raised.
    Minimums(Vec<(QueueKey, QueueOffset)>),
}

pub struct SegmentManager {
    store: Arc<Shared>,
    /// On a slave, its size of segments is the master's.
    config: Config,
    /// The base of a segment that the writer is waiting for.
    requested: Option<LogOffset>,
    /// The requested segment, while its name is not durable.
    built: Option<Arc<Segment>>,
    expiry: Option<Expiry>,
    /// The end of the last segment that the writer was told to leave.
    ended: LogOffset,
    spares: Spares,
    release_at: Option<Instant>,
    dropped_unread: u64,
    /// `config` has the size of the next segment, which on a slave is its master's.
    own_segment_bytes: u64,
    /// The requested segment is a slave's, for its master's frames.
    is_copying: bool,
    topics: TopicRetention,
    /// Why a segment that is due cannot expire.
    pub held_for: Option<Arc<str>>,
}

impl SegmentManager {
    pub fn new(store: Arc<Shared>, expired: impl Iterator<Item = Range<LogOffset>>) -> Self {
        let (config, mut spares) = (store.config, Spares::default());
        spares.extend(expired);
        let (requested, built, expiry, ended, release_at, dropped_unread) = Default::default();
        Self {
            own_segment_bytes: config.segment_bytes,
            is_copying: false,
            topics: TopicRetention::new(store.clone()),
            held_for: None,
            store,
            config,
            requested,
            built,
            expiry,
            ended,
            spares,
            release_at,
            dropped_unread,
        }
    }

    pub fn request(&mut self, SegmentRequest { base, bytes }: SegmentRequest) {
        assert_eq!(base, self.store.segments.span().end, "segments are requested one at a time");
        (self.requested, self.is_copying) = (Some(base), bytes.is_some());
        self.config.segment_bytes = bytes.unwrap_or(self.own_segment_bytes);
    }

    pub fn is_awaited(&self) -> bool {
        self.requested.is_some()
    }

    pub fn is_expiring(&self) -> bool {
        self.expiry.is_some()
    }

    /// Whether the log has its size limit, and cannot go on until the archive has caught up.
    pub fn is_full_for_archive(&self) -> bool {
        self.is_awaited()
            && self.held_for.is_some()
            && self.start_by_size() > self.store.segments.span().start
    }

    pub fn prepare(
        &mut self,
        checkpointer: &mut Checkpointer,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<()> {
        let Some(base) = self.requested else { return Ok(()) };
        let header = segment::Header { log: self.store.log, base, size: self.config.segment_bytes };
        if self.built.is_none() {
            // Recycling takes no more of the disk, so it need not wait for a backlog to clear.
            let log_start = self.store.segments.span().start;
            if !self.spares.has_backlog() && self.start_by_size() > log_start {
                self.expire(checkpointer, report)?;
                // A slave exceeds its limit, since only later frames can say that the copy is done.
                let may_exceed = self.is_copying && self.held_for.is_some();
                if !self.spares.has_backlog() && !may_exceed {
                    // The records that would expire are not all indexed or archived yet.
                    return Ok(());
                }
            }
            checkpointer.fill_reserve()?;
            self.built = Some(self.spares.recycle(&*self.store.disk, header)?);
        }
        self.store.disk.sync_dir(segment::DIRECTORY)?;
        self.store.segments.extents.write().insert(base, header.end());
        self.requested = None;
        report(Report::Segment(Ok(self.built.take().expect("it has just been built"))));
        Ok(())
    }

    /// Expires some of what is due. A backlog goes in rounds, each after the files of the last.
    pub fn expire(
        &mut self,
        checkpointer: &mut Checkpointer,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<()> {
        let wanted = self.next_round();
        // After that, so that the catalog is at least as new as the messages that are to go.
        self.follow_topics(report);
        if self.expiry.is_none()
            && !self.spares.has_backlog()
            && let Some((log_start, flag)) = self.unless_held(wanted)
        {
            // Either checkpoint may be the one that a restart replays from.
            if self.store.state.lock().checkpointed < log_start {
                checkpointer.checkpoint()?;
            }
            self.expiry = Some(Expiry::begin(&self.store, log_start, flag));
        }
        self.finish_expiry(checkpointer, report)?;

        // An idle log would never fill the segment that has its last messages.
        let (in_use, too_old) = self.in_use_and_too_old();
        if too_old >= in_use.end && self.ended < in_use.end {
            self.ended = in_use.end;
            report(Report::EndSegment(in_use.start));
        }
        Ok(())
    }

    /// Tells the shards where the queues of topics with a retention of their own now start.
    pub fn follow_topics(&mut self, report: &mut dyn FnMut(Report)) {
        let (is_first, moved) = (!self.topics.has_begun(), self.topics.refresh());
        if !moved.is_empty() {
            report(Report::Minimums(moved.iter().map(|(key, it)| (*key, it.end)).collect()));
            let dropped =
                Dropped::from_iter(moved.into_iter().filter(|it| !is_first && !it.1.is_empty()));
            warn_of_unread(&self.store, "a topic's retention", &dropped, &mut self.dropped_unread);
        }
    }

    /// As much of a `round` as the archive allows.
    fn unless_held(
        &mut self,
        round: Option<(LogOffset, &'static str)>,
    ) -> Option<(LogOffset, &'static str)> {
        let hold = round.and_then(|(log_start, _)| self.topics.hold(log_start));
        let log_start = self.store.segments.span().start;
        let kept = hold.as_ref().map(|hold| {
            segment::containing(&self.store.segments.extents.read(), hold.at)
                .map_or(log_start, |it| it.start)
        });
        self.held_for = hold.filter(|_| kept == Some(log_start)).map(|it| it.why);
        round.map(|(wanted, flag)| (kept.unwrap_or(wanted), flag)).filter(|it| it.0 > log_start)
    }

    /// Where the log should start next, and the flag that asks for it.
    fn next_round(&self) -> Option<(LogOffset, &'static str)> {
        let ((in_use, by_age), by_size) = (self.in_use_and_too_old(), self.start_by_size());
        let extents = self.store.segments.extents.read();
        let (&start, &second) = extents.first_key_value()?;
        let reach = segment::containing(&extents, start + self.config.expiry_bytes);
        let most = reach.map_or(in_use.start, |reach| reach.start.max(second).min(in_use.start));
        let rounds = [(by_age.min(most), "--retention"), (by_size.min(most), "--retention-size")];
        rounds.into_iter().find(|&(log_start, _)| log_start > start)
    }

    fn start_by_size(&self) -> LogOffset {
        let incoming_bytes = if self.is_awaited() { self.config.segment_bytes } else { 0 };
        retention::start_by_size(&self.store.segments.extents.read(), &self.config, incoming_bytes)
    }

    /// The segment in which the indexed log ends, and the end of the segments that are too old.
    fn in_use_and_too_old(&self) -> (Range<LogOffset>, LogOffset) {
        let state = self.store.state.lock();
        let in_use =
            segment::containing(&self.store.segments.extents.read(), state.position.offset);
        let too_old = state.ages.too_old(self.config.retention, state.ages.now());
        (in_use.expect("the log never ends outside a segment"), too_old)
    }

    pub fn finish_expiry(
        &mut self,
        checkpointer: &mut Checkpointer,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<()> {
        let (store, Some(expiry)) = (&*self.store, &self.expiry) else { return Ok(()) };
        let dropped = expiry.move_minimums(store)?;
        let shown = |(key, it): &(_, Range<_>)| {
            (*key, self.topics.first_offset(*key, it.start)..self.topics.first_offset(*key, it.end))
        };
        let mut gone = Dropped::from_iter(dropped.iter().map(shown));
        report(Report::Minimums(gone.iter().map(|(key, gone)| (*key, gone.end)).collect()));
        gone.retain(|(_, it)| !it.is_empty());

        if store.segments.span().start < expiry.log_start {
            store.state.lock().ages.forget_before(expiry.log_start);
            checkpointer.checkpoint_from(expiry.log_start)?;
            // The lock waits for the reads in progress, and later reads find the segments gone.
            let mut extents = store.segments.extents.write();
            let expired = extents.extract_if(..expiry.log_start, |_, _| true);
            self.spares.extend(expired.map(|(base, end)| base..end));
            drop(extents);
            warn_of_unread(store, expiry.flag, &gone, &mut self.dropped_unread);
        }
        store.indexes.queues.remove_expired_files(&dropped)?;
        self.expiry = None;
        Ok(())
    }

    /// Gives a piece of the expired files back, and says when to come again, if soon.
    /// The last file is kept to be recycled, if there is room for it.
    pub fn release(&mut self, now: Instant, hurry: bool) -> io::Result<Option<Instant>> {
        let (disk, log) = (&*self.store.disk, self.store.segments.span());
        let (spare_bytes, budget) = (self.spares.bytes(), retention::budget_bytes(&self.config));
        let has_room = !hurry && log.end - log.start + spare_bytes <= budget;
        if spare_bytes == 0 || (spare_bytes == self.config.segment_bytes && has_room) {
            let had_backlog = self.spares.has_backlog();
            self.spares.fetch(disk)?;
            if !had_backlog {
                return Ok(None);
            }
            // Two small segments can add up to the size of a new one.
            if !self.spares.has_backlog() {
                return Ok(Some(now));
            }
        }
        if let Some(at) = self.release_at.filter(|&at| now < at && !hurry) {
            return Ok(Some(at));
        }
        let most = self.config.release_bytes;
        let share = self.spares.shrink(disk, most)? as f64 / most as f64;
        self.release_at = Some(if hurry { now } else { now + RELEASE_PAUSE.mul_f64(share) });
        Ok(self.release_at)
    }

    pub fn discard_spare(&mut self) -> io::Result<()> {
        self.spares.discard(&*self.store.disk)
    }
}
