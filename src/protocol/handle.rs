//! The text by which a consumer names a message that it has got by POP, and the JSON of many such.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::bodies::{number_or_text, or_default};
use crate::message::names::RETRY_PREFIX;

/// The `reviveQid` of an ordered POP.
pub const ORDERED: i64 = 999;

/// Clients build this from a POP's reply. It is the property `POP_CK`, and the field `extraInfo`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HandleText<'a> {
    pub start_offset: u64,
    pub pop_time: u64,
    pub invisible_ms: u64,
    /// Apache's broker names a queue of its own here. Clients only pass the number back.
    pub revive_queue: i64,
    /// 0 for a plain topic, or the version of a retry topic's name.
    pub source: u8,
    pub broker: &'a str,
    pub queue: i64,
    pub offset: u64,
}

/// The `source` that clients take from a record's topic.
pub fn source_of(topic: &[u8]) -> u8 {
    topic.starts_with(RETRY_PREFIX.as_bytes()).into()
}

/// The number after `key` in one of the lists of a POP's reply.
pub fn list_entry(list: &str, key: &str) -> Option<u64> {
    list.split(';').find_map(|entry| entry.strip_prefix(key)?.parse().ok())
}

impl<'a> HandleText<'a> {
    /// Apache's proxy adds a ninth part, which is ignored.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        fn number<T: FromStr>(part: Option<&str>) -> Option<T> {
            part?.parse().ok()
        }
        // The search for a single character is made for long texts, and is slow on these short parts.
        let mut parts = text.split([' ']);
        Some(Self {
            start_offset: number(parts.next())?,
            pop_time: number(parts.next())?,
            invisible_ms: number(parts.next())?,
            revive_queue: number(parts.next())?,
            source: number(parts.next())?,
            broker: parts.next()?,
            queue: number(parts.next())?,
            offset: number(parts.next())?,
        })
    }
}

impl fmt::Display for HandleText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start_offset, pop_time, invisible_ms, revive_queue, .. } = self;
        let Self { source, broker, queue, offset, .. } = self;
        write!(
            f,
            "{start_offset} {pop_time} {invisible_ms} {revive_queue} {source} {broker} {queue} {offset}"
        )
    }
}

/// The body of a batch of acks.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AckBatch {
    #[serde(deserialize_with = "or_default")]
    pub acks: Vec<AckEntry>,
    pub broker_name: Option<String>,
}

/// Messages of one POP from one queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct AckEntry {
    /// In Base64. Bit `i`, lowest first, stands for the offset `start_offset + i`.
    #[serde(rename = "b")]
    pub bits: String,
    #[serde(rename = "c")]
    pub group: String,
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "q")]
    pub queue: i64,
    #[serde(rename = "so")]
    pub start_offset: u64,
    #[serde(rename = "pt")]
    pub pop_time: u64,
    #[serde(rename = "it")]
    pub invisible_ms: u64,
    #[serde(rename = "rq")]
    pub revive_queue: i64,
    #[serde(rename = "r", deserialize_with = "number_or_text")]
    pub source: i64,
}
