//! The names of objects, and the checked pieces that they are made of.

use std::ops::Range;

use bytes::Bytes;

use crate::message::record::{self, Record};
use crate::message::{QueueOffset, Timestamp};
use crate::store::applied::Descriptor;
use crate::store::format::archive::{BlockPlace, Object, ObjectName, Piece};
use crate::store::format::{Entry, MAX_OFFSET};

pub const CHECKSUM_BYTES: usize = 4;
/// A block ends with the record that brings it to this size. Many queues that are read at once
/// each keep a block in memory.
pub const BLOCK_BYTES: usize = 32 << 10;
const SLOT_BYTES: u32 = 44;
pub const SLOTS_PER_PAGE: u32 = 64;

/// Replicas share a log id, and so their objects. Other brokers may use the same archive.
pub fn folder(log_id: u64) -> String {
    format!("{log_id:016x}")
}

pub fn path(log_id: u64, name: &ObjectName) -> String {
    format!("{}/{}/{:020}-{:016x}", folder(log_id), name.topic.0, name.from.0, name.nonce)
}

/// It covers the object's name and the piece's place, so no piece can pose as another.
pub fn checksum(name: &ObjectName, position: u64, content: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    [name.nonce, position].iter().for_each(|it| hasher.update(&it.to_be_bytes()));
    hasher.update(content);
    hasher.finalize().to_be_bytes()
}

/// The content of a piece, if it is intact.
pub fn open<'a>(name: &ObjectName, position: u64, piece: &'a [u8]) -> Option<&'a [u8]> {
    let (content, stored) = piece.split_last_chunk()?;
    (checksum(name, position, content) == *stored).then_some(content)
}

impl Piece {
    pub fn range(self) -> Range<u64> {
        self.position..self.position.saturating_add(self.length.into())
    }
}

impl Object {
    /// The page of the directory that has this queue's slot.
    pub(super) fn page_of(&self, queue: u32) -> Piece {
        let bytes = |slots| slots * SLOT_BYTES + CHECKSUM_BYTES as u32;
        let page = queue / SLOTS_PER_PAGE;
        let before = u64::from(page) * u64::from(bytes(SLOTS_PER_PAGE));
        let slots = SLOTS_PER_PAGE.min(self.queues - page * SLOTS_PER_PAGE);
        Piece { position: self.directory_at.saturating_add(before), length: bytes(slots) }
    }
}

/// A block's records, ready to be served. It has at least one, and their offsets are consecutive.
pub struct Block {
    pub first: QueueOffset,
    pub messages: Vec<(Entry, Bytes)>,
}

impl Block {
    pub fn decode(name: &ObjectName, place: BlockPlace, content: &[u8]) -> Option<Self> {
        let length = Some(place.record_bytes as usize)
            .filter(|it| *it <= BLOCK_BYTES + record::MAX_BYTES)?;
        let mut rest = Bytes::from(lz4_flex::block::decompress(content, length).ok()?);
        let (first, mut messages) = (Record::parse(&rest)?.stamps().queue_offset, Vec::new());
        if first.0 > MAX_OFFSET {
            return None;
        }
        while !rest.is_empty() {
            let Descriptor { queue_offset, entry, .. } =
                Descriptor::of(name.topic, &Record::parse(&rest)?);
            if queue_offset != first + messages.len() as u64 {
                return None;
            }
            messages.push((entry, rest.split_to(entry.size as usize)));
        }
        Some(Self { first, messages })
    }

    pub fn end(&self) -> QueueOffset {
        self.first + self.messages.len() as u64
    }

    /// The messages at and after `offset`.
    pub fn from(&self, offset: QueueOffset) -> &[(Entry, Bytes)] {
        self.messages.get((offset - self.first) as usize..).unwrap_or_default()
    }
}

pub fn stored_at(record: &[u8]) -> Timestamp {
    Record::parse(record).map_or(Timestamp(0), |record| record.stamps().stored_at)
}
