//! Message properties: pairs written as `name 0x01 value 0x02`, with no escaping.

use super::search;

/// Clients read the length of the properties as a signed 16-bit number.
pub const MAX_BYTES: usize = i16::MAX as usize;

/// The properties that ask for a delay or a transaction, or say where such a message is to go.
pub const DEFERRING: [&str; 9] = [
    "DELAY",
    "TIMER_DELAY_SEC",
    "TIMER_DELAY_MS",
    "TIMER_DELIVER_MS",
    "TIMER_OUT_MS",
    "TRAN_MSG",
    "PGROUP",
    "REAL_TOPIC",
    "REAL_QID",
];
/// The properties that count a message's deliveries, or name one of them.
pub const OF_DELIVERY: [&str; 3] = ["RECONSUME_TIME", "MAX_RECONSUME_TIMES", "POP_CK"];

/// Whether a gRPC client can neither set this property nor read it among its own.
#[rustfmt::skip]
pub fn is_system(name: &[u8]) -> bool {
    matches!(
        name,
        b"1ST_POP_TIME" | b"ARRIVE_TIME" | b"BORN_TIMESTAMP" | b"BUYER_ID" | b"CLUSTER"
        | b"CONSUME_START_TIME" | b"CORRECTION_FLAG" | b"CORRELATION_ID" | b"DELAY"
        | b"DLQ_ORIGIN_MESSAGE_ID" | b"DLQ_ORIGIN_TOPIC" | b"DUP_INFO" | b"EXTEND_UNIQ_INFO"
        | b"INNER_MULTI_QUEUE_OFFSET" | b"INSTANCE_ID" | b"KEYS" | b"MAX_OFFSET"
        | b"MAX_RECONSUME_TIMES" | b"MIN_OFFSET" | b"MQ2_FLAG" | b"MSG_REGION" | b"MSG_TYPE"
        | b"ORIGIN_GROUP" | b"ORIGIN_MESSAGE_ID" | b"PGROUP" | b"POP_CK" | b"POP_CK_OFFSET"
        | b"PUSH_REPLY_TIME" | b"REAL_QID" | b"REAL_TOPIC" | b"RECONSUME_TIME"
        | b"REPLY_TO_CLIENT" | b"RETRY_TOPIC" | b"TAGS" | b"TIMER_DELAY_LEVEL" | b"TIMER_DELAY_MS"
        | b"TIMER_DELAY_SEC" | b"TIMER_DELIVER_MS" | b"TIMER_DEL_UNIQKEY" | b"TIMER_DEQUEUE_MS"
        | b"TIMER_ENQUEUE_MS" | b"TIMER_OUT_MS" | b"TIMER_ROLL_TIMES" | b"TRACE_ON"
        | b"TRANSFER_FLAG" | b"TRAN_MSG" | b"TRAN_PREPARED_QUEUE_OFFSET" | b"TTL" | b"UNIQ_KEY"
        | b"WAIT" | b"_SYS_MSG_PRIORITY_" | b"__BORNHOST" | b"__CRC32#" | b"__LITE_TOPIC"
    )
}

const NAME_END: u8 = 1;
pub const PAIR_END: u8 = 2;

/// One property, borrowed from the text that holds it.
#[derive(Debug, PartialEq, Eq)]
pub struct Pair<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
}

/// What lies between two terminators: a pair, unless it lacks the byte that ends a name.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    bytes: &'a [u8],
    /// Where the piece ends in the text.
    pub end: usize,
}

impl<'a> Piece<'a> {
    /// The value, if the piece has this name. With a constant `name`, this needs no search.
    #[inline(always)]
    pub fn named(self, name: &str) -> Option<&'a [u8]> {
        self.bytes.strip_prefix(name.as_bytes())?.strip_prefix(&[NAME_END])
    }

    #[inline(always)]
    pub fn pair(self) -> Option<Pair<'a>> {
        let split = search::either(self.bytes, 0, NAME_END, NAME_END)?;
        Some(Pair { name: &self.bytes[..split], value: &self.bytes[split + 1..] })
    }
}

/// The last piece may lack its terminator.
#[inline(always)]
pub fn pieces(text: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    let mut start = 0;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            if start >= text.len() {
                return None;
            }
            let end = search::either(text, start, PAIR_END, PAIR_END).unwrap_or(text.len());
            Some(Piece { bytes: &text[std::mem::replace(&mut start, end + 1)..end], end })
        },
    )
}

/// The well-formed pairs of `text`.
#[inline]
pub fn pairs(text: &[u8]) -> impl Iterator<Item = Pair<'_>> {
    pieces(text).filter_map(Piece::pair)
}

/// The value of a property. As in Java's map, the last of several wins.
#[inline(always)]
pub fn get<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    pieces(text).filter_map(|piece| piece.named(name)).last()
}

pub fn push(text: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    text.extend_from_slice(name);
    text.push(NAME_END);
    text.extend_from_slice(value);
    text.push(PAIR_END);
}

/// `text` with these properties set, or removed where the value is empty.
pub fn amended(text: &[u8], changes: &[(&str, &str)]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 128);
    let is_kept = |pair: &Pair| changes.iter().all(|(name, _)| name.as_bytes() != pair.name);
    pairs(text).filter(is_kept).for_each(|pair| push(&mut out, pair.name, pair.value));
    for (name, value) in changes.iter().filter(|(_, value)| !value.is_empty()) {
        push(&mut out, name.as_bytes(), value.as_bytes());
    }
    out
}

/// What brokers and clients note on a message, with the least needed first. A consumer's client
/// shows `RETRY_TOPIC` as the topic of a retried message.
const NOTES: [&str; 14] = [
    "MIN_OFFSET",
    "MAX_OFFSET",
    "CONSUME_START_TIME",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    "REAL_QID",
    "REAL_TOPIC",
    "DELAY",
    "WAIT",
    "MSG_REGION",
    "TRACE_ON",
    "CLUSTER",
    "ORIGIN_MESSAGE_ID",
    "RETRY_TOPIC",
];

/// Drops notes from the properties of a retry or a dead letter until they fit in a record. The
/// application's own properties stay, and they fitted in the original.
pub fn fitted(mut text: Vec<u8>) -> Vec<u8> {
    for name in NOTES {
        if text.len() > MAX_BYTES {
            text = amended(&text, &[(name, "")]);
        }
    }
    if text.len() > MAX_BYTES {
        // The original may have lacked the last terminator.
        text.pop_if(|last| *last == PAIR_END);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_terminator_is_optional_and_broken_pairs_are_skipped() {
        for text in [&b"a\x011\x02junk\x02b\x012\x02"[..], b"a\x011\x02\x02b\x012"] {
            let found: Vec<_> = pairs(text).map(|pair| (pair.name, pair.value)).collect();
            assert_eq!(found, [(&b"a"[..], &b"1"[..]), (b"b", b"2")]);
        }
        assert_eq!(get(b"a\x011\x02a\x012", "a"), Some(&b"2"[..]));
    }
}
