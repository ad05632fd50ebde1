//! gRPC's framing: each message follows a byte that says whether it is compressed, and its length.

use std::time::Duration;

use bytes::BufMut;

pub const PREFIX_BYTES: usize = 5;
pub const CONTENT_TYPE: &str = "application/grpc";

pub fn write(message: &impl prost::Message, out: &mut Vec<u8>) {
    let length = message.encoded_len();
    out.reserve(PREFIX_BYTES + length);
    out.put_u8(0);
    out.put_u32(length as u32);
    message.encode_raw(out);
}

pub fn framed(message: &impl prost::Message) -> Vec<u8> {
    let mut out = Vec::new();
    write(message, &mut out);
    out
}

/// The length of the first message of `input` with its prefix, once the prefix is there.
pub fn length(input: &[u8]) -> Option<usize> {
    let [_, length @ ..] = *input.first_chunk::<PREFIX_BYTES>()?;
    Some(PREFIX_BYTES + u32::from_be_bytes(length) as usize)
}

/// The whole messages at the start of `input`, without their prefixes.
pub fn messages(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || Some(&input.split_off(..length(input)?)?[PREFIX_BYTES..]))
}

/// Reads the header `grpc-timeout`: up to eight digits, and a unit.
pub fn timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanos: u64 = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1000,
        "n" => 1,
        _ => return None,
    };
    Some(Duration::from_nanos(nanos.saturating_mul(digits.parse().ok()?)))
}
