//! A message or a batch, checked and ready for the wire.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{BufMut, Bytes};

use crate::client::cluster::entropy;
use crate::client::message::Placement;
use crate::client::{Error, Message, compression};
use crate::message::{Timestamp, ids, names, properties};
use crate::protocol::{Encoding, FrameWriter, Head, MAX_FRAME_BYTES, RequestCode};

/// The number of queues that a send asks for if it creates its topic. Java asks for the same.
pub(super) const NEW_TOPIC_QUEUES: u32 = 4;
/// Leaves room for any header. A longer frame would cost the connection, and all that is on it.
const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES - (64 << 10);
const ID_PROPERTY: &[u8] = b"UNIQ_KEY";
const ID_PAIR_BYTES: usize = ID_PROPERTY.len() + size_of::<Id>() + 2;

/// 32 hexadecimal digits.
#[derive(Clone, Copy)]
pub(super) struct Id([[u8; 16]; 2]);

impl Id {
    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(self.0.as_flattened()).expect("digits are ASCII")
    }

    fn write(&self, out: &mut Vec<u8>) {
        properties::push(out, ID_PROPERTY, self.0.as_flattened());
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[derive(Debug)]
pub(super) struct Ids {
    producer: u64,
    count: AtomicU64,
}

impl Ids {
    pub(super) fn new() -> Self {
        Self { producer: entropy(), count: AtomicU64::new(0) }
    }

    /// Java's tools first read an id as an address and connect to it, so bytes 4 to 7 are no valid
    /// port. The tools then search from the time of the month in bytes 10 to 13, so those are 0.
    pub(super) fn next(&self) -> Id {
        const NO_PORT: u64 = 1 << 30;
        let count = self.count.fetch_add(1, Relaxed);
        let high = self.producer.wrapping_add(count >> 32) | NO_PORT;
        Id([ids::hex(high), ids::hex((count >> 16) << 48 | count & 0xFFFF)])
    }
}

pub(super) struct EncodedSend {
    pub topic: String,
    pub placement: Placement,
    pub id: Id,
    pub sys_flag: u32,
    is_batch: bool,
    born_at: Timestamp,
    properties: Vec<u8>,
    body: Bytes,
}

impl EncodedSend {
    pub(super) fn single(
        message: Message,
        ids: &Ids,
        compress_above: Option<usize>,
    ) -> Result<Self, Error> {
        check(&message)?;
        let Message { topic, body, properties, placement, .. } = message;
        // Before compression, or consumers might refuse to inflate what was stored.
        check_length(body.len())?;
        let is_large = compress_above.is_some_and(|bytes| body.len() > bytes);
        let packed = is_large.then(|| compression::deflate(&body)).flatten();
        let (body, sys_flag) = packed.unwrap_or((body, 0));
        let (id, born_at) = (ids.next(), Timestamp::now());
        Ok(Self { topic, placement, id, sys_flag, is_batch: false, born_at, properties, body })
    }

    /// The batch and the ids of its messages, or `None` if it has none.
    pub(super) fn batch(
        messages: impl IntoIterator<Item = Message>,
        ids: &Ids,
    ) -> Result<Option<(Self, Vec<Id>)>, Error> {
        let mut messages = messages.into_iter().peekable();
        let Some(first) = messages.peek() else { return Ok(None) };
        let (topic, placement) = (first.topic.clone(), first.placement.clone());
        let (mut body, mut entries) = (Vec::new(), Vec::new());
        for message in messages {
            check(&message)?;
            if message.topic != topic || message.placement != placement || message.is_delayed {
                return Err(Error::invalid(
                    "a batch has one topic, one sharding key or queue, and no delays",
                ));
            }
            let properties_len = message.properties.len() + ID_PAIR_BYTES;
            let length = 22 + message.body.len() + properties_len;
            check_length(body.len() + length)?;
            body.put_u32(length as u32);
            // The magic number, the CRC and the flag.
            body.put_bytes(0, 12);
            body.put_u32(message.body.len() as u32);
            body.put_slice(&message.body);
            body.put_u16(properties_len as u16);
            body.put_slice(&message.properties);
            let id = ids.next();
            id.write(&mut body);
            entries.push(id);
        }
        let encoded = Self {
            topic,
            placement,
            id: ids.next(),
            sys_flag: 0,
            is_batch: true,
            born_at: Timestamp::now(),
            properties: Vec::new(),
            body: body.into(),
        };
        Ok(Some((encoded, entries)))
    }

    pub(super) fn len(&self) -> usize {
        self.body.len() + self.properties.len()
    }

    /// Under a binary header, in which properties need no escaping.
    pub(super) fn write(&self, group: &str, queue: u32, opaque: i32, out: &mut Vec<u8>) {
        let code = if self.is_batch { RequestCode::SEND_BATCH } else { RequestCode::SEND_COMPACT };
        let head = Head { encoding: Encoding::Binary, ..Head::request(code, opaque) };
        FrameWriter::new(out, head)
            .plain("a", group.as_bytes())
            .plain("b", self.topic.as_bytes())
            .plain("c", names::TEMPLATE_TOPIC.as_bytes())
            .int("d", NEW_TOPIC_QUEUES)
            .int("e", queue)
            .int("f", self.sys_flag)
            .int("g", self.born_at.0)
            .int("h", 0)
            .plain_with("i", |out| {
                out.extend_from_slice(&self.properties);
                self.id.write(out);
            })
            .plain("m", if self.is_batch { b"true" } else { b"false" })
            .finish(&self.body);
    }
}

/// The topic's name is checked when its route is looked up.
fn check(message: &Message) -> Result<(), Error> {
    const MAX: usize = properties::MAX_BYTES - ID_PAIR_BYTES;
    match (&message.flaw, message.properties.len()) {
        (Some(flaw), _) => Err(flaw.clone()),
        _ if message.body.is_empty() => Err(Error::invalid("the body is empty")),
        (_, ..=MAX) => Ok(()),
        (_, length) => Err(Error::invalid(format_args!(
            "the properties take {length} bytes, and the limit is {MAX}"
        ))),
    }
}

pub(super) fn check_length(length: usize) -> Result<(), Error> {
    match length {
        ..=MAX_BODY_BYTES => Ok(()),
        _ => {
            Err(Error::invalid(format_args!("a body of {length} bytes does not fit in a request")))
        }
    }
}
