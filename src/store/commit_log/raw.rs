//! Reads a log that may be damaged anywhere, and finds frames and records in it without the help
//! of the chain. Frames and records say where they were written, so nothing else passes for one.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::BytesMut;

use super::envelope::{self, GLANCE_BYTES, Glance, Opened, Salt};
use super::segment::{block_ceiling, block_floor};
use super::{frame, segment};
use crate::message::LogOffset;
use crate::runtime::buffers::{self, BLOCK};
use crate::store::disk::{Access, Disk};

const READ_BYTES: u64 = 1 << 20;
/// Far less than a read, so that searches from nearby places share one.
const SEARCH_BYTES: usize = 32 << 10;
/// How much a search must see of a frame or a record.
const OVERLAP_BYTES: usize = frame::HEADER_BYTES;
const _: () = assert!(GLANCE_BYTES <= OVERLAP_BYTES);

pub struct RawLog<'a> {
    disk: &'a dyn Disk,
    salt: Salt,
    /// The extents of consecutive segments. Their files may be short or missing.
    segments: Vec<Range<LogOffset>>,
    buffer: BytesMut,
    /// The part of the log that the buffer starts with.
    buffered: Range<LogOffset>,
    /// Where the file of the buffer's segment ends.
    file_end: LogOffset,
}

impl<'a> RawLog<'a> {
    pub fn new(disk: &'a dyn Disk, salt: Salt, segments: Vec<Range<LogOffset>>) -> Self {
        let (buffer, buffered, file_end) = Default::default();
        Self { disk, salt, segments, buffer, buffered, file_end }
    }

    /// The segment that holds `offset`, or the first one after it.
    fn segment_from(&self, offset: LogOffset) -> Option<Range<LogOffset>> {
        self.segments.get(self.segments.partition_point(|segment| segment.end <= offset)).cloned()
    }

    /// Where the segment that holds `offset` ends.
    pub fn segment_end(&self, offset: LogOffset) -> Option<LogOffset> {
        self.segment_from(offset).map(|segment| segment.end)
    }

    /// `length` bytes from `offset`, or as many as its segment has. What a file lacks is zeros.
    pub fn read(&mut self, offset: LogOffset, length: usize) -> io::Result<&[u8]> {
        let Some(segment) = self.segment_from(offset).filter(|it| it.start <= offset) else {
            return Ok(&[]);
        };
        let end = segment.end.min(offset + length as u64);
        if offset < self.buffered.start || end > self.buffered.end {
            let start = block_floor(offset);
            let ahead = block_ceiling(end).max(start + READ_BYTES).min(segment.end);
            self.fill(segment.start, start..ahead)?;
        }
        Ok(&self.buffer[(offset - self.buffered.start) as usize..][..(end - offset) as usize])
    }

    /// Reads past the page cache, so that the disk itself gets checked.
    fn fill(&mut self, base: LogOffset, range: Range<LogOffset>) -> io::Result<()> {
        let (path, length) = (segment::path(base), (range.end - range.start) as usize);
        if self.buffer.len() < length {
            self.buffer = buffers::zeroed(length);
        }
        (self.buffered, self.file_end) = (Range::default(), base);
        let mut present = 0;
        match self.disk.open(&path, Access::ReadLog) {
            Ok(mut file) => {
                self.file_end += file.size()?;
                present = length.min((self.file_end - range.start) as usize);
                // Direct I/O cannot stop in the middle of a block, where a file was cut off.
                if !present.is_multiple_of(BLOCK) {
                    file = self.disk.open(&path, Access::Read)?;
                }
                file.read_at(&mut self.buffer[..present], range.start - base)?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.buffer[present..length].fill(0);
        self.buffered = range;
        Ok(())
    }

    /// The first place in `range` that `look` picks. `look` gets pieces of the log, with their
    /// offsets, and answers with a position in the piece.
    pub fn find<T>(
        &mut self,
        Range { start: mut at, end }: Range<LogOffset>,
        look: impl Fn(&[u8], LogOffset) -> Option<(usize, T)>,
    ) -> io::Result<Option<(LogOffset, T)>> {
        while let Some(segment) = self.segment_from(at).filter(|_| at < end) {
            at = at.max(segment.start);
            if let Some((position, found)) = look(self.read(at, SEARCH_BYTES + OVERLAP_BYTES)?, at)
            {
                let place = at + position as u64;
                return Ok((place < end).then_some((place, found)));
            }
            at += SEARCH_BYTES as u64;
            if at >= self.file_end.min(segment.end) {
                at = segment.end;
            }
        }
        Ok(None)
    }

    /// The first intact frame header that starts in `range`.
    pub fn next_header(&mut self, range: Range<LogOffset>) -> io::Result<Option<frame::Header>> {
        let salt = self.salt;
        let found = self.find(range, |bytes, at| {
            memchr::memmem::find_iter(bytes, frame::MAGIC).find_map(|position| {
                let read = frame::Header::read(&bytes[position..], at + position as u64, salt);
                read.map(|(header, _)| (position, header))
            })
        })?;
        Ok(found.map(|(_, header)| header))
    }

    /// The first thing in `range` that starts like a message or a change.
    pub fn next_glance(
        &mut self,
        range: Range<LogOffset>,
    ) -> io::Result<Option<(LogOffset, Glance)>> {
        self.find(range, |bytes, at| {
            // A message in the overlap is not seen whole, and a change after it must not go first.
            envelope::candidates(bytes).take_while(|&it| it < SEARCH_BYTES).find_map(|position| {
                Some((position, envelope::glance(&bytes[position..], at + position as u64)?))
            })
        })
    }

    /// The record that `range` starts with, if it is intact and ends within it.
    pub fn open(&mut self, range: Range<LogOffset>) -> io::Result<Option<Opened<'_>>> {
        let (at, salt) = (range.start, self.salt);
        let length = envelope::claimed_length(self.read(at, envelope::BYTES)?);
        match length.filter(|&length| length as u64 <= range.end - at) {
            Some(length) => Ok(envelope::open(self.read(at, length)?, at, salt)),
            None => Ok(None),
        }
    }
}
