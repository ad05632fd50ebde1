//! Reads the parts of the log that are no longer in memory.
//!
//! The queues of a backlog are interleaved in the one log, so reading each record by itself would
//! fetch every block many times. Dense reads therefore go through a small cache of large spans,
//! which all queues share and which is filled ahead of them.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::{Receiver, Sender, bounded, select};
use parking_lot::Mutex;

use super::segment::{self, Table, block_ceiling, block_floor};
use super::span_cache::{Span, SpanCache, Window};
use crate::message::{LogOffset, QueueKey};
use crate::runtime::buffers::{self, HUGE_PAGE, PagePool};
use crate::store::disk::{Access, Disk};
use crate::store::error::ReadError;

const SPAN_BYTES: u64 = HUGE_PAGE as u64 - OVERLAP_BYTES;
/// Spans overlap, so that a small record that starts in one also ends in it.
const OVERLAP_BYTES: u64 = 16 << 10;
/// A span is looked for by a linear search.
const MAX_CACHED_SPANS: usize = 256;
const SPANS_AHEAD: usize = 3;

pub struct ColdLog {
    disk: Arc<dyn Disk>,
    segments: Arc<Table>,
    spans: Mutex<SpanCache>,
    max_spans: usize,
    wanted: (Sender<Arc<Span>>, Receiver<Arc<Span>>),
    pool: PagePool,
}

impl ColdLog {
    pub fn new(disk: Arc<dyn Disk>, segments: Arc<Table>, cache_bytes: usize) -> Self {
        let max_spans = (cache_bytes / HUGE_PAGE).clamp(SPANS_AHEAD, MAX_CACHED_SPANS);
        let (wanted, pool) = (bounded(max_spans.div_ceil(4)), PagePool::new(max_spans.div_ceil(4)));
        Self { disk, segments, spans: SpanCache::new(max_spans).into(), max_spans, wanted, pool }
    }

    /// A window that covers `range`. With `dense`, much of what follows will be read for that queue.
    pub fn read(
        &self,
        range: &Range<LogOffset>,
        dense: Option<QueueKey>,
    ) -> Result<Window, ReadError> {
        if let Some(span) = self.span_for(range.start, dense)
            && let Some(window) = self.fill(&span).filter(|window| window.get(range).is_some())
        {
            return Ok(window.clone());
        }
        self.read_blocks(block_floor(range.start)..block_ceiling(range.end))
    }

    /// Reads spans that will soon be needed, until `stop` is disconnected.
    pub fn read_ahead(&self, stop: &Receiver<()>) {
        let next = || select! { recv(self.wanted.1) -> span => span.ok(), recv(stop) -> _ => None };
        while let Some(span) = next() {
            self.fill(&span);
        }
    }

    fn fill<'a>(&self, span: &'a Span) -> Option<&'a Window> {
        span.window.get_or_init(|| self.read_blocks(span.range.clone()).ok()).as_ref()
    }

    /// The cached span that `offset` belongs to. A dense read adds that span and the next few.
    fn span_for(&self, offset: LogOffset, dense: Option<QueueKey>) -> Option<Arc<Span>> {
        let segments = self.segments.extents.read();
        let span_at = |offset| {
            let segment = segment::containing(&segments, offset)?;
            let start = segment.start + (offset - segment.start) / SPAN_BYTES * SPAN_BYTES;
            Some(start..segment.end.min(start + SPAN_BYTES + OVERLAP_BYTES))
        };
        let (range, mut spans) = (span_at(offset)?, self.spans.lock());
        let Some(queue) = dense else { return spans.peek(&range) };
        // One record in a reply keeps its whole span alive, even after the span has left the cache.
        let has_room = self.pool.lent() < self.max_spans + self.max_spans.div_ceil(4);
        // A span that is still being written is never cached.
        let may_add = |range: &Range<LogOffset>| has_room && range.end <= self.segments.indexed();
        let span = spans.enter(range.clone(), queue, may_add(&range), Instant::now())?;
        let ahead = (1..=SPANS_AHEAD as u64).map_while(|it| span_at(range.start + it * SPAN_BYTES));
        for wanted in ahead.take_while(may_add).filter_map(|range| spans.add_ahead(range)) {
            // When the threads are behind, the reader that needs the span reads it.
            let _ = self.wanted.0.try_send(wanted);
        }
        Some(span)
    }

    fn read_blocks(&self, range: Range<LogOffset>) -> Result<Window, ReadError> {
        let segments = self.segments.extents.read();
        if segments.first_key_value().is_some_and(|(&start, _)| range.start < start) {
            return Err(ReadError::Expired);
        }
        let segment = segment::containing(&segments, range.start)
            .filter(|segment| range.end <= segment.end)
            .ok_or_else(|| {
                io::Error::other(format!("no segment holds log offset {}", range.start))
            })?;
        let file = self.disk.open(&segment::path(segment.start), Access::ReadLog)?;
        let fill = |buffer: &mut [u8]| file.read_at(buffer, range.start - segment.start);
        let length = (range.end - range.start) as usize;
        let bytes = if (HUGE_PAGE / 2..=HUGE_PAGE).contains(&length) {
            self.pool.filled(length, fill)?
        } else {
            let mut bytes = buffers::zeroed(length);
            fill(&mut bytes)?;
            bytes.freeze()
        };
        Ok(Window { offset: range.start, bytes })
    }

    /// The file that holds `offset`, and the byte in it, for an error message.
    pub fn place_of(&self, offset: LogOffset) -> (String, u64) {
        match segment::containing(&self.segments.extents.read(), offset) {
            Some(segment) => (segment::path(segment.start), offset - segment.start),
            None => (segment::DIRECTORY.into(), offset.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::message::TopicId;
    use crate::store::disk::Directory;

    #[test]
    fn spans_that_replies_keep_alive_count_against_the_cache() {
        let (dir, end) = (tempfile::tempdir().unwrap(), LogOffset(20 * SPAN_BYTES));
        let disk = Arc::new(Directory::lock(dir.path()).unwrap());
        disk.create_dir(segment::DIRECTORY).unwrap();
        disk.open(&segment::path(LogOffset(0)), Access::Write).unwrap().allocate(end.0).unwrap();
        let segments = Arc::new(Table::new([(LogOffset(0), end)], end));
        let log = ColdLog::new(disk, segments, 8 * HUGE_PAGE);
        let read = |span| {
            let start = LogOffset(span * SPAN_BYTES);
            log.read(&(start..start + 100), Some(QueueKey { topic: TopicId(1), queue: 0 }))
                .unwrap()
                .bytes
        };
        let replies = Vec::from_iter((0..19).map(read));
        let bytes: usize = replies.iter().map(Bytes::len).sum();
        assert!((8..=14).contains(&(bytes / HUGE_PAGE)), "{bytes}");
        drop((replies, Vec::from_iter(log.wanted.1.try_iter())));
        assert_eq!(read(18).len(), HUGE_PAGE);
    }
}
