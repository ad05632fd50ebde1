//! Sends frames to the disk, and tracks what is written and what is durable.
//!
//! The writer does no I/O. It is given batches, completions and the time, and answers with
//! [`Effect`]s, so the broker's ring and the simulated disk drive the same code.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};

use super::copier::Copier;
use super::frame::HEADER_BYTES;
use super::framer::{Frame, NextSegment, PADDED_BYTES};
use super::zeroing::Zeroing;
use super::{Bar, Batch, Commit, Effect, Flaw, Framer, Io, IoId, IoKind, Position, Segment};
use super::{Shipment, block_floor};
use crate::message::{LogOffset, Timestamp};
use crate::runtime::buffers::BLOCK;
use crate::store::{Applied, Chore, Config, FlushMode};

const MAX_WRITES_IN_FLIGHT: usize = 4;
/// Under `async`, a sync starts when written data is this old or this large.
const SYNC_AFTER: Duration = Duration::from_millis(200);
const SYNC_AFTER_BYTES: u64 = 32 << 20;
/// Writing pauses while this much is not durable.
const MAX_UNSYNCED_BYTES: u64 = 256 << 20;
/// After this long without a write, an empty frame records that the last records are durable.
const MARK_AFTER: Duration = Duration::from_secs(2);
/// Durable records go to the upkeep in lots, so that it is not woken for each frame.
const HAND_OVER_AFTER: Duration = Duration::from_millis(100);
const HAND_OVER_BYTES: usize = 1 << 20;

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
    /// The base of a segment to leave before it is full, so that it can expire.
    ending: Option<LogOffset>,

    /// The end of the chain of submitted frames.
    submitted: Position,
    /// The last block of the last write, which the next write repeats if it starts inside it.
    tail_block: Bytes,
    last_write: Option<(Arc<Segment>, Range<LogOffset>)>,
    flights: VecDeque<Flight>,
    /// Under `sync`, what is written is durable too.
    written: LogOffset,
    /// With no slave to wait for it is `None`, and what is written is committed.
    committed: Option<LogOffset>,
    unsynced: VecDeque<Unsynced>,
    syncing: bool,
    /// A master waits to hear that this slave's writes are durable.
    pub syncs_at_once: bool,
    durable: LogOffset,

    records_end: LogOffset,
    /// The end of the last records that no later header calls durable, and when they were sent.
    unmarked: Option<(LogOffset, Instant)>,
    for_upkeep: Vec<Arc<Applied>>,
    for_upkeep_bytes: usize,
    hand_over_at: Option<Instant>,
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
            last_write: None,
            flights: VecDeque::new(),
            written: end.offset,
            committed: None,
            unsynced: VecDeque::new(),
            syncing: false,
            syncs_at_once: false,
            records_end: end.offset,
            durable: end.offset,
            unmarked: None,
            for_upkeep: Vec::new(),
            for_upkeep_bytes: 0,
            hand_over_at: None,
            closing: false,
        }
    }

    /// Takes a batch. `origin` comes back with its [`Effect::Answer`].
    pub fn append(&mut self, origin: usize, batch: Batch, now: Timestamp) {
        self.unplaced.push_back((origin, batch));
        self.place(now);
    }

    /// Takes the upkeep's answer to [`Chore::Prepare`]. After an error it tries again by itself.
    pub fn next_segment(&mut self, segment: Result<Arc<Segment>, Arc<str>>, now: Timestamp) {
        self.framer.next_segment = segment.map_or_else(NextSegment::Failed, NextSegment::Ready);
        self.place(now);
    }

    /// Takes the upkeep's word on whether messages may be stored.
    pub fn admit(&mut self, admission: Result<(), Arc<str>>, now: Timestamp) {
        self.framer.admission = admission;
        self.place(now);
    }

    /// Goes on in the next segment as soon as there is one, if it is still in the one at `base`.
    pub fn end_segment(&mut self, base: LogOffset) {
        self.ending = Some(base);
    }

    pub fn bar(&mut self, bar: Option<Bar>, now: Timestamp) {
        self.framer.bar = bar;
        self.place(now);
    }

    /// Makes this log that of a node that has been promoted.
    pub fn begin_term(&mut self, term: u32) {
        self.submitted.term = term;
        self.framer.place_mark();
    }

    /// From the first call on, headers call committed only what these calls do.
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

    /// Drops the shipments that have not been placed. The next starts where the log settles.
    pub fn stop_copying(&mut self) {
        self.copier.clear();
    }

    pub fn durable(&self) -> LogOffset {
        self.durable
    }

    /// What the disk lacks, so that messages are refused now or at the end of this segment.
    pub fn shortage(&self) -> Option<Arc<str>> {
        match (&self.framer.admission, &self.framer.next_segment) {
            (Err(why), _) | (_, NextSegment::Failed(why)) => Some(why.clone()),
            _ => None,
        }
    }

    /// How long the oldest frame has waited to be written, or to be synced.
    pub fn overdue(&self, now: Instant) -> Duration {
        let unsynced = self.unsynced.front().map(|it| it.written_at);
        let oldest = self.flights.front().map(|it| it.since).into_iter().chain(unsynced).min();
        oldest.map_or(Duration::ZERO, |since| now - since)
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

    /// Takes the result of an [`Io`]. An error is final: after a failed write or sync nobody
    /// knows what the disk holds, so the process must stop and recover.
    pub fn complete(
        &mut self,
        id: IoId,
        result: io::Result<usize>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> io::Result<()> {
        let failed = |error: io::Error| {
            let message = format!("the log failed after offset {}: {error}", self.durable);
            io::Error::new(error.kind(), message)
        };
        let length = result.map_err(failed)?;
        match id {
            IoId::Zeros => self.zeroing.finish(now),
            IoId::Sync(offset) => {
                self.syncing = false;
                self.advance_durable(offset, now);
            }
            IoId::Frame(_) if length == 0 => return Err(failed(io::ErrorKind::WriteZero.into())),
            IoId::Frame(offset) => {
                let flight = self.flights.iter_mut().find(|flight| flight.frame_offset == offset);
                let flight = flight.expect("only a submitted frame completes");
                flight.unwritten.advance(length - length % BLOCK);
                if !flight.unwritten.is_empty() {
                    effects.push(flight.write(self.flush));
                }
                self.commit_written(now, effects);
            }
        }
        Ok(())
    }

    /// Writes finish in any order, and only the gapless prefix counts.
    fn commit_written(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.unwritten.is_empty()) {
            let contents = flight.commit.contents.clone();
            self.written = contents.end.offset;
            self.unsynced.push_back(Unsynced {
                segment: flight.segment,
                contents,
                written_at: now,
            });
            effects.push(Effect::Commit(flight.commit));
        }
        if self.flush == FlushMode::Sync {
            self.advance_durable(self.written, now);
        }
    }

    fn advance_durable(&mut self, offset: LogOffset, now: Instant) {
        self.durable = offset;
        while let Some(frame) =
            self.unsynced.pop_front_if(|frame| frame.contents.end.offset <= offset)
        {
            self.for_upkeep_bytes += frame.contents.weight();
            self.for_upkeep.push(frame.contents);
            self.hand_over_at.get_or_insert(now + HAND_OVER_AFTER);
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
        while let Some((_, origin, mut batch)) =
            self.unanswered.pop_front_if(|(end, ..)| *end <= self.written)
        {
            batch.timeline.committed = Some(now);
            effects.push(Effect::Answer(origin, batch));
        }
        self.sync(now, effects);
        self.zero_ahead(now, effects);
        self.call_upkeep(now, effects);
    }

    /// An idle disk gets the open frame at once. A busy one lets it grow: there is no timer.
    fn next_frame(&mut self) -> Option<Frame> {
        if self.flights.len() >= MAX_WRITES_IN_FLIGHT
            || self.submitted.offset - self.durable > MAX_UNSYNCED_BYTES
        {
            return None;
        }
        // Two writes to one block could land in either order.
        let shares_block = block_floor(self.submitted.offset) != self.submitted.offset;
        if shares_block && self.flights.back().is_some_and(|last| !last.unwritten.is_empty()) {
            return None;
        }
        if self.framer.sealed.is_empty() {
            let open = self.framer.open_frame()?;
            if self.flights.is_empty() || open.blocks.len() - open.lead() >= PADDED_BYTES {
                self.framer.seal();
            }
        }
        // A segment's last frame waits for all its zeros, since the file may be recycled after it.
        let reach = |frame: &Frame| frame.end().max(frame.header.next());
        self.framer.sealed.pop_front_if(|frame| !self.zeroing.blocks(reach(frame)))
    }

    /// Completes the header of a frame of this log's own, and returns the chain's new end.
    fn stamp(&mut self, frame: &mut Frame, now: Instant) -> Position {
        let (lead, header) = (frame.lead(), &mut frame.header);
        header.previous = self.submitted.previous.unwrap_or(0);
        (header.term, header.run_id) = (self.submitted.term, self.run_id);
        (header.durable, header.committed) = (self.durable, self.committed.unwrap_or(self.written));
        if header.payload_bytes > 0 {
            (self.records_end, self.unmarked) = (header.next(), Some((header.next(), now)));
        }
        let checksum = header.write(&mut frame.blocks[lead..], frame.segment.header.log.salt);
        header.extend(checksum)
    }

    fn submit(&mut self, mut frame: Frame, now: Instant, effects: &mut Vec<Effect>) {
        let (lead, offset) = (frame.lead(), block_floor(frame.header.offset));
        assert_eq!(frame.header.offset, self.submitted.offset, "frames are submitted in order");
        frame.blocks[..lead].copy_from_slice(&self.tail_block[..lead]);
        self.submitted =
            if frame.is_copy { frame.contents.end } else { self.stamp(&mut frame, now) };
        let header = &frame.header;
        let within = lead..lead + HEADER_BYTES + header.payload_bytes as usize;
        let waiting = self.unanswered.partition_point(|(end, ..)| *end <= header.offset);
        let sent =
            self.unanswered.range_mut(waiting..).take_while(|(end, ..)| *end <= header.next());
        sent.for_each(|(.., batch)| batch.timeline.submitted = Some(now));

        let blocks = frame.blocks.freeze();
        self.tail_block = blocks.slice(blocks.len() - BLOCK..);
        // Holding on to a finished segment would keep it locked, and so from being recycled.
        self.last_write = (self.submitted.offset < frame.segment.header.end())
            .then(|| (frame.segment.clone(), offset..offset + blocks.len() as u64));
        let contents = Arc::new(Applied { end: self.submitted, ..frame.contents });
        let flight = Flight {
            segment: frame.segment,
            frame_offset: frame.header.offset,
            unwritten: blocks.clone(),
            since: now,
            commit: Commit { offset, blocks, frame: within, contents },
        };
        effects.push(flight.write(self.flush));
        self.flights.push_back(flight);
    }

    /// A sync covers only writes that have completed, and only one segment.
    fn sync(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let urgent =
            self.closing || self.syncs_at_once || self.written - self.durable >= SYNC_AFTER_BYTES;
        if !self.sync_at().is_some_and(|at| urgent || at <= now) {
            return;
        }
        let segment = self.unsynced[0].segment.clone();
        let count = self.unsynced.partition_point(|frame| Arc::ptr_eq(&frame.segment, &segment));
        let id = IoId::Sync(self.unsynced[count - 1].contents.end.offset);
        self.syncing = true;
        effects.push(Effect::Io(Io { id, segment, kind: IoKind::Sync }));
    }

    fn zero_ahead(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let Some((segment, blocks)) = &self.last_write else { return };
        if !self.closing
            && let Some((offset, data)) = self.zeroing.start(segment, blocks, now)
        {
            let kind = IoKind::Write {
                position: offset - segment.header.base,
                data,
                durable: self.flush == FlushMode::Sync,
            };
            effects.push(Effect::Io(Io { id: IoId::Zeros, segment: segment.clone(), kind }));
        }
    }

    fn call_upkeep(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let urgent = self.closing || self.for_upkeep_bytes >= HAND_OVER_BYTES;
        if self.hand_over_at.is_some_and(|at| urgent || at <= now) {
            (self.hand_over_at, self.for_upkeep_bytes) = (None, 0);
            effects.push(Effect::Chore(Chore::Apply(std::mem::take(&mut self.for_upkeep))));
        }
        // The next segment is asked for early, but not by a log that has hardly been used.
        let current = &self.framer.segment.header;
        let is_awaited = !self.unplaced.is_empty() || !self.copier.is_empty() || self.is_ending();
        let in_use = is_awaited || self.framer.end() - current.base > current.size / 16;
        let masters_size = self.copier.next_segment_bytes;
        if in_use && self.requested < current.end() && (masters_size.is_some() || !self.is_mute()) {
            self.requested = current.end();
            effects.extend(masters_size.map(|bytes| Effect::Chore(Chore::SegmentBytes(bytes))));
            effects.push(Effect::Chore(Chore::Prepare(current.end())));
        }
    }

    fn sync_at(&self) -> Option<Instant> {
        self.unsynced.front().filter(|_| !self.syncing).map(|frame| frame.written_at + SYNC_AFTER)
    }

    fn mark_at(&self) -> Option<Instant> {
        let (end, sent_at) = self.unmarked?;
        (end <= self.durable).then_some(sent_at + MARK_AFTER)
    }

    /// When [`poll`](Self::poll) next has something to do by itself.
    pub fn deadline(&self) -> Option<Instant> {
        [self.sync_at(), self.mark_at(), self.hand_over_at].into_iter().flatten().min()
    }

    /// From now on nothing is put off, so that the writer soon [`is_closed`](Self::is_closed).
    pub fn close(&mut self) {
        self.closing = true;
        self.copier.clear();
    }

    /// Whether all that it has been given is durable, and marked so.
    pub fn is_settled(&self) -> bool {
        self.durable == self.framer.end()
            && self.unplaced.is_empty()
            && self.copier.is_empty()
            && self.unmarked.is_none()
    }

    /// Whether all that was appended is durable, marked so, answered and with the upkeep.
    pub fn is_closed(&self) -> bool {
        self.closing
            && self.is_settled()
            && self.unanswered.is_empty()
            && self.zeroing.is_idle()
            && self.deadline().is_none()
    }
}

impl Flight {
    fn write(&self, flush: FlushMode) -> Effect {
        let done = self.commit.blocks.len() - self.unwritten.len();
        let position = self.commit.offset + done as u64 - self.segment.header.base;
        let durable = flush == FlushMode::Sync;
        let kind = IoKind::Write { position, data: self.unwritten.clone(), durable };
        Effect::Io(Io { id: IoId::Frame(self.frame_offset), segment: self.segment.clone(), kind })
    }
}
