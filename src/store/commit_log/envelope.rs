//! The 12 bytes before each record: checksum (4), kind (1), length (3) and topic id (4).
//!
//! The checksum is made in two steps, so that the log, the one serial stage, hashes no content.
//! The shard computes a CRC-32 of the record with its stamps blank. The log then folds in the
//! stamps and the salt, in constant time.

use std::ops::Range;

use crate::message::record::{Draft, MAX_HEAD_BYTES, Record, Stamps, be_u32, be_u64};
use crate::message::{LogOffset, QueueKey, QueueOffset, TopicId};
use crate::store::catalog::Change;
use crate::store::format::Unreadable;

pub const BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const MAX_LENGTH: usize = 0xFF_FFFF;

const MESSAGE: u8 = 1;
const CHANGE: u8 = 2;
/// What a repair leaves in place of a lost record that was too small for a frame's header.
const FILLER: u8 = 3;

/// A search takes nothing longer for a change, deferrals aside, so that no body makes it hash
/// megabytes at each byte. The longest other change, a list of offsets, has half of this size.
const MAX_SOUGHT_CHANGE_BYTES: usize = 64 << 10;
/// Where a message's record has its queue, its queue offset and its log offset.
const QUEUE_AT: usize = BYTES + 12;
const QUEUE_OFFSET_AT: usize = BYTES + 20;
const LOG_OFFSET_AT: usize = BYTES + 28;
/// How much of a record tells whether it is worth opening.
pub const GLANCE_BYTES: usize = LOG_OFFSET_AT + 8;

const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
const ODD_INVERSE: u64 = 0xF1DE_83E1_9937_733D;
const _: () = assert!(ODD.wrapping_mul(ODD_INVERSE) == 1);

/// A secret of each log, mixed into its checksums so that no message body can pose as a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

/// Appends a message in its envelope, not yet sealed.
#[inline]
pub fn push_message(out: &mut Vec<u8>, topic: TopicId, draft: &Draft) {
    let start = out.len();
    out.extend_from_slice(&blank(MESSAGE, draft.encoded_len(), topic));
    let body_crc = draft.encode(out);
    // For the moment a copy of the head follows the record, so that the CRC takes one pass less.
    let (body_start, end) = (start + BYTES + draft.head_len(), out.len());
    out.extend_from_within(start + CHECKSUM_BYTES..body_start);
    let content = message_crc(body_crc, &out[body_start + draft.body.len()..], &[]);
    out.truncate(end);
    out[start..][..CHECKSUM_BYTES].copy_from_slice(&content.to_be_bytes());
}

/// Appends a change in its envelope, not yet sealed.
pub fn push_change(out: &mut Vec<u8>, change: &Change) {
    let payload = change.encode();
    let start = out.len();
    out.extend_from_slice(&blank(CHANGE, payload.len(), TopicId(0)));
    out.extend_from_slice(&payload);
    let content = crc32fast::hash(&out[start + CHECKSUM_BYTES..]);
    out[start..][..CHECKSUM_BYTES].copy_from_slice(&content.to_be_bytes());
}

/// A sealed filler that takes up `place`, and its checksum. `None` if no envelope fits there.
pub fn filler(place: Range<LogOffset>, salt: Salt) -> Option<(Vec<u8>, u32)> {
    let length = ((place.end - place.start) as usize).checked_sub(BYTES)?;
    let mut bytes = blank(FILLER, length, TopicId(0)).to_vec();
    bytes.resize(BYTES + length, 0);
    let content = crc32fast::hash(&bytes[CHECKSUM_BYTES..]);
    bytes[..CHECKSUM_BYTES].copy_from_slice(&content.to_be_bytes());
    let stamps = Stamps { log_offset: place.start + BYTES as u64, ..Stamps::default() };
    let checksum = seal(&mut bytes, &stamps, salt);
    Some((bytes, checksum))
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
    let product = (state ^ word).wrapping_mul(ODD);
    (product ^ product >> 32).wrapping_mul(ODD)
}

/// The state that [`mix`] turns into `result`.
#[inline]
pub fn unmix(result: u64, word: u64) -> u64 {
    let folded = result.wrapping_mul(ODD_INVERSE);
    (folded ^ folded >> 32).wrapping_mul(ODD_INVERSE) ^ word
}

/// The length, with the envelope, that the record at the start of `bytes` claims to have.
#[inline]
pub fn claimed_length(bytes: &[u8]) -> Option<usize> {
    Some(BYTES + (be_u32(bytes.get(..BYTES)?, 4) as usize & MAX_LENGTH))
}

/// What the start of a record says of it. No checksum vouches for this.
pub struct Glance {
    /// `None` for a change.
    pub message: Option<(QueueKey, QueueOffset)>,
}

/// Whether `bytes`, which lies at `at`, starts like a message or a change.
#[inline]
pub fn glance(bytes: &[u8], at: LogOffset) -> Option<Glance> {
    let length = claimed_length(bytes)?;
    let topic = TopicId(be_u32(bytes, 8));
    let message = match bytes[4] {
        CHANGE if topic.0 == 0 && length <= MAX_SOUGHT_CHANGE_BYTES => None,
        CHANGE if topic.0 == 0 && ends_with_record(bytes.get(..GLANCE_BYTES)?, length) => None,
        MESSAGE if be_u64(bytes.get(..GLANCE_BYTES)?, LOG_OFFSET_AT) == at.0 + BYTES as u64 => {
            let queue = QueueKey { topic, queue: be_u32(bytes, QUEUE_AT) };
            Some((queue, QueueOffset(be_u64(bytes, QUEUE_OFFSET_AT))))
        }
        _ => return None,
    };
    Some(Glance { message })
}

/// Whether a change of this `length` has, after a few numbers, the size of all the rest of it.
/// The message in a deferral starts so.
fn ends_with_record(start: &[u8], length: usize) -> bool {
    (BYTES..start.len() - 4).any(|at| be_u32(start, at) as usize == length - at)
}

/// The places in `bytes` that are worth a [`glance`].
pub fn candidates(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(MESSAGE, CHANGE, bytes.get(CHECKSUM_BYTES..).unwrap_or_default())
}

pub enum Content<'a> {
    Message(TopicId, Record<'a>),
    Change(&'a [u8]),
    Filler,
    /// An intact record of a kind that a later release added.
    Unknown(u8),
}

impl Content<'_> {
    /// The change that this is, if any, or else why this build must refuse the record.
    pub fn change(&self) -> Result<Option<Change>, String> {
        match *self {
            Self::Message(..) | Self::Filler => Ok(None),
            Self::Change(bytes) => Change::decode(bytes).map(Some).map_err(|why| match why {
                Unreadable::Malformed => "holds a change that only a later release can read".into(),
                Unreadable::Unknown(..) => why.to_string(),
            }),
            Self::Unknown(kind) => {
                Err(format!("holds a record of kind {kind}, from a later release"))
            }
        }
    }
}

/// A record that passed its checksum.
pub struct Opened<'a> {
    pub content: Content<'a>,
    pub checksum: u32,
    /// The record's length with its envelope.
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
            FILLER => Content::Filler,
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
    use crate::message::Timestamp;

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
            half_offset: Default::default(),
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
        let place = (QueueKey { topic: TopicId(7), queue: 1 }, QueueOffset(3));
        assert_eq!(glance(&bytes, at).unwrap().message, Some(place));
        assert!(open(&bytes, at + 1, salt).is_none());
        assert!(open(&bytes, at, Salt(98)).is_none());
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&flipped, at, salt).is_none(), "bit {bit}");
        }
    }
}
