//! Keeps a window of zeros ahead of the writer.
//!
//! The first write to a block that was only fallocated also changes the file system's metadata. It
//! takes up to twice as long, and the kernel finishes it on the CPU that took the interrupt, which
//! may be busy for milliseconds. Zeros written ahead pay that once for many frames, and need no
//! sync of their own. Zeros double the bytes written, so they pause while bandwidth is the limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::effect::{Io, IoId, IoKind};
use super::segment::Segment;
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};

const WINDOW_BYTES: u64 = 8 << 20;
/// A frame may have to wait behind a piece, so pieces are only so many times as long as frames.
const FRAMES_PER_PIECE: u64 = 4;
const MIN_PIECE_BYTES: u64 = 64 << 10;
const MAX_PIECE_BYTES: u64 = 512 << 10;
/// Frames of this size, on average, have queued up for the disk. A disk moves about this much in
/// the time of its shortest write, which differs far less between disks than either of the two.
const LARGE_FRAME_BYTES: u64 = 48 << 10;
/// The share of the rate that began a pause below which the load has eased, and not just wavered.
const EASED: f64 = 0.7;
/// The load is judged after each window of log, or after this long.
const JUDGE_EVERY: Duration = Duration::from_millis(100);
/// A pause that was a mistake lasts no longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Zeroing {
    zeros: Bytes,
    window_bytes: u64,
    /// The end of the zeros that have been submitted.
    end: LogOffset,
    /// Where each piece that is being written starts, in order.
    in_flight: VecDeque<LogOffset>,
    /// The size of the newest frame, until it has had its chance of a piece.
    newest_bytes: Option<u64>,
    load: Load,
}

impl Zeroing {
    pub fn new(segment_bytes: u64) -> Self {
        let piece = MAX_PIECE_BYTES.min(segment_bytes / 16) as usize;
        Self {
            zeros: buffers::zeroed(piece.next_multiple_of(BLOCK)).freeze(),
            window_bytes: WINDOW_BYTES.min(segment_bytes / 2),
            end: LogOffset(0),
            in_flight: VecDeque::new(),
            newest_bytes: None,
            load: Load::default(),
        }
    }

    /// Takes note of a frame that has been written.
    pub fn written(&mut self, frame_bytes: u64, now: Instant) {
        self.load.add(frame_bytes, now);
        self.newest_bytes = self.load.pause.is_none().then_some(frame_bytes);
    }

    /// The next piece, if one is due. Frames have been submitted up to `submitted`, and the log
    /// goes on in `segments`.
    pub fn next<'a>(
        &mut self,
        submitted: LogOffset,
        mut segments: impl Iterator<Item = &'a Arc<Segment>>,
    ) -> Option<Io> {
        let frame_bytes =
            self.newest_bytes.take().filter(|_| self.end - submitted < self.window_bytes)?;
        let wanted = (FRAMES_PER_PIECE * frame_bytes).max(MIN_PIECE_BYTES);
        let piece = wanted.min(self.zeros.len() as u64);
        // Once overtaken, leave the writer some room, so that it does not wait for this piece.
        let start = if self.end > submitted { self.end } else { submitted + piece };
        let segment = segments.find(|it| start < it.header.end()).filter(|it| !it.recycled)?;
        let start = start.max(segment.header.base + BLOCK as u64);
        self.end = segment.header.end().min(start + piece);
        self.in_flight.push_back(start);
        let data = self.zeros.slice(..(self.end - start) as usize);
        let kind = IoKind::Write { position: start - segment.header.base, data, durable: false };
        Some(Io { id: IoId::Zeros(start), segment: segment.clone(), kind })
    }

    pub fn finish(&mut self, start: LogOffset) {
        self.in_flight.retain(|other| *other != start);
    }

    /// Whether a write that ends at `end` must wait, lest zeros land on top of it.
    pub fn blocks(&self, end: LogOffset) -> bool {
        self.in_flight.front().is_some_and(|start| end > *start)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }
}

/// Judges whether the disk has bandwidth to spare for zeros.
#[derive(Default)]
struct Load {
    since: Option<Instant>,
    frames: u64,
    bytes: u64,
    had_large_frames: bool,
    /// The log's bytes a second with which zeros filled the disk, and when to try them again anyway.
    pause: Option<(f64, Instant)>,
}

impl Load {
    fn add(&mut self, frame_bytes: u64, now: Instant) {
        (self.frames, self.bytes) = (self.frames + 1, self.bytes + frame_bytes);
        let time = now - *self.since.get_or_insert(now);
        if self.bytes < WINDOW_BYTES && time < JUDGE_EVERY {
            return;
        }
        let (rate, is_large) =
            (self.bytes as f64 / time.as_secs_f64(), self.bytes / self.frames >= LARGE_FRAME_BYTES);
        // Frames without zeros are slow, and so large. Only the rate shows that the load has eased.
        let pause = match self.pause {
            None if is_large && self.had_large_frames => Some((rate, now + LONGEST_PAUSE)),
            pause => pause.filter(|&(full, until)| is_large && rate > EASED * full && now < until),
        };
        let had_large_frames = is_large && self.pause.is_none();
        *self = Self { since: Some(now), had_large_frames, pause, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether zeros are paused after a quarter of a second of such frames, at so many MiB a second.
    fn pauses(load: &mut Load, now: &mut Instant, frame_kib: u64, rate: u64) -> bool {
        for _ in 0..rate * 256 / frame_kib {
            *now += Duration::from_secs_f64(frame_kib as f64 / (rate << 10) as f64);
            load.add(frame_kib << 10, *now);
        }
        load.pause.is_some()
    }

    #[test]
    fn zeros_pause_while_frames_queue_up_and_return_when_the_load_eases() {
        let (load, now) = (&mut Load::default(), &mut Instant::now());
        // A frame's size, the rate, and whether zeros are paused then.
        let steps = [(32, 300, false), (64, 400, true), (64, 320, true), (32, 700, false)];
        for (frame_kib, rate, expected) in steps {
            assert_eq!(pauses(load, now, frame_kib, rate), expected, "{frame_kib} KiB at {rate}");
        }
        assert!(pauses(load, now, 256, 400));
        *now += JUDGE_EVERY;
        load.add(1 << 20, *now);
        assert!(load.pause.is_none(), "the rate has dropped, though frames are still large");
    }

    #[test]
    fn one_stall_of_the_disk_does_not_pause_them() {
        let (load, now) = (&mut Load::default(), &mut Instant::now());
        assert!(!pauses(load, now, 16, 100));
        for _ in 0..8 {
            load.add(1 << 20, *now);
            assert!(load.pause.is_none());
        }
    }
}
