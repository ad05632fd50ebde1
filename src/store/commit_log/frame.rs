//! The header of a frame: the records of one write.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::envelope::{self, Opened, Salt};
use crate::message::LogOffset;
use crate::message::record::{be_u32, be_u64};
use crate::store::format::Position;

pub const MAGIC: &[u8; 4] = b"RQFR";
pub const HEADER_BYTES: usize = 60;
/// The most that the records of one frame can take: the largest message, and to spare.
pub const MAX_PAYLOAD_BYTES: usize = 17 << 20;
/// The run id of the frames that a repair writes.
pub const REPAIR_RUN: u64 = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub offset: LogOffset,
    /// The distance to the next frame: header, records and any padding. In a segment's last frame
    /// it reaches over the rest of the segment and the header of the next.
    pub stride: u32,
    pub payload_bytes: u32,
    pub digest: u32,
    /// The checksum of the frame before. The chain rejects stale tails and recycled blocks.
    pub previous: u32,
    /// Rises when a slave is promoted, and fences the old master.
    pub term: u32,
    /// Random at each start, so that run ids show where two logs diverge.
    pub run_id: u64,
    /// What was durable when this frame was submitted. Damage below that is rot, not a torn write.
    pub durable: LogOffset,
    pub committed: LogOffset,
}

impl Header {
    /// Writes the header at the start of `out`, and returns its checksum.
    pub fn write(&self, out: &mut [u8], salt: Salt) -> u32 {
        let (mut front, fields) = out[..HEADER_BYTES].split_at_mut(8);
        let mut rest = &mut *fields;
        rest.put_u64(self.offset.0);
        for field in [self.stride, self.payload_bytes, self.digest, self.previous, self.term] {
            rest.put_u32(field);
        }
        for field in [self.run_id, self.durable.0, self.committed.0] {
            rest.put_u64(field);
        }
        let checksum = checksum(fields, self.offset, salt);
        front.put_slice(MAGIC);
        front.put_u32(checksum);
        checksum
    }

    /// The header that `bytes` starts with and its checksum, if it is intact and belongs at `at`.
    pub fn read(bytes: &[u8], at: LogOffset, salt: Salt) -> Option<(Self, u32)> {
        let mut rest = bytes.get(..HEADER_BYTES)?.strip_prefix(MAGIC)?;
        let stored = rest.get_u32();
        if stored != checksum(rest, at, salt) {
            return None;
        }
        let header = Self {
            offset: LogOffset(rest.get_u64()),
            stride: rest.get_u32(),
            payload_bytes: rest.get_u32(),
            digest: rest.get_u32(),
            previous: rest.get_u32(),
            term: rest.get_u32(),
            run_id: rest.get_u64(),
            durable: LogOffset(rest.get_u64()),
            committed: LogOffset(rest.get_u64()),
        };
        let payload = header.payload_bytes as usize;
        let sane = payload <= MAX_PAYLOAD_BYTES && HEADER_BYTES + payload <= header.stride as usize;
        (header.offset == at && sane).then_some((header, stored))
    }

    pub fn next(&self) -> LogOffset {
        self.offset + self.stride.into()
    }

    pub fn payload(&self) -> Range<LogOffset> {
        let start = self.offset + HEADER_BYTES as u64;
        start..start + self.payload_bytes.into()
    }

    /// A repair cannot restore the checksums that the chain had, so the chain passes its frames
    /// unchecked and starts anew behind them.
    pub fn is_mended(&self) -> bool {
        self.run_id == REPAIR_RUN
    }

    pub fn continues(&self, chain: Position) -> bool {
        self.is_mended() || chain.previous.is_none_or(|previous| previous == self.previous)
    }

    /// The chain with this frame, whose checksum is `checksum`, at its end.
    pub fn extend(&self, checksum: u32) -> Position {
        let previous = (!self.is_mended()).then_some(checksum);
        let Self { term, run_id, committed, .. } = *self;
        Position { offset: self.next(), previous, term, run_id, committed }
    }

    /// Passes the records of `payload` to `visit`, with the offsets of their envelopes. The visits
    /// count only if the result is true, which means that the frame is whole.
    pub fn open_records<'a>(
        &self,
        mut payload: &'a [u8],
        salt: Salt,
        mut visit: impl FnMut(LogOffset, Opened<'a>),
    ) -> bool {
        let (mut at, mut sum) = (self.payload().start, 0);
        while let Some(opened) = envelope::open(payload, at, salt) {
            let length = opened.length;
            sum = digest(sum, opened.checksum);
            visit(at, opened);
            (payload, at) = (&payload[length..], at + length as u64);
        }
        payload.is_empty() && sum == self.digest
    }
}

/// Whether `bytes` starts like a header that was written at `at`, intact or not.
pub fn is_placed(bytes: &[u8], at: LogOffset) -> bool {
    bytes.len() >= HEADER_BYTES && bytes.starts_with(MAGIC) && be_u64(bytes, 8) == at.0
}

/// What the salt contributed to the checksum of the intact header that `bytes` starts with.
pub fn seasoning_in(bytes: &[u8]) -> u32 {
    be_u32(bytes, 4) ^ crc32fast::hash(&bytes[8..HEADER_BYTES])
}

#[inline]
pub fn seasoning(salt: Salt, at: LogOffset) -> u32 {
    (envelope::mix(salt.0, at.0) >> 32) as u32
}

fn checksum(fields: &[u8], at: LogOffset, salt: Salt) -> u32 {
    crc32fast::hash(fields) ^ seasoning(salt, at)
}

/// Adds a record's checksum to a frame's digest, which starts at 0.
#[inline]
pub fn digest(digest: u32, checksum: u32) -> u32 {
    (envelope::mix(u64::from(digest) << 32, checksum.into()) >> 32) as u32
}
