//! Reads the log back frame by frame, and tells a torn tail from damage.

use std::convert::identity;
use std::io;

use bytes::Bytes;

use super::envelope::{self, Content, Salt};
use super::frame::{self, HEADER_BYTES, Header, MAX_PAYLOAD_BYTES};
use super::raw::RawLog;
use super::segment;
use super::segment::block_floor;
use crate::message::{Labels, LogOffset};
use crate::runtime::buffers::{self, BLOCK};
use crate::store::applied::{Applied, Descriptor, push_keys};
use crate::store::disk::{Disk, File};
use crate::store::error::damaged;
use crate::store::format::Position;

/// No two frames of a segment are further apart.
const MAX_GAP_BYTES: u64 = (MAX_PAYLOAD_BYTES + 2 * BLOCK) as u64;

/// Who wrote the last frames of a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    Own,
    /// A master. The frames' headers say what was durable there, and nothing of this disk.
    Copied,
}

pub struct Scanner<'a> {
    log: RawLog<'a>,
    /// Consecutive segments.
    segments: &'a [segment::Header],
    position: Position,
    /// Frames lie beyond the end of the chain.
    torn: bool,
    /// The end of the last header that is to be erased.
    stale_end: LogOffset,
}

impl<'a> Scanner<'a> {
    pub fn new(disk: &'a dyn Disk, segments: &'a [segment::Header], from: Position) -> Self {
        let extents = segments.iter().map(|segment| segment.base..segment.end()).collect();
        let log = RawLog::new(disk, segments[0].log.salt, extents);
        Self { log, segments, position: from, torn: false, stale_end: LogOffset(0) }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// The segment that holds the current position.
    pub fn segment(&self) -> io::Result<segment::Header> {
        let offset = self.position.offset;
        let at = self.segments.partition_point(|segment| segment.end() <= offset);
        let found = self.segments.get(at).copied().filter(|segment| segment.base <= offset);
        let problem = format_args!("lacks the segment that holds offset {offset}");
        found.ok_or_else(|| damaged(segment::DIRECTORY, problem))
    }

    /// The next frame, or `None` where the chain of intact frames ends.
    pub fn next_frame(&mut self) -> io::Result<Option<Applied>> {
        let (at, segment) = (self.position.offset, self.segment()?);
        let salt = segment.log.salt;
        let Some((header, checksum)) = Header::read(self.log.read(at, HEADER_BYTES)?, at, salt)
        else {
            return Ok(None);
        };
        if !header.continues(self.position) {
            return Ok(None);
        }
        let payload = self.log.read(at + HEADER_BYTES as u64, header.payload_bytes as usize)?;
        let contents = contents(payload, &header, salt).map_err(|problem| {
            let message = format!("{} at log offset {at} {problem}", segment::path(segment.base));
            io::Error::new(io::ErrorKind::Unsupported, message)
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
            let mut end = segment.end().min(at + MAX_GAP_BYTES);
            while let Some(header) = self.log.next_header(at..end)? {
                if accuses(&header) {
                    return Err(self.damage());
                }
                (at, end) = (header.offset + 1, segment.end().min(header.next() + MAX_GAP_BYTES));
                last = Some(header.payload().start);
            }
        }
        self.torn = last.is_some();
        // Copying the torn frame again would bring back the stale frames behind it.
        self.stale_end = last.filter(|_| tail == Tail::Copied).unwrap_or_default();
        Ok(())
    }

    /// Whether [`expect_end`](Self::expect_end) has found frames behind the end.
    pub fn is_torn(&self) -> bool {
        self.torn
    }

    /// The error for a frame at the current position that was durable and is not intact.
    pub fn damage(&self) -> io::Error {
        let offset = self.position.offset;
        self.segment().map_or_else(identity, |segment::Header { base, .. }| {
            let place = format_args!("at byte {} (log offset {offset})", offset - base);
            let problem = format_args!("is damaged in the frame {place}, which was durable");
            damaged(&segment::path(base), problem)
        })
    }

    /// Ends the log for good at the current position, which is in `file`, and returns its block.
    ///
    /// The header of a torn frame is erased. Otherwise a second torn write could supply the very
    /// sectors that it lacks, and it would return, perhaps leading into a removed segment.
    pub fn cut_tail(mut self, file: &dyn File) -> io::Result<Bytes> {
        let (end, segment) = (self.position.offset, self.segment()?);
        let base = segment.base;
        if end < Position::start_of(base).offset || end + HEADER_BYTES as u64 > segment.end() {
            let problem = format_args!("cannot have a frame at offset {end}, where the log ends");
            return Err(damaged(&segment::path(base), problem));
        }
        let start = block_floor(end);
        let header = (end - start) as usize..(end - start) as usize + HEADER_BYTES;
        let found = self.log.read(start, header.end.next_multiple_of(BLOCK))?;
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
        segment.erase(file, end..self.stale_end)?;
        Ok(blocks.freeze().slice(..BLOCK))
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
            push_keys(&mut contents.keys, topic, &labels, contents.messages.len());
            contents.messages.push(Descriptor::tagged(topic, &record, labels.tag));
            contents.stored_at = record.stamps().stored_at;
            if contents.messages.len() == 1 {
                contents.first_stored_at = contents.stored_at;
            }
        }
        other => match other.change() {
            Ok(Some(change)) => contents.push_change(at + envelope::BYTES as u64, change),
            Ok(None) => {}
            Err(problem) => unreadable = Some(problem),
        },
    });
    unreadable.map_or(Ok(whole.then_some(contents)), Err)
}
