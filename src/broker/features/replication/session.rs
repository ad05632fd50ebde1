//! A slave's time with a master that has told it to resume.
//!
//! **Fed** the master's replies, the log's progress, and a tick every [`TICK`].
//!
//! **Promises** at most one fetch, one confirmation and one hand-over of offsets under way, none of
//! which waits for another. It confirms only what the log has reported.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::effect::{Call, Context, Effect, Input, Reply};
use super::handshake::TERM_HAS_ENDED;
use super::replicator::{Command, Progress};
use super::report::Upstream;
use super::slave_offsets::SlaveOffset;
use crate::message::LogOffset;
use crate::store::commit_log::{Flaw, Shipment};
use crate::store::replica::{Confirmation, Cursor};

pub(super) const TICK: Duration = Duration::from_millis(250);
/// A slave fetches no further ahead of its disk.
const WINDOW_BYTES: u64 = 4 << 20;
/// A master drops a slave that is silent.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// No frame of a log is longer, so a master cannot fill the memory with pieces.
const MAX_FRAME_BYTES: usize = 32 << 20;
/// Keeps a request well within its limit.
const OFFSETS_PER_CALL: usize = 4096;

pub(super) struct Session {
    term: u32,
    /// Where the master's log ended at the greeting.
    masters_end: LogOffset,
    cursor: Cursor,
    is_fetching: bool,
    /// What has come of a frame that is too large for one reply.
    pieces: Vec<u8>,
    progress: Progress,
    commit_mark: LogOffset,
    /// The progress in the last confirmation, and when that was answered.
    confirmed: (Progress, Option<Instant>),
    /// The offsets that the hand-over under way has yet to send. The first hand-over counts as under
    /// way from the start, and begins when the first confirmation is answered: its offsets may lie
    /// in frames that the master has not committed before that.
    unsent: Option<Vec<SlaveOffset>>,
    is_new: bool,
    /// An empty list tells the master that it has all offsets. A master's start waits for that.
    has_reported: bool,
}

impl Session {
    /// The log has settled at `end`.
    pub(super) fn new(term: u32, end: LogOffset, masters_end: LogOffset, cx: &mut Context) -> Self {
        let progress = Progress { written: end, durable: end, flaw: None };
        cx.call(Call::Confirm(progress.clone()));
        cx.call(Call::Fetch(Cursor::at(end)));
        Self {
            term,
            masters_end,
            cursor: Cursor::at(end),
            is_fetching: true,
            pieces: Vec::new(),
            confirmed: (progress.clone(), None),
            progress,
            commit_mark: LogOffset(0),
            unsent: Some(Vec::new()),
            is_new: true,
            has_reported: false,
        }
    }

    /// Returns the flaw that has stopped the copying, once all before it is confirmed.
    pub(super) fn handle(
        &mut self,
        input: Input,
        upstream: &mut Upstream,
        cx: &mut Context,
    ) -> Result<Option<Flaw>, String> {
        match input {
            Input::Progress(progress) => {
                upstream.has_caught_up = progress.written >= self.masters_end;
                self.progress = progress;
                self.regain_soundness(cx);
            }
            Input::Reply(Reply::Fetched(shipment, next)) => {
                upstream.heard_at = cx.now.wall;
                self.copy(shipment, next, cx)?;
            }
            Input::Reply(Reply::Confirmed(Confirmation { bytes_per_second, committed })) => {
                if cx.state.control.is_some() && committed > self.commit_mark {
                    self.commit_mark = committed;
                    cx.push(Effect::Log(Command::Show(committed)));
                }
                (upstream.bytes_per_second, upstream.confirmed_at) =
                    (bytes_per_second, cx.now.wall);
                (upstream.problem, self.confirmed.1) = (None, Some(cx.now.instant));
                if let Some(flaw) = self.confirmed.0.flaw.take() {
                    return Ok(Some(flaw));
                }
                if std::mem::take(&mut self.is_new) {
                    self.regain_soundness(cx);
                    cx.push(Effect::CollectOffsets);
                }
            }
            Input::Tick if self.unsent.is_none() => cx.push(Effect::CollectOffsets),
            Input::Offsets(offsets) => self.send_offsets(offsets, cx),
            // A master that is fenced or full takes none, and they wait for the next tick.
            Input::Reply(Reply::OffsetsTaken(taken)) => {
                cx.push(Effect::ForgetOffsets(taken));
                let rest = self.unsent.take().unwrap_or_default();
                self.send_offsets(rest, cx);
            }
            _ => {}
        }
        self.confirm_if_due(cx);
        if !self.is_fetching && self.cursor.frame - self.progress.written <= WINDOW_BYTES {
            self.is_fetching = true;
            cx.call(Call::Fetch(self.cursor));
        }
        Ok(None)
    }

    fn copy(
        &mut self,
        mut shipment: Shipment,
        next: Cursor,
        cx: &mut Context,
    ) -> Result<(), String> {
        if cx.state.term > self.term {
            return Err(TERM_HAS_ENDED.into());
        }
        let bytes = self.pieces.len() + shipment.frames.len();
        if next.skip > MAX_FRAME_BYTES || (next.skip > 0 && next.skip != bytes) {
            return Err("the master's pieces of a frame do not add up".into());
        }
        if self.cursor.skip > 0 || next.skip > 0 {
            self.pieces.extend_from_slice(&shipment.frames);
            shipment.frames =
                if next.skip > 0 { Bytes::new() } else { std::mem::take(&mut self.pieces).into() };
        }
        (self.cursor, self.is_fetching) = (next, false);
        if !shipment.frames.is_empty() {
            cx.push(Effect::Log(Command::Copy(self.term, shipment)));
        }
        Ok(())
    }

    /// The master had all that was ever committed when it welcomed this slave.
    fn regain_soundness(&self, cx: &mut Context) {
        if !cx.state.is_sound() && self.progress.written >= self.masters_end {
            cx.save(cx.state.clone().with_soundness(true));
        }
    }

    fn confirm_if_due(&mut self, cx: &mut Context) {
        let (confirmed, Some(at)) = &self.confirmed else { return };
        // Under controllers, the answers bring the commit mark and show that the master is there.
        let period = if cx.state.control.is_some() { TICK / 2 } else { CONFIRM_EVERY };
        if *confirmed != self.progress || *at + period <= cx.now.instant {
            self.confirmed = (self.progress.clone(), None);
            cx.call(Call::Confirm(self.progress.clone()));
        }
    }

    fn send_offsets(&mut self, mut offsets: Vec<SlaveOffset>, cx: &mut Context) {
        if !offsets.is_empty() || !std::mem::replace(&mut self.has_reported, true) {
            self.unsent = Some(offsets.split_off(offsets.len().min(OFFSETS_PER_CALL)));
            cx.call(Call::SendOffsets(offsets));
        }
    }
}
