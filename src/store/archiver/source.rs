//! Reads a stretch's records queue by queue, out of a log in which the queues are interleaved.
//!
//! The sorting is left to the page cache. A dense stretch is read into it once, in order. For a
//! sparse one the kernel is told of a lot of records at a time, and fetches them in parallel.

use std::ops::Range;
use std::sync::Arc;

use super::stretch::Stretch;
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::applied::Descriptor;
use crate::store::commit_log::segment;
use crate::store::disk::{Access, File};
use crate::store::error::ReadError;
use crate::store::format::Entry;
use crate::store::reader::Reader;

/// A topic that has this part of a stretch, or more, is dense in it.
const DENSE_SHARE: u64 = 32;
const ENTRIES_PER_LOT: u64 = 1024;
const SPARSE_AT_ONCE: usize = 32;
const READ_BYTES: u64 = 128 << 10;
/// Copying so much in vain costs less than another system call.
const MAX_GAP_BYTES: u64 = 2 << 10;
const MAX_OPEN_FILES: usize = 4;

pub struct Source {
    reader: Reader,
    files: Vec<(Range<LogOffset>, Arc<dyn File>)>,
    /// What was last read into the page cache in order.
    cached: Range<LogOffset>,
    /// The log before this has been taken out of the page cache.
    forgotten: LogOffset,
    buffer: Vec<u8>,
}

impl Source {
    pub fn new(reader: Reader) -> Self {
        let (files, cached, forgotten, buffer) = Default::default();
        Self { reader, files, cached, forgotten, buffer }
    }

    /// The segment that has `offset`, and its file. Nothing keeps it from being recycled meanwhile,
    /// but no record of its next life passes for one of this.
    fn file(&mut self, offset: LogOffset) -> Option<(Range<LogOffset>, Arc<dyn File>)> {
        if !self.files.iter().any(|it| it.0.contains(&offset)) {
            let segment = segment::containing(&self.reader.segments.extents.read(), offset)?;
            let file = self.reader.disk.open(&segment::path(segment.start), Access::Read).ok()?;
            self.files.truncate(MAX_OPEN_FILES - 1);
            self.files.insert(0, (segment, file));
        }
        self.files.iter().find(|it| it.0.contains(&offset)).cloned()
    }

    /// Fills the buffer with `range`, or with as much of it as is in its first segment.
    fn read(&mut self, range: Range<LogOffset>) -> Option<()> {
        let (segment, file) = self.file(range.start)?;
        self.buffer.resize((range.end.min(segment.end) - range.start) as usize, 0);
        file.read_at(&mut self.buffer, range.start - segment.start).ok()
    }

    /// Reads a dense stretch into the page cache. `pause` follows each piece, and may end the work.
    pub fn prepare(&mut self, stretch: &Stretch, pause: &mut dyn FnMut() -> bool) {
        let Some(first) =
            stretch.first.filter(|it| stretch.bytes * DENSE_SHARE >= stretch.log.end - *it)
        else {
            return;
        };
        if !(self.cached.start..=self.cached.end).contains(&first) {
            self.cached = first..first;
        }
        while self.cached.end < stretch.log.end
            && let Some((segment, file)) = self.file(self.cached.end)
            && pause()
        {
            // A plain read would have the kernel queue far more at once, ahead of the log's writes.
            let end = (self.cached.end + READ_BYTES).min(segment.end);
            file.will_need(self.cached.end - segment.start, end - self.cached.end);
            _ = file.read_at(&mut [0], end - segment.start - 1);
            self.cached.end = end;
        }
    }

    /// Passes on the records of the first few of a queue's `offsets`, and returns where to go on.
    pub fn records(
        &mut self,
        queue: QueueKey,
        offsets: Range<QueueOffset>,
        visit: &mut dyn FnMut(&Record) -> Result<(), ReadError>,
    ) -> Result<QueueOffset, ReadError> {
        let entries = self.reader.index.read(
            queue,
            offsets.start,
            ENTRIES_PER_LOT.min(offsets.end - offsets.start),
        )?;
        let numbered = (offsets.start.0..).map(QueueOffset).zip(entries.iter().copied());
        let messages = Vec::from_iter(numbered.filter(|it| !it.1.is_lost()));
        for lot in messages.chunks(SPARSE_AT_ONCE) {
            for range in lot.iter().filter_map(|it| Reader::extent(it.1)) {
                if !self.cached.contains(&range.start)
                    && let Some((segment, file)) = self.file(range.start)
                {
                    file.will_need(range.start - segment.start, range.end - range.start);
                }
            }
            let are_near = |(_, a): &(_, Entry), (_, b): &(_, Entry)| {
                let end = a.log_offset.0.saturating_add(a.size.into());
                u64::from(a.size) < READ_BYTES
                    && (end..end.saturating_add(MAX_GAP_BYTES)).contains(&b.log_offset.0)
            };
            lot.chunk_by(are_near).try_for_each(|near| self.near_records(queue, near, visit))?;
        }
        Some(offsets.start + entries.len() as u64)
            .filter(|it| *it > offsets.start)
            .ok_or(ReadError::Expired)
    }

    fn near_records(
        &mut self,
        queue: QueueKey,
        messages: &[(QueueOffset, Entry)],
        visit: &mut dyn FnMut(&Record) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let ends =
            Reader::extent(messages[0].1).zip(Reader::extent(messages[messages.len() - 1].1));
        let start =
            ends.and_then(|(first, last)| self.read(first.start..last.end).map(|()| first.start));
        for &(queue_offset, entry) in messages {
            let found = start.zip(Reader::extent(entry)).and_then(|(start, range)| {
                let bytes = self
                    .buffer
                    .get((range.start - start) as usize..(range.end - start) as usize)?;
                self.reader.open(bytes, range.start, Descriptor { queue, queue_offset, entry })
            });
            if let Some(record) = found {
                visit(&record)?;
                continue;
            }
            // The usual way to read says what is wrong, and heals the index if that is at fault.
            let mut bytes = None;
            self.reader.records(queue, &[(queue_offset, entry)], |it| bytes = Some(it))?;
            visit(&bytes.as_deref().and_then(Record::parse).ok_or(ReadError::Expired)?)?;
        }
        Ok(())
    }

    /// Closes the files, and takes the log before `needed_from` out of the page cache.
    pub fn release(&mut self, needed_from: LogOffset) {
        let until = needed_from.min(self.reader.sealed());
        self.forgotten = self.forgotten.max(self.reader.log_start());
        while self.forgotten < until
            && let Some((segment, file)) = self.file(self.forgotten)
        {
            self.forgotten = segment.end.min(until);
            file.forget_cached(self.forgotten - segment.start);
        }
        self.files.clear();
        self.buffer = Vec::new();
    }
}
