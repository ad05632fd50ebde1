//! Keeps a window of zeros ahead of the writer.
//!
//! The first write to a block that was only fallocated also changes the file system's metadata. It
//! takes up to twice as long, and the kernel finishes it on the CPU that took the interrupt, which
//! may be busy for milliseconds. Zeros written ahead pay that once for many frames, and need no
//! sync of their own. Zeros double the bytes written, so they pause while bandwidth is the limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::effect::{Io, IoId, IoKind};
use super::segment::Segment;
use super::zeroing_policy::{WINDOW_BYTES, ZeroingPolicy};
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};

/// A frame may have to wait behind a piece, so pieces are only so many times as long as frames.
const FRAMES_PER_PIECE: u64 = 4;
const MIN_PIECE_BYTES: u64 = 64 << 10;
const MAX_PIECE_BYTES: u64 = 512 << 10;

pub(super) struct Zeroing {
    zeros: Bytes,
    window_bytes: u64,
    /// The end of the zeros that have been submitted.
    end: LogOffset,
    /// Where each piece that is being written starts, in order.
    in_flight: VecDeque<LogOffset>,
    /// The size of the newest frame, until it has had its chance of a piece.
    newest_bytes: Option<u64>,
    policy: ZeroingPolicy,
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
            policy: ZeroingPolicy::default(),
        }
    }

    /// Takes note of a frame that has been written.
    pub fn written(&mut self, frame_bytes: u64, now: Instant) {
        self.policy.add(frame_bytes, now);
        self.newest_bytes = self.policy.writes_zeros().then_some(frame_bytes);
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
