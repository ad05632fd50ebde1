//! The log's state machine: takes batches, and says when each is written and when durable.
//!
//! The writer does no I/O. It is given batches, completions and the time, and answers with
//! [`Effect`]s, so the broker's ring and the simulated disk drive the same code.

mod disk_io;
mod handover;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use self::handover::Handover;
use super::batch::Batch;
use super::copier::{Copier, Flaw, Shipment};
use super::effect::{Commit, Effect, SegmentRequest};
use super::framer::{Bar, Framer, NextSegment};
use super::segment::Segment;
use super::zeroing::Zeroing;
use crate::message::{LogOffset, Timestamp};
use crate::store::applied::{Applied, Unindexed};
use crate::store::config::{Config, FlushMode};
use crate::store::format::Position;

/// After this long without a write, an empty frame records that the last records are durable.
const MARK_AFTER: Duration = Duration::from_secs(2);

/// A submitted frame that is not yet written.
struct Flight {
    segment: Arc<Segment>,
    frame_offset: LogOffset,
    commit: Commit,
    unwritten: Bytes,
    since: Instant,
}

/// A written frame that is not yet durable.
struct Unsynced {
    segment: Arc<Segment>,
    contents: Arc<Applied>,
    written_at: Instant,
}

/// What this writer has done to the format version in a segment's header.
#[derive(PartialEq, Eq)]
enum Version {
    Untouched,
    Raising,
    Raised,
}

pub struct Writer {
    flush: FlushMode,
    run_id: u64,
    framer: Framer,
    copier: Copier,
    zeroing: Zeroing,
    /// Batches that wait for the next segment, with their origins.
    unplaced: VecDeque<(usize, Batch)>,
    /// Batches that wait for the log to be written up to an offset.
    unanswered: VecDeque<(LogOffset, usize, Batch)>,
    /// The base of the last segment that was asked for.
    requested: LogOffset,
    /// The size of that segment, if a master has named it.
    requested_bytes: Option<u64>,
    /// The base of a segment to leave before it is full, so that it can expire.
    ending: Option<LogOffset>,

    /// The end of the chain of submitted frames.
    submitted: Position,
    /// The last block of the last write, which the next write repeats if it starts inside it.
    tail_block: Bytes,
    flights: VecDeque<Flight>,
    /// Under `sync`, what is written is durable too.
    written: LogOffset,
    /// `None` with no slave to wait for, when all that is written is committed.
    committed: Option<LogOffset>,
    unsynced: VecDeque<Unsynced>,
    syncing: bool,
    /// When the kernel first turned a write or a sync back, if none has succeeded since.
    turned_back_since: Option<Instant>,
    /// A master waits to hear that this slave's writes are durable.
    pub syncs_at_once: bool,
    durable: LogOffset,

    records_end: LogOffset,
    /// The end of the last records that no later header calls durable, and when they were sent.
    unmarked: Option<(LogOffset, Instant)>,
    handover: Handover,
    version: Version,
    closing: bool,
}

impl Writer {
    /// Continues a durable log at `end`, which lies in `tail_block`.
    pub(in crate::store) fn new(
        config: &Config,
        run_id: u64,
        framer: Framer,
        end: Position,
        tail_block: Bytes,
    ) -> Self {
        Self {
            flush: config.flush,
            run_id,
            zeroing: Zeroing::new(config.segment_bytes),
            framer,
            copier: Copier::new(end),
            unplaced: VecDeque::new(),
            unanswered: VecDeque::new(),
            requested: LogOffset(0),
            ending: None,
            submitted: end,
            tail_block,
            flights: VecDeque::new(),
            written: end.offset,
            committed: None,
            unsynced: VecDeque::new(),
            syncing: false,
            turned_back_since: None,
            syncs_at_once: false,
            records_end: end.offset,
            durable: end.offset,
            unmarked: None,
            handover: Handover::new(end.offset),
            version: Version::Untouched,
            closing: false,
            requested_bytes: None,
        }
    }

    /// Takes a batch. `origin` comes back with its [`Effect::Answer`].
    pub fn append(&mut self, origin: usize, batch: Batch, now: Timestamp) {
        self.unplaced.push_back((origin, batch));
        self.place(now);
    }

    /// Takes the answer to [`Effect::Prepare`]. After an error, maintenance tries again by itself.
    pub fn next_segment(&mut self, segment: Result<Arc<Segment>, Arc<str>>, now: Timestamp) {
        self.framer.next_segment = segment.map_or_else(NextSegment::Failed, NextSegment::Ready);
        self.place(now);
    }

    /// Takes maintenance's word on whether messages may be stored.
    pub fn admit(&mut self, admission: Result<(), Arc<str>>, now: Timestamp) {
        self.framer.admission = admission;
        self.place(now);
    }

    /// Goes on in the next segment as soon as there is one, unless the log has already left `base`.
    pub fn end_segment(&mut self, base: LogOffset) {
        self.ending = Some(base);
    }

    pub fn bar(&mut self, bar: Option<Bar>, now: Timestamp) {
        self.framer.bar = bar;
        self.place(now);
    }

    /// Readies a settled log to go on in another way: with a master's frames, or with its own under
    /// a new `run_id`.
    pub fn begin_run(&mut self, run_id: u64) {
        assert!(self.is_settled(), "a log changes hands only when it has settled");
        (self.run_id, self.copier) = (run_id, Copier::new(self.submitted));
        (self.records_end, self.syncs_at_once) = (self.submitted.offset, false);
        self.committed = None;
    }

    /// Starts writing frames in the term of this node's promotion.
    pub fn begin_term(&mut self, term: u32) {
        self.submitted.term = term;
        self.framer.place_mark();
    }

    /// Sees to it that one more frame is written, unless the log is mute. Returns the log's end.
    pub fn mark(&mut self) -> LogOffset {
        if !self.is_mute() {
            self.framer.place_mark();
        }
        self.framer.end()
    }

    /// Sets the committed offset for frames' headers. Until the first call they use the written one.
    pub fn commit(&mut self, offset: LogOffset, now: Instant) {
        self.committed = Some(offset);
        // A restart hides the records that no header calls committed, until a slave is back.
        let is_news = self.submitted.committed < self.records_end && self.records_end <= offset;
        if is_news && !self.is_mute() {
            self.unmarked.get_or_insert((self.records_end, now));
        }
    }

    /// Takes frames of the master's log, which go on where the last ones ended.
    pub fn copy(&mut self, shipment: Shipment) {
        if !self.closing {
            self.copier.push(shipment);
        }
    }

    pub fn flaw(&self) -> Option<&Flaw> {
        self.copier.flaw.as_ref()
    }

    /// Drops the shipments that have not been placed. Copying goes on where the log settles.
    pub fn stop_copying(&mut self) {
        self.copier.clear();
    }

    /// Whether a frame is on its way to the disk.
    pub fn is_writing(&self) -> bool {
        !self.flights.is_empty()
    }

    pub fn durable(&self) -> LogOffset {
        self.durable
    }

    pub fn unindexed(&self) -> Unindexed {
        self.handover.unindexed(self.unsynced.iter().map(|frame| frame.contents.clone()))
    }

    /// What the disk lacks, so that messages are refused now or at the end of this segment.
    pub fn shortage(&self) -> Option<Arc<str>> {
        match (&self.framer.admission, &self.framer.next_segment) {
            (Err(why), _) | (_, NextSegment::Failed(why)) => Some(why.clone()),
            _ => None,
        }
    }

    fn is_mute(&self) -> bool {
        matches!(self.framer.bar, Some(Bar::Everything(_)))
    }

    fn is_ending(&self) -> bool {
        !self.closing && !self.is_mute() && self.ending == Some(self.framer.segment.header.base)
    }

    /// The batches that are not answered yet, oldest first, with the outcomes that they have.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        let placed = self.unanswered.iter().map(|(.., batch)| batch);
        placed.chain(self.unplaced.iter().map(|(_, batch)| batch))
    }

    fn place(&mut self, now: Timestamp) {
        while let Some((origin, batch)) =
            self.unplaced.pop_front_if(|(_, batch)| self.framer.place(batch, now))
        {
            self.unanswered.push_back((self.framer.end(), origin, batch));
        }
    }

    /// Starts whatever can start. Call it after any input, and at the [`deadline`](Self::deadline).
    pub fn poll(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if self.mark_at().is_some_and(|at| self.closing || self.is_mute() || at <= now) {
            self.unmarked = None;
            self.framer.place_mark();
        }
        self.copier.place(&mut self.framer);
        if self.is_ending() {
            self.framer.roll_early();
        }
        while let Some(frame) = self.next_frame() {
            self.submit(frame, now, effects);
        }
        self.raise_version(effects);
        self.answer(now, effects);
        self.sync(now, effects);
        if let Some(frames) = self.handover.take_due(now, self.closing) {
            effects.push(Effect::Index(frames));
        }
        self.ask_for_segment(effects);
    }

    /// The part of [`poll`](Self::poll) that returns the batches that have been written. Zeros
    /// start here too, since the disk has least to do just after a write.
    pub fn answer(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        while let Some((_, origin, mut batch)) =
            self.unanswered.pop_front_if(|(end, ..)| *end <= self.written)
        {
            batch.timeline.written = Some(now);
            effects.push(Effect::Answer(origin, batch));
        }
        self.zero_ahead(effects);
    }

    /// The next segment is asked for early, but not by a log that has hardly been used.
    fn ask_for_segment(&mut self, effects: &mut Vec<Effect>) {
        let current = &self.framer.segment.header;
        let is_awaited = !self.unplaced.is_empty() || !self.copier.is_empty() || self.is_ending();
        let in_use = is_awaited || self.framer.end() - current.base > current.size / 16;
        let masters_size = self.copier.next_segment_bytes;
        if in_use && self.requested < current.end() && (masters_size.is_some() || !self.is_mute()) {
            (self.requested, self.requested_bytes) = (current.end(), masters_size);
            effects
                .push(Effect::Prepare(SegmentRequest { base: current.end(), bytes: masters_size }));
        }
    }

    /// The base and the size of the newest segment asked for, if its size is that of a master's.
    pub fn copied_segment(&self) -> Option<(LogOffset, u64)> {
        Some((self.requested, self.requested_bytes?))
    }

    /// Whether half of the segment is used, and the next has not come yet.
    pub fn needs_segment_soon(&self) -> bool {
        let current = &self.framer.segment.header;
        matches!(self.framer.next_segment, NextSegment::Awaited)
            && self.framer.end() - current.base > current.size / 2
    }

    fn mark_at(&self) -> Option<Instant> {
        let (end, sent_at) = self.unmarked?;
        (end <= self.durable).then_some(sent_at + MARK_AFTER)
    }

    /// When [`poll`](Self::poll) next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        [self.sync_at(), self.mark_at(), self.handover.due_at].into_iter().flatten().min()
    }

    /// From now on nothing is put off, so that the writer soon [`is_closed`](Self::is_closed).
    pub fn close(&mut self) {
        self.closing = true;
        self.copier.clear();
    }

    /// Frees a closed writer's locks and disk space, for the log to be opened again or replaced.
    pub fn release_files(&mut self) {
        assert!(self.is_closed(), "the lock on a segment outlasts all writes to it");
        self.framer.next_segment = NextSegment::Awaited;
        self.framer.segment = self.framer.segment.without_file();
    }

    /// Whether all that the writer has been given is durable, and marked so.
    pub fn is_settled(&self) -> bool {
        self.durable == self.framer.end()
            && self.unplaced.is_empty()
            && self.copier.is_empty()
            && self.unmarked.is_none()
    }

    /// Whether all that was appended is durable, marked so, answered and with the indexer.
    pub fn is_closed(&self) -> bool {
        self.closing
            && self.is_settled()
            && self.unanswered.is_empty()
            && self.zeroing.is_idle()
            && self.deadline().is_none()
    }
}
