//! The 12 bytes before each record: checksum (4), kind (1), length (3) and topic id (4).
//!
//! The checksum is made in two steps, so that the log, the one serial stage, hashes no content.
//! The shard computes a CRC-32 of the record with its stamps blank. The log then folds in the
//! stamps and the salt, in constant time.

use super::Salt;
use crate::message::record::{Draft, MAX_HEAD_BYTES, Record, Stamps, be_u32};
use crate::message::{LogOffset, TopicId};
use crate::store::catalog::Change;

pub const BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const MAX_LENGTH: usize = 0xFF_FFFF;

const MESSAGE: u8 = 1;
const CHANGE: u8 = 2;

/// Appends a message in its envelope, not yet sealed.
#[inline]
pub fn push_message(out: &mut Vec<u8>, topic: TopicId, draft: &Draft) {
    let start = out.len();
    out.extend_from_slice(&blank(MESSAGE, draft.encoded_len(), topic));
    let body_crc = draft.encode(out);
    let (head, rest) =
        out[start + CHECKSUM_BYTES..].split_at(BYTES - CHECKSUM_BYTES + draft.head_len());
    let content = message_crc(body_crc, &rest[draft.body.len()..], head);
    out[start..][..CHECKSUM_BYTES].copy_from_slice(&content.to_be_bytes());
}

/// Appends a change in its envelope, not yet sealed.
pub fn push_change(out: &mut Vec<u8>, change: &Change) {
    let payload = postcard::to_stdvec(change).expect("a change has no type that postcard lacks");
    let start = out.len();
    out.extend_from_slice(&blank(CHANGE, payload.len(), TopicId(0)));
    out.extend_from_slice(&payload);
    let content = crc32fast::hash(&out[start + CHECKSUM_BYTES..]);
    out[start..][..CHECKSUM_BYTES].copy_from_slice(&content.to_be_bytes());
}

#[inline]
fn blank(kind: u8, length: usize, topic: TopicId) -> [u8; BYTES] {
    assert!(length <= MAX_LENGTH, "a record is checked against the frame limit on admission");
    let mut envelope = [0; BYTES];
    envelope[4..8].copy_from_slice(&(u32::from(kind) << 24 | length as u32).to_be_bytes());
    envelope[8..].copy_from_slice(&topic.0.to_be_bytes());
    envelope
}

/// The body comes first, so that the CRC that clients see is reused, not computed again.
#[inline]
fn message_crc(body_crc: u32, after_body: &[u8], envelope_and_head: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(body_crc);
    hasher.update(after_body);
    hasher.update(envelope_and_head);
    hasher.finalize()
}

/// Stamps the record in `enveloped`, and completes and returns its checksum.
/// A change has only a log offset among its stamps, and does not store it.
#[inline]
pub fn seal(enveloped: &mut [u8], stamps: &Stamps, salt: Salt) -> u32 {
    if enveloped[4] == MESSAGE {
        stamps.write(&mut enveloped[BYTES..]);
    }
    let checksum = be_u32(enveloped, 0) ^ fold(stamps, salt);
    enveloped[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_be_bytes());
    checksum
}

#[inline]
fn fold(stamps: &Stamps, salt: Salt) -> u32 {
    let words = [stamps.log_offset.0, stamps.queue_offset.0, stamps.stored_at.0];
    (words.into_iter().fold(salt.0, mix) >> 32) as u32
}

/// One step of a fast hash in which every bit of `word` reaches the upper half of the result.
#[inline]
pub fn mix(state: u64, word: u64) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let product = (state ^ word).wrapping_mul(ODD);
    (product ^ product >> 32).wrapping_mul(ODD)
}

pub enum Content<'a> {
    Message(TopicId, Record<'a>),
    Change(&'a [u8]),
    /// An intact record of a kind that a later release added.
    Unknown(u8),
}

/// A record that passed its checksum.
pub struct Opened<'a> {
    pub content: Content<'a>,
    pub checksum: u32,
    /// With the envelope.
    pub length: usize,
}

/// Checks the envelope that `bytes` starts with, which lies at `at` in the log.
#[inline]
pub fn open(bytes: &[u8], at: LogOffset, salt: Salt) -> Option<Opened<'_>> {
    let envelope = bytes.get(..BYTES)?;
    let length = BYTES + (be_u32(envelope, 4) as usize & MAX_LENGTH);
    let payload = bytes.get(BYTES..length)?;
    let log_offset = at + BYTES as u64;
    let (content, expected) = if envelope[4] == MESSAGE {
        let record =
            Record::parse(payload).filter(|record| record.as_bytes().len() == payload.len())?;
        let stamps = Some(record.stamps()).filter(|stamps| stamps.log_offset == log_offset)?;
        let body = BYTES + record.head().len()..BYTES + record.head().len() + record.body().len();
        let mut head = [0; BYTES + MAX_HEAD_BYTES];
        head[..body.start].copy_from_slice(&bytes[..body.start]);
        Stamps::default().write(&mut head[BYTES..]);
        let body_crc = crc32fast::hash(record.body());
        let crc =
            message_crc(body_crc, &bytes[body.end..length], &head[CHECKSUM_BYTES..body.start]);
        (Content::Message(TopicId(be_u32(envelope, 8)), record), crc ^ fold(&stamps, salt))
    } else {
        let content = match envelope[4] {
            CHANGE => Content::Change(payload),
            kind => Content::Unknown(kind),
        };
        let stamps = Stamps { log_offset, ..Stamps::default() };
        (content, crc32fast::hash(&bytes[CHECKSUM_BYTES..length]) ^ fold(&stamps, salt))
    };
    (be_u32(envelope, 0) == expected).then_some(Opened { content, checksum: expected, length })
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::message::{QueueOffset, Timestamp};

    #[test]
    fn any_flipped_bit_wrong_place_or_wrong_salt_is_caught() {
        let host = SocketAddr::from(([127, 0, 0, 1], 1)).into();
        let draft = Draft {
            topic: "T",
            queue: 1,
            flag: 0,
            sys_flag: 0,
            born_at: 2,
            born_host: &host,
            store_host: &host,
            reconsume_times: 0,
            body: b"body",
            properties: [b"k\x01v\x02", b""],
        };
        let (at, salt) = (LogOffset(4156), Salt(99));
        let stamps = Stamps {
            queue_offset: QueueOffset(3),
            log_offset: at + BYTES as u64,
            stored_at: Timestamp(4),
        };
        let mut bytes = Vec::new();
        push_message(&mut bytes, TopicId(7), &draft);
        seal(&mut bytes, &stamps, salt);

        assert!(open(&bytes, at, salt).is_some());
        assert!(open(&bytes, at + 1, salt).is_none());
        assert!(open(&bytes, at, Salt(98)).is_none());
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&flipped, at, salt).is_none(), "bit {bit}");
        }
    }
}
