//! Gathers durable frames, so that the indexer is not woken for each one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::message::LogOffset;
use crate::store::applied::{Applied, Unindexed};

/// Frames are handed over when they are this old or weigh this much. Indexing them takes well under
/// 100 µs, which is how long the indexer holds up whatever shares its CPU.
const MAX_AGE: Duration = Duration::from_millis(10);
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Handover {
    /// Where `frames` begin.
    start: LogOffset,
    frames: Vec<Arc<Applied>>,
    bytes: usize,
    pub due_at: Option<Instant>,
}

impl Handover {
    pub fn new(start: LogOffset) -> Self {
        Self { start, ..Self::default() }
    }

    /// The frames that wait here, followed by `later` ones.
    pub fn unindexed(&self, later: impl Iterator<Item = Arc<Applied>>) -> Unindexed {
        Unindexed { start: self.start, frames: self.frames.iter().cloned().chain(later).collect() }
    }

    #[inline]
    pub fn push(&mut self, frame: Arc<Applied>, now: Instant) {
        self.bytes += frame.weight();
        self.frames.push(frame);
        self.due_at.get_or_insert(now + MAX_AGE);
    }

    #[inline]
    pub fn take_due(&mut self, now: Instant, closing: bool) -> Option<Vec<Arc<Applied>>> {
        let urgent = closing || self.bytes >= MAX_BYTES;
        self.due_at.filter(|&at| urgent || at <= now)?;
        let end = self.frames.last()?.end.offset;
        Some(std::mem::replace(self, Self::new(end)).frames)
    }
}
