//! Reads whole frames back from the disk: for a slave that is behind, and for a master that
//! restarts with frames that no slave had confirmed.

use std::io;

use crate::message::LogOffset;
use crate::runtime::buffers::{BLOCK, HUGE_PAGE};
use crate::store::applied::Applied;
use crate::store::commit_log::frame::{HEADER_BYTES, Header};
use crate::store::commit_log::{Scanner, segment};
use crate::store::error::{ReadError, damaged};
use crate::store::format::Position;
use crate::store::reader::Reader;

/// With the blocks that it touches, this fills one of the readers' buffers.
pub const MAX_FETCH_BYTES: usize = HUGE_PAGE - 2 * BLOCK;

/// How far a slave has fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub frame: LogOffset,
    /// The bytes that the slave has of that frame, which is too large for one fetch.
    pub skip: usize,
}

impl Cursor {
    pub fn at(frame: LogOffset) -> Self {
        Self { frame, skip: 0 }
    }
}

/// The answer to a fetch: whole frames, or a piece of one.
#[derive(Debug, PartialEq)]
pub struct Fetched {
    pub bytes: Vec<u8>,
    pub next: Cursor,
    /// `None` where the master has yet to make that segment, or has made it since its start.
    pub next_segment_bytes: Option<u64>,
}

impl Reader {
    /// What follows `from`, which lies before `written`, within one segment.
    pub fn fetch(&self, from: Cursor, written: LogOffset) -> Result<Fetched, ReadError> {
        let (extent, following) = {
            let extents = self.segments.extents.read();
            let extent = segment::containing(&extents, from.frame).ok_or(ReadError::Expired)?;
            let following = extents.get(&extent.end).map(|&end| end - extent.end);
            (extent, following)
        };
        let end = written.min(extent.end);
        let window =
            self.log.read(&(from.frame..end.min(from.frame + MAX_FETCH_BYTES as u64)), None)?;
        let header_at = |at: LogOffset| {
            let bytes = window.get(&(at..at + HEADER_BYTES as u64))?;
            let (header, _) = Header::read(bytes, at, self.identity.salt)?;
            (header.payload().end <= end).then_some(header)
        };
        let first = header_at(from.frame).ok_or_else(|| {
            let (path, byte) = self.log.place_of(from.frame);
            damaged(&path, format_args!("has no intact frame at byte {byte}"))
        })?;
        let mut fetched = Fetched { bytes: Vec::new(), next: from, next_segment_bytes: following };
        while from.skip == 0
            && let Some(header) = header_at(fetched.next.frame)
            && let Some(frame) = window.get(&(header.offset..header.payload().end))
        {
            fetched.bytes.extend_from_slice(frame);
            fetched.next = Cursor::at(header.next());
        }
        if fetched.bytes.is_empty() {
            let rest = first.payload().end;
            let start = from.frame + (from.skip as u64).min(rest - from.frame - 1);
            let piece = start..rest.min(start + MAX_FETCH_BYTES as u64);
            fetched.bytes.extend(self.log.read(&piece, None)?.get(&piece).unwrap_or_default());
            fetched.next = match piece.end {
                end if end == rest => Cursor::at(first.next()),
                end => Cursor { skip: (end - from.frame) as usize, ..from },
            };
        }
        Ok(fetched)
    }

    /// The frames up to `end` that no header calls committed, and that wait for a slave or may
    /// bear on those that do. After a repair among them there is no telling, and there are none.
    pub fn uncommitted(&self, end: Position) -> io::Result<Vec<Applied>> {
        let (disk, start) = (&*self.disk, Position::start_of(self.log_start()));
        let headers = segment::Header::read_all(disk)?;
        let from = Position { offset: end.committed.max(start.offset), ..start };
        let (mut scanner, mut frames) = (Scanner::new(disk, &headers, from), Vec::new());
        while scanner.position().offset < end.offset {
            match scanner.next_frame()?.filter(|frame| frame.end.previous.is_some()) {
                Some(frame) if frame.awaits_slave() => frames.push(frame),
                Some(frame) if frame.deletes() && !frames.is_empty() => frames.push(frame),
                Some(_) => {}
                None => return Ok(Vec::new()),
            }
        }
        Ok(frames)
    }
}

/// A master's answer to a slave's confirmation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirmation {
    /// The slave's rate.
    pub bytes_per_second: u64,
    /// Under controllers, a slave shows nothing beyond this offset.
    pub committed: LogOffset,
}
