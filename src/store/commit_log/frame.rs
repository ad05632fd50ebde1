//! The header of a frame: the records of one write.

use bytes::{Buf, BufMut};

use super::{Salt, envelope};
use crate::message::LogOffset;

pub const MAGIC: &[u8; 4] = b"RQFR";
pub const HEADER_BYTES: usize = 60;
/// The most that the records of one frame can take: the largest message, and to spare.
pub const MAX_PAYLOAD_BYTES: usize = 17 << 20;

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
    /// Random at each start, so that it shows where two logs diverge.
    pub run_id: u64,
    /// What was durable when this frame was submitted. Damage below it is rot, not a torn write.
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
}

fn checksum(fields: &[u8], at: LogOffset, salt: Salt) -> u32 {
    crc32fast::hash(fields) ^ (envelope::mix(salt.0, at.0) >> 32) as u32
}

/// Adds a record's checksum to a frame's digest, which starts at 0.
#[inline]
pub fn digest(digest: u32, checksum: u32) -> u32 {
    (envelope::mix(u64::from(digest) << 32, checksum.into()) >> 32) as u32
}
