//! Keeps a window of zeros ahead of the writer.
//!
//! The first write to a block that was only fallocated also changes the file system's metadata,
//! and takes up to twice as long. Zeros written ahead pay that once for many frames. They
//! double the bytes written, so they pause while frames are so large that bandwidth is the limit.
//! The time that the zeros take shows where that is on this disk.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Segment;
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};

const PIECE_BYTES: u64 = 256 << 10;
const WINDOW_PIECES: u64 = 16;
/// About what zeros save a write. A frame whose own bytes take longer gains nothing from them.
const SAVING: Duration = Duration::from_micros(250);
/// Smaller frames than this always get zeros, so the estimate is never stuck at a bad moment's.
const SMALL_FRAME_BYTES: u64 = 32 << 10;
/// A frame may have to wait behind the zeros, so among frames this tiny they go in short pieces.
const TINY_FRAME_BYTES: u64 = 16 << 10;
const SHORT_PIECE_BYTES: u64 = 64 << 10;

pub(super) struct Zeroing {
    zeros: Bytes,
    done_to: LogOffset,
    in_flight: Option<(Range<LogOffset>, Instant)>,
    /// How long a whole piece takes. It follows a quicker one at once, and slower ones by degrees.
    piece_time: Duration,
}

impl Zeroing {
    pub fn new(segment_bytes: u64) -> Self {
        let piece = PIECE_BYTES.min(segment_bytes / WINDOW_PIECES) as usize;
        let zeros = buffers::zeroed(piece.next_multiple_of(BLOCK)).freeze();
        Self { zeros, done_to: LogOffset(0), in_flight: None, piece_time: SAVING }
    }

    /// The next zeros to write, if any are due. `frame` is the blocks of the latest write.
    pub fn start(
        &mut self,
        segment: &Segment,
        frame: &Range<LogOffset>,
        now: Instant,
    ) -> Option<(LogOffset, Bytes)> {
        let (piece, frame_bytes) = (self.zeros.len() as u64, frame.end - frame.start);
        let large_frame_bytes = (piece as f64 * SAVING.div_duration_f64(self.piece_time)) as u64;
        if self.in_flight.is_some()
            || segment.recycled
            || frame_bytes >= large_frame_bytes.max(SMALL_FRAME_BYTES)
            || self.done_to - frame.end >= piece * WINDOW_PIECES
        {
            return None;
        }
        // Once overtaken, leave the writer a piece of its own, so that it does not wait for this.
        let start = if self.done_to > frame.end { self.done_to } else { frame.end + piece };
        let most = if frame_bytes <= TINY_FRAME_BYTES { SHORT_PIECE_BYTES } else { piece };
        let length = piece.min(most).min(segment.header.end() - start);
        if length == 0 {
            return None;
        }
        self.in_flight = Some((start..start + length, now));
        Some((start, self.zeros.slice(..length as usize)))
    }

    pub fn finish(&mut self, now: Instant) {
        if let Some((range, started)) = self.in_flight.take() {
            self.done_to = range.end;
            if range.end - range.start == self.zeros.len() as u64 {
                self.piece_time = (now - started).clamp(SAVING, self.piece_time * 9 / 8);
            }
        }
    }

    /// Whether a write that ends at `end` must wait, lest the zeros land on top of it.
    pub fn blocks(&self, end: LogOffset) -> bool {
        self.in_flight.as_ref().is_some_and(|(range, _)| end > range.start)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }
}
