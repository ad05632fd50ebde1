//! Reads the log back frame by frame, and tells a torn tail from damage.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::envelope::{self, Content};
use super::frame::{self, HEADER_BYTES, Header, MAX_PAYLOAD_BYTES};
use super::{Position, Salt, block_floor, segment};
use crate::message::{Labels, LogOffset};
use crate::runtime::buffers::{self, BLOCK};
use crate::store::disk::{Access, Disk, File};
use crate::store::{Applied, Descriptor, damaged, key_index};

const READ_BYTES: usize = 2 << 20;
/// No two frames of a segment are further apart.
const MAX_GAP_BYTES: u64 = (MAX_PAYLOAD_BYTES + 2 * BLOCK) as u64;

/// Who wrote the last frames of a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    Own,
    /// Their headers say what was durable on the master, and nothing of this disk.
    Copied,
}

pub struct Scanner<'a> {
    disk: &'a dyn Disk,
    /// Consecutive segments.
    segments: &'a [segment::Header],
    position: Position,
    file: Option<(LogOffset, Arc<dyn File>)>,
    /// `buffer[..filled]` holds the log from `buffer_offset` on.
    buffer: BytesMut,
    buffer_offset: LogOffset,
    filled: usize,
    /// Frames lie beyond the end of the chain.
    torn: bool,
    /// The end of the last header that is to be erased.
    stale_end: LogOffset,
}

impl<'a> Scanner<'a> {
    pub fn new(disk: &'a dyn Disk, segments: &'a [segment::Header], from: Position) -> Self {
        let (buffer, buffer_offset) = (BytesMut::new(), LogOffset(0));
        let (file, filled, torn, stale_end) = (None, 0, false, LogOffset(0));
        Self {
            disk,
            segments,
            position: from,
            file,
            buffer,
            buffer_offset,
            filled,
            torn,
            stale_end,
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// The segment that holds the current position.
    pub fn segment(&self) -> io::Result<segment::Header> {
        self.segment_at(self.position.offset)
    }

    fn segment_at(&self, offset: LogOffset) -> io::Result<segment::Header> {
        let at = self.segments.partition_point(|segment| segment.end() <= offset);
        self.segments.get(at).copied().filter(|segment| segment.base <= offset).ok_or_else(|| {
            damaged(
                segment::DIRECTORY,
                format_args!("lacks the segment that holds offset {offset}"),
            )
        })
    }

    /// The next frame, or `None` where the chain of intact frames ends.
    pub fn next_frame(&mut self) -> io::Result<Option<Applied>> {
        let (at, segment) = (self.position.offset, self.segment()?);
        let salt = segment.log.salt;
        let Some((header, checksum)) = Header::read(self.read(at, HEADER_BYTES)?, at, salt) else {
            return Ok(None);
        };
        if !header.continues(self.position) {
            return Ok(None);
        }
        let payload = self.read(at + HEADER_BYTES as u64, header.payload_bytes as usize)?;
        let contents = contents(payload, &header, salt).map_err(|problem| {
            let path = segment::path(segment.base);
            io::Error::new(
                io::ErrorKind::Unsupported,
                format!("{path} at log offset {at} {problem}"),
            )
        })?;
        let Some(contents) = contents else { return Ok(None) };
        self.position = header.extend(checksum);
        Ok(Some(Applied { end: self.position, segment_end: segment.end(), ..contents }))
    }

    /// Fails if a later frame says that the log was durable beyond the current position.
    /// Otherwise whatever follows is a torn write, which nobody was told about.
    pub fn expect_end(&mut self, tail: Tail) -> io::Result<()> {
        let (Position { offset: end, term, .. }, mut last) = (self.position, None);
        let accuses = |it: &Header| tail == Tail::Own && it.term >= term && it.durable > end;
        for segment in self.segments.iter().filter(|segment| segment.end() > end) {
            let mut at = end.max(segment.base);
            let mut limit = at + MAX_GAP_BYTES;
            while at + HEADER_BYTES as u64 <= limit.min(segment.end()) {
                let bytes = self.read(at, READ_BYTES - BLOCK)?;
                for found in memchr::memmem::find_iter(bytes, frame::MAGIC) {
                    match Header::read(&bytes[found..], at + found as u64, segment.log.salt) {
                        Some((header, _)) if accuses(&header) => return Err(self.damage()),
                        Some((header, _)) => {
                            limit = header.next() + MAX_GAP_BYTES;
                            last = Some(header.payload().start);
                        }
                        None => {}
                    }
                }
                at += (bytes.len() - HEADER_BYTES + 1) as u64;
            }
        }
        self.torn = last.is_some();
        // Copying the torn frame again would bring back those behind it.
        self.stale_end = last.filter(|_| tail == Tail::Copied).unwrap_or_default();
        Ok(())
    }

    /// The error for a frame at the current position that was durable and is not intact.
    pub fn damage(&self) -> io::Error {
        let offset = self.position.offset;
        match self.segment() {
            Ok(segment) => damaged(
                &segment::path(segment.base),
                format_args!(
                    "is damaged in the frame at byte {} (log offset {offset}), which was durable",
                    offset - segment.base
                ),
            ),
            Err(error) => error,
        }
    }

    /// Ends the log for good at the current position, which is in `file`, and returns its block.
    ///
    /// The header of a torn frame is erased. Otherwise a second torn write could supply the very
    /// sectors that it lacks, and it would return, perhaps leading into a removed segment.
    pub fn cut_tail(mut self, file: &dyn File) -> io::Result<Bytes> {
        let (end, base) = (self.position.offset, self.segment()?.base);
        let start = block_floor(end);
        let header = (end - start) as usize..(end - start) as usize + HEADER_BYTES;
        let found = self.read(start, header.end.next_multiple_of(BLOCK))?;
        let mut blocks = buffers::zeroed(found.len());
        blocks.copy_from_slice(found);
        // A write fills its last block with zeros, but a recycled block may hold anything.
        let litter = end != start && blocks[header.start..BLOCK].iter().any(|&byte| byte != 0);
        if self.torn || litter || frame::is_placed(&blocks[header.clone()], end) {
            tracing::warn!(
                "{} ends in a torn write, which is cut at byte {} (log offset {end})",
                segment::path(base),
                end - base
            );
        }
        if blocks[header.clone()] != [0; HEADER_BYTES] {
            blocks[header].fill(0);
            file.write_at(&blocks, start - base)?;
            file.sync()?;
        }
        self.segment()?.erase(file, end..self.stale_end)?;
        Ok(blocks.freeze().slice(..BLOCK))
    }

    /// `length` bytes from `offset`, or as many as its segment has.
    fn read(&mut self, offset: LogOffset, length: usize) -> io::Result<&[u8]> {
        let segment = self.segment_at(offset)?;
        let end = (offset + length as u64).min(segment.end());
        if offset < self.buffer_offset || end > self.buffer_offset + self.filled as u64 {
            let file = match self.file.take() {
                Some((base, file)) if base == segment.base => file,
                _ => self.disk.open(&segment::path(segment.base), Access::ReadLog)?,
            };
            let start = block_floor(offset);
            let wanted = ((end - start) as usize).next_multiple_of(BLOCK).max(READ_BYTES);
            let wanted = wanted.min((segment.end() - start) as usize);
            if self.buffer.len() < wanted {
                self.buffer = buffers::zeroed(wanted);
            }
            file.read_at(&mut self.buffer[..wanted], start - segment.base)?;
            (self.file, self.buffer_offset, self.filled) =
                (Some((segment.base, file)), start, wanted);
        }
        Ok(&self.buffer
            [(offset - self.buffer_offset) as usize..(end - self.buffer_offset) as usize])
    }
}

/// What a frame holds, or `None` if any of it is not intact.
pub(super) fn contents(
    payload: &[u8],
    header: &Header,
    salt: Salt,
) -> Result<Option<Applied>, String> {
    let (mut contents, mut unreadable) = (Applied::default(), None);
    let whole = header.open_records(payload, salt, |at, opened| match opened.content {
        Content::Message(topic, record) => {
            let labels = Labels::of(record.properties());
            key_index::push_keys(&mut contents.keys, topic, &labels, contents.messages.len());
            contents.messages.push(Descriptor::tagged(topic, &record, labels.tag));
            contents.stored_at = record.stamps().stored_at;
            if contents.messages.len() == 1 {
                contents.first_stored_at = contents.stored_at;
            }
        }
        Content::Change(bytes) => match postcard::from_bytes(bytes) {
            Ok(change) => contents.push_change(at + envelope::BYTES as u64, change),
            Err(_) => unreadable = Some("holds a change that only a later release can read".into()),
        },
        Content::Filler => {}
        Content::Unknown(kind) => {
            unreadable = Some(format!("holds a record of kind {kind}, from a later release"));
        }
    });
    unreadable.map_or(Ok(whole.then_some(contents)), Err)
}
