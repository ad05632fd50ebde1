//! A stored record as the message that a gRPC client gets.

use bytes::Bytes;
use md5::{Digest as _, Md5};

use crate::client::compression::{COMPRESSED, inflate};
use crate::message::decimal::decimal;
use crate::message::names::DEAD_LETTER_PREFIX;
use crate::message::properties::{self, Pair, is_system};
use crate::message::record::{self, Record, offset_id};
use crate::protocol::grpc::*;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn is_compressed(record: &Record) -> bool {
    record.sys_flag() & COMPRESSED != 0
}

/// The message of a record, without what belongs to one delivery of it.
pub fn message(bytes: &Bytes) -> Message {
    let record = Record::stored(bytes);
    let (mut system, user_properties) = read_properties(&record);
    let stamps = record.stamps();
    if system.message_id.is_empty() {
        system.message_id = offset_id(&record.store_host(), stamps.log_offset);
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host().address().ip().to_string();
    }
    if let Some(origin) = &mut system.dead_letter_queue {
        origin.message_id.clone_from(&system.message_id);
    }
    // Only a plain body suits every client. One that cannot be unpacked goes out as it is stored.
    let stored = bytes.slice_ref(record.body());
    let (body, encoding) = match inflate(stored.clone(), record.sys_flag(), record::MAX_BYTES) {
        Ok(body) => (body, Encoding::Identity),
        Err(_) => (stored, Encoding::Gzip),
    };
    // Clients differ in how they write a CRC, and most log each message that has no digest.
    let mut checksum = [0; 32];
    hex::encode_to_slice(Md5::digest(&body), &mut checksum).expect("a digest has 16 bytes");
    checksum.make_ascii_uppercase();
    let system = SystemProperties {
        body_digest: Some(Digest { kind: DigestType::Md5.into(), checksum: text(&checksum) }),
        body_encoding: encoding.into(),
        born_timestamp: Some(Time::from_millis(record.born_at())),
        store_timestamp: Some(Time::from_millis(stamps.stored_at.0 as i64)),
        store_host: record.store_host().address().to_string(),
        queue_id: record.queue().cast_signed(),
        queue_offset: Some(stamps.queue_offset.0 as i64),
        delivery_attempt: Some(1),
        ..system
    };
    Message {
        topic: Some(record.topic_name().into()),
        user_properties,
        system_properties: Some(system),
        body,
    }
}

fn read_properties(record: &Record) -> (SystemProperties, Vec<Property>) {
    let (mut system, mut user) = (SystemProperties::default(), Vec::new());
    let (mut is_transaction, mut is_delayed, mut origin) = (false, false, None);
    for Pair { name, value } in properties::pairs(record.properties()) {
        let filled = || Some(text(value)).filter(|it| !it.is_empty());
        match name {
            b"UNIQ_KEY" => system.message_id = text(value),
            b"TAGS" => system.tag = filled(),
            b"KEYS" => {
                system.keys = value
                    .split(|byte| *byte == b' ')
                    .filter(|it| !it.is_empty())
                    .map(text)
                    .collect()
            }
            b"__BORNHOST" => system.born_host = text(value),
            b"__SHARDINGKEY" => system.message_group = filled(),
            b"TRACE_CONTEXT" => system.trace_context = filled(),
            b"_SYS_MSG_PRIORITY_" => {
                system.priority = decimal(value).and_then(|it| it.try_into().ok())
            }
            b"TIMER_DELIVER_MS" | b"TIMER_OUT_MS" => {
                system.delivery_timestamp = decimal(value).map(Time::from_millis)
            }
            b"DELAY" => is_delayed = decimal(value).is_some_and(|level| level > 0),
            b"TRAN_MSG" => is_transaction = value.eq_ignore_ascii_case(b"true"),
            b"RETRY_TOPIC" => origin = filled(),
            _ => {}
        }
        if !is_system(name) {
            user.push(Property { name: text(name), value: text(value) });
        }
    }
    let kind = if record.topic().starts_with(DEAD_LETTER_PREFIX.as_bytes()) {
        system.dead_letter_queue =
            origin.map(|topic| DeadLetterQueue { topic, message_id: String::new() });
        system.delivery_timestamp = None;
        MessageType::Normal
    } else if is_transaction {
        MessageType::Transaction
    } else if is_delayed || system.delivery_timestamp.is_some() {
        MessageType::Delay
    } else if system.message_group.is_some() {
        MessageType::Fifo
    } else if system.priority.is_some() {
        MessageType::Priority
    } else {
        MessageType::Normal
    };
    system.set_message_type(kind);
    (system, user)
}
