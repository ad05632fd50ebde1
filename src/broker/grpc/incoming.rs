//! Checks the messages of a send against the limits of Apache's proxy, and writes their properties
//! as that stores them.

use std::io::Read;

use bytes::Bytes;
use prost::Message as _;

use super::errors::{Outcome, ensure, no_lite_topics};
use crate::broker::api::Error;
use crate::message::Timestamp;
use crate::message::properties::{self, is_system};
use crate::protocol::grpc::{
    Code, Encoding, Message, MessageType, Property, SendMessageRequest, Status, SystemProperties,
};

const MAX_MESSAGES: usize = 1024;
/// What a send may have beside its bodies.
pub const MAX_OVERHEAD_BYTES: usize = 1 << 20;
/// A longer request is measured before it is decoded, since empty fields take far more in memory.
const UNMEASURED_BYTES: usize = 8 << 10;
const MAX_USER_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 << 10;
const MAX_GROUP_BYTES: usize = 63;
/// For a message's id, its host and its trace context.
const MAX_LABEL_BYTES: usize = 1024;
const MAX_DELAY_MS: i64 = 24 * 3_600_000;
const MAX_RECOVERY_SECONDS: i64 = 3600;

/// A send, with nothing of its messages.
#[derive(prost::Message)]
struct Count {
    #[prost(message, repeated, tag = 1)]
    messages: Vec<()>,
}

/// A send, with only its bodies.
#[derive(prost::Message)]
struct Bodies {
    #[prost(message, repeated, tag = 1)]
    messages: Vec<Body>,
}

#[derive(prost::Message)]
struct Body {
    #[prost(bytes = "bytes", tag = 4)]
    bytes: Bytes,
}

/// Decodes a send, and unpacks its bodies, since Remoting clients cannot read gzip. `charge` is told
/// when that takes more memory.
pub fn decode(
    bytes: Bytes,
    max_body_bytes: usize,
    mut charge: impl FnMut(usize) -> Result<(), Error>,
) -> Outcome<SendMessageRequest> {
    let (malformed, mut memory) = (|why| Status::new(Code::BadRequest, why), bytes.len());
    let check_count = |count| {
        ensure(
            count <= MAX_MESSAGES,
            Code::PayloadTooLarge,
            format_args!("a send has a limit of {MAX_MESSAGES} messages"),
        )
    };
    if bytes.len() > UNMEASURED_BYTES {
        check_count(Count::decode(bytes.clone()).map_err(malformed)?.messages.len())?;
        let bodies = Bodies::decode(bytes.clone()).map_err(malformed)?.messages;
        let overhead = bytes.len() - bodies.iter().map(|it| it.bytes.len()).sum::<usize>();
        ensure(
            overhead <= MAX_OVERHEAD_BYTES,
            Code::MessagePropertiesTooLarge,
            "a send has a limit of 1 MiB beside its bodies",
        )?;
    }
    // Most sends have one message, and a vector that grows by itself begins with room for four.
    let mut request = SendMessageRequest { messages: Vec::with_capacity(1) };
    request.merge(bytes).map_err(malformed)?;
    check_count(request.messages.len())?;
    let mut total = 0;
    for Message { system_properties: system, body, .. } in &mut request.messages {
        if let Some(system) = system.as_mut().filter(|it| it.body_encoding() == Encoding::Gzip) {
            let (mut unpacked, room) = (Vec::new(), max_body_bytes - total + 1);
            flate2::read::GzDecoder::new(&body[..])
                .take(room as u64)
                .read_to_end(&mut unpacked)
                .map_err(|why| {
                    Status::new(
                        Code::MessageCorrupted,
                        format_args!("the body is not in gzip: {why}"),
                    )
                })?;
            memory += unpacked.capacity();
            charge(memory)?;
            (*body, system.body_encoding) = (unpacked.into(), Encoding::Identity.into());
        }
        total += body.len();
        let why = format_args!(
            "the body is at least {total} bytes long, and the limit is {max_body_bytes} (--max-message-size)"
        );
        ensure(total <= max_body_bytes, Code::MessageBodyTooLarge, why)?;
    }
    Ok(request)
}

/// As at Apache's proxy, the fields decide, and the stated type only marks a transaction.
pub fn message_type(system: &SystemProperties) -> MessageType {
    match system {
        _ if system.message_type() == MessageType::Transaction => MessageType::Transaction,
        SystemProperties { delivery_timestamp: Some(_), .. } => MessageType::Delay,
        _ if !system.message_group().is_empty() => MessageType::Fifo,
        SystemProperties { priority: Some(_), .. } => MessageType::Priority,
        _ => MessageType::Normal,
    }
}

/// No control character may pass, because two of them separate the stored properties.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(char::is_control)
}

fn is_word(text: &str) -> bool {
    is_plain(text) && !text.trim().is_empty()
}

/// Returns the message's system properties.
pub fn check(message: &Message, now: Timestamp) -> Outcome<&SystemProperties> {
    let system = message.system_properties.as_ref().filter(|it| !it.message_id.is_empty());
    let system =
        system.ok_or_else(|| Status::new(Code::IllegalMessageId, "the message has no id"))?;
    ensure(!message.body.is_empty(), Code::MessageBodyEmpty, Error::EmptyBody)?;
    let (user, tag, group) = (&message.user_properties, system.tag(), system.message_group());
    let texts = user.iter().flat_map(|it| [&it.name, &it.value]).chain(&system.keys);
    let bytes = tag.len() + texts.map(String::len).sum::<usize>();
    ensure(
        user.len() <= MAX_USER_PROPERTIES && bytes <= MAX_PROPERTY_BYTES,
        Code::MessagePropertiesTooLarge,
        format_args!(
            "a message has a limit of {MAX_USER_PROPERTIES} properties, and of {MAX_PROPERTY_BYTES} bytes for them with its tag and keys"
        ),
    )?;
    for Property { name, value } in user {
        let code = Code::IllegalMessagePropertyKey;
        ensure(
            !is_system(name.as_bytes()),
            code,
            format_args!("the property {name} is the broker's"),
        )?;
        let why = format_args!("the property {name:?} has no name, or has a control character");
        ensure(!name.is_empty() && is_plain(name) && is_plain(value), code, why)?;
    }
    let is_label = |text: &str| is_plain(text) && text.len() <= MAX_LABEL_BYTES;
    let delay_ms =
        system.delivery_timestamp.as_ref().map_or(0, |it| it.millis().saturating_sub(now.0 as i64));
    let recovery =
        system.orphaned_transaction_recovery_duration.as_ref().map_or(0, |it| it.seconds);
    let rules = [
        (
            tag.is_empty() || (is_word(tag) && !tag.contains('|')),
            Code::IllegalMessageTag,
            "a tag cannot be blank, or have | or a control character",
        ),
        (
            system.keys.iter().all(|key| is_word(key)),
            Code::IllegalMessageKey,
            "a key cannot be blank, or have a control character",
        ),
        (
            group.is_empty() || (is_word(group) && group.len() <= MAX_GROUP_BYTES),
            Code::IllegalMessageGroup,
            "a message group has up to 63 bytes, and cannot be blank, or have a control character",
        ),
        (
            is_label(&system.message_id),
            Code::IllegalMessageId,
            "a message's id has up to 1,024 bytes, and no control character",
        ),
        (
            is_label(&system.born_host) && is_label(system.trace_context()),
            Code::BadRequest,
            "a host and a trace context have up to 1,024 bytes, and no control character",
        ),
        (
            delay_ms <= MAX_DELAY_MS,
            Code::IllegalDeliveryTime,
            "a message can be delayed by at most 24 hours",
        ),
        (
            recovery <= MAX_RECOVERY_SECONDS,
            Code::BadRequest,
            "a transaction's first check can be put off by at most an hour",
        ),
        (system.priority() >= 0, Code::BadRequest, "a priority cannot be negative"),
    ];
    rules.into_iter().try_for_each(|(holds, code, why)| ensure(holds, code, why))?;
    if system.lite_topic().is_empty() { Ok(system) } else { Err(no_lite_topics()) }
}

pub fn stored_properties(
    topic: &str,
    user: &[Property],
    system: &SystemProperties,
    born_at: i64,
) -> Vec<u8> {
    let (mut text, mut number) = (Vec::with_capacity(256), itoa::Buffer::new());
    user.iter().for_each(|it| properties::push(&mut text, it.name.as_bytes(), it.value.as_bytes()));
    let mut put = |name: &str, value: &str| {
        if !value.is_empty() {
            properties::push(&mut text, name.as_bytes(), value.as_bytes());
        }
    };
    put("UNIQ_KEY", &system.message_id);
    put("TAGS", system.tag());
    put("KEYS", &system.keys.join(" "));
    put("__SHARDINGKEY", system.message_group());
    put("TRACE_CONTEXT", system.trace_context());
    put("__BORNHOST", &system.born_host);
    put("BORN_TIMESTAMP", number.format(born_at));
    put("PGROUP", topic);
    if let Some(time) = &system.delivery_timestamp {
        put("TIMER_DELIVER_MS", number.format(time.millis()));
    }
    if let Some(priority) = system.priority {
        put("_SYS_MSG_PRIORITY_", number.format(priority));
    }
    if system.message_type() == MessageType::Transaction {
        put("TRAN_MSG", "true");
        if let Some(time) = &system.orphaned_transaction_recovery_duration {
            put("CHECK_IMMUNITY_TIME_IN_SECONDS", number.format(time.seconds));
        }
    }
    text
}
