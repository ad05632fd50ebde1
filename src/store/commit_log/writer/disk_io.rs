//! The writer's dealings with the disk: when a write or a sync starts, and what its end means.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Buf;

use super::{Flight, Unsynced, Version, Writer};
use crate::message::LogOffset;
use crate::runtime::buffers::BLOCK;
use crate::store::applied::Applied;
use crate::store::commit_log::effect::{Commit, Effect, Io, IoId, IoKind};
use crate::store::commit_log::frame::HEADER_BYTES;
use crate::store::commit_log::framer::{Frame, PADDED_BYTES};
use crate::store::commit_log::segment::{block_ceiling, block_floor};
use crate::store::config::FlushMode;
use crate::store::format::Position;

const MAX_WRITES_IN_FLIGHT: usize = 4;
/// Two writes keep the disk busy. A third that is not full would only wait, and cost a flush.
const MAX_WRITES_BEFORE_FULL: usize = 2;
/// Under `async`, a sync starts when written data is this old or this large. Writes queue behind
/// a sync, so a sync with much to flush would set the p99.
const SYNC_AFTER: Duration = Duration::from_millis(200);
const SYNC_AFTER_BYTES: u64 = 1 << 20;
/// Writing pauses while this much is not durable.
const MAX_UNSYNCED_BYTES: u64 = 256 << 20;
/// An operation that the kernel turns back is submitted again, until no write or sync has
/// succeeded for this long.
const RESUBMIT_FOR: Duration = Duration::from_secs(30);

impl Writer {
    /// An idle disk gets the open frame at once. A busy one lets it grow: there is no timer.
    pub(super) fn next_frame(&mut self) -> Option<Frame> {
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
            let is_padded = open.blocks.len() - open.lead() >= PADDED_BYTES;
            if self.flights.len() < if is_padded { MAX_WRITES_BEFORE_FULL } else { 1 } {
                self.framer.seal();
            }
        }
        // A segment's last frame waits for all its zeros, since the file may be recycled after it.
        let reach = |frame: &Frame| frame.end().max(frame.header.next());
        self.framer.sealed.pop_front_if(|frame| {
            !self.zeroing.blocks(reach(frame))
                && (self.version == Version::Raised || !frame.contents.needs_format_2())
        })
    }

    /// A build that reads only format 1 must refuse the directory before it meets a record of
    /// format 2. So the frame of the first such record waits until its segment's header says 2.
    pub(super) fn raise_version(&mut self, effects: &mut Vec<Effect>) {
        if let Some(Frame { segment, contents, .. }) = self.framer.sealed.front()
            && self.version == Version::Untouched
            && contents.needs_format_2()
        {
            self.version = Version::Raising;
            let data = segment.header.block(2).freeze();
            let kind = IoKind::Write { position: 0, data, durable: true };
            effects.push(Effect::Io(Io { id: IoId::Header, segment: segment.clone(), kind }));
        }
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

    pub(super) fn submit(&mut self, mut frame: Frame, now: Instant, effects: &mut Vec<Effect>) {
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
        let segment_end = frame.segment.header.end();
        let contents = Arc::new(Applied { end: self.submitted, segment_end, ..frame.contents });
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
    pub(super) fn sync(&mut self, now: Instant, effects: &mut Vec<Effect>) {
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

    pub(super) fn zero_ahead(&mut self, effects: &mut Vec<Effect>) {
        if !self.closing {
            let submitted = block_ceiling(self.submitted.offset);
            effects.extend(self.zeroing.next(submitted, self.framer.segments()).map(Effect::Io));
        }
    }

    /// Takes the result of an [`Io`]. An error is final: after a failed write or sync nobody
    /// knows what the disk holds, so the process must stop and recover. `EAGAIN` and `EINTR` are
    /// no such errors, as they report nothing of the disk.
    pub fn complete(
        &mut self,
        id: IoId,
        result: io::Result<usize>,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> io::Result<()> {
        if let Err(error) = &result
            && matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            && self.turned_back_since.is_none_or(|since| now - since < RESUBMIT_FOR)
        {
            self.resubmit(id, now, effects);
            return Ok(());
        }
        self.turned_back_since = None;
        let failed = |error: io::Error| {
            let message = format!("the log failed after offset {}: {error}", self.durable);
            io::Error::new(error.kind(), message)
        };
        let length = result.map_err(failed)?;
        match id {
            IoId::Zeros(start) => self.zeroing.finish(start),
            IoId::Sync(offset) => {
                self.syncing = false;
                self.advance_durable(offset, now);
            }
            IoId::Frame(_) | IoId::Header if length == 0 => {
                return Err(failed(io::ErrorKind::WriteZero.into()));
            }
            IoId::Header => self.version = Version::Raised,
            IoId::Frame(offset) => {
                let flight = Flight::find(&mut self.flights, offset);
                flight.unwritten.advance(length - length % BLOCK);
                if !flight.unwritten.is_empty() {
                    effects.push(flight.write(self.flush));
                }
                self.commit_written(now, effects);
            }
        }
        Ok(())
    }

    fn resubmit(&mut self, id: IoId, now: Instant, effects: &mut Vec<Effect>) {
        match id {
            // The log is right without these zeros.
            IoId::Zeros(start) => return self.zeroing.finish(start),
            // The next poll finds these two due again.
            IoId::Header => self.version = Version::Untouched,
            IoId::Sync(_) => self.syncing = false,
            IoId::Frame(at) => effects.push(Flight::find(&mut self.flights, at).write(self.flush)),
        }
        self.turned_back_since.get_or_insert(now);
    }

    /// Writes finish in any order, and only the gapless prefix counts.
    fn commit_written(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.unwritten.is_empty()) {
            self.zeroing.written(flight.commit.blocks.len() as u64, now);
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
        assert!((self.durable..=self.written).contains(&offset), "what is written becomes durable");
        self.durable = offset;
        while let Some(frame) =
            self.unsynced.pop_front_if(|frame| frame.contents.end.offset <= offset)
        {
            self.handover.push(frame.contents, now);
        }
    }

    pub(super) fn sync_at(&self) -> Option<Instant> {
        self.unsynced.front().filter(|_| !self.syncing).map(|frame| frame.written_at + SYNC_AFTER)
    }

    /// How long the oldest frame has waited to be written, or to be synced.
    pub fn overdue(&self, now: Instant) -> Duration {
        let unsynced = self.unsynced.front().map(|it| it.written_at);
        let oldest = self.flights.front().map(|it| it.since).into_iter().chain(unsynced).min();
        oldest.map_or(Duration::ZERO, |since| now - since)
    }
}

impl Flight {
    fn find(flights: &mut VecDeque<Self>, offset: LogOffset) -> &mut Self {
        let flight = flights.iter_mut().find(|flight| flight.frame_offset == offset);
        flight.expect("only a submitted frame completes")
    }

    fn write(&self, flush: FlushMode) -> Effect {
        let done = self.commit.blocks.len() - self.unwritten.len();
        let position = self.commit.offset + done as u64 - self.segment.header.base;
        let durable = flush == FlushMode::Sync;
        let kind = IoKind::Write { position, data: self.unwritten.clone(), durable };
        Effect::Io(Io { id: IoId::Frame(self.frame_offset), segment: self.segment.clone(), kind })
    }
}
