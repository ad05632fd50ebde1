//! Frames, their types and flags, and the codes of errors.

use bytes::{Buf, BufMut};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEAD_BYTES: usize = 9;
/// What either side may send unless the other allows more.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 10;
pub const FIRST_WINDOW: i64 = 65_535;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const HAS_PRIORITY: u8 = 0x20;

pub const MAX_CONCURRENT_STREAMS: u16 = 3;
pub const INITIAL_WINDOW_SIZE: u16 = 4;
pub const MAX_HEADER_LIST_SIZE: u16 = 6;

pub const NO_ERROR: u32 = 0;
pub const PROTOCOL_ERROR: u32 = 1;
pub const FLOW_CONTROL_ERROR: u32 = 3;
pub const FRAME_SIZE_ERROR: u32 = 6;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;
pub const COMPRESSION_ERROR: u32 = 9;

/// What ends a connection: the code for its GOAWAY, and the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{1}")]
pub struct Violation(pub u32, pub &'static str);

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `input`, once it is whole.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Violation> {
        let Some(&[a, b, c, kind, flags, ref id @ ..]) = input.first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let (length, stream) =
            (u32::from_be_bytes([0, a, b, c]) as usize, u32::from_be_bytes(*id) & !(1 << 31));
        if length > MAX_PAYLOAD_BYTES {
            return Err(Violation(FRAME_SIZE_ERROR, "a frame is over 16 KiB"));
        }
        let whole = input.split_off(..HEAD_BYTES + length);
        Ok(whole.map(|whole| Self { kind, flags, stream, payload: &whole[HEAD_BYTES..] }))
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of DATA or HEADERS, without its padding and its priority.
    #[inline]
    pub fn content(&self) -> Result<&'a [u8], Violation> {
        let padding = if self.has(PADDED) { self.payload.first().copied().unwrap_or(0) } else { 0 };
        let start = usize::from(self.has(PADDED))
            + if self.kind == HEADERS && self.has(HAS_PRIORITY) { 5 } else { 0 };
        let content = self
            .payload
            .len()
            .checked_sub(padding.into())
            .and_then(|end| self.payload.get(start..end));
        content.ok_or(Violation(PROTOCOL_ERROR, "a frame is shorter than its padding"))
    }

    /// The payload of WINDOW_UPDATE or RST_STREAM.
    pub fn number(&self) -> Result<u32, Violation> {
        self.payload
            .try_into()
            .map(u32::from_be_bytes)
            .map_err(|_| Violation(FRAME_SIZE_ERROR, "a frame has the wrong length"))
    }

    /// The names and values in SETTINGS.
    pub fn settings(&self) -> impl Iterator<Item = (u16, u32)> {
        self.payload.chunks_exact(6).map(|mut entry| (entry.get_u16(), entry.get_u32()))
    }
}

#[inline]
pub fn write(kind: u8, flags: u8, stream: u32, payload: &[u8], out: &mut Vec<u8>) {
    let ([_, a, b, c], [d, e, f, g]) = ((payload.len() as u32).to_be_bytes(), stream.to_be_bytes());
    out.extend_from_slice(&[a, b, c, kind, flags, d, e, f, g]);
    out.extend_from_slice(payload);
}

pub fn write_settings(settings: &[(u16, u32)], out: &mut Vec<u8>) {
    let mut payload = Vec::new();
    for (name, value) in settings {
        payload.put_u16(*name);
        payload.put_u32(*value);
    }
    write(SETTINGS, 0, 0, &payload, out);
}

/// Writes as much of `bytes` as both `windows` allow, and returns how much that is. The frame with
/// the last byte gets `last_flags`.
#[inline]
pub fn write_data(
    stream: u32,
    bytes: &[u8],
    last_flags: u8,
    windows: [&mut i64; 2],
    out: &mut Vec<u8>,
) -> usize {
    let count = bytes.len().min((*windows[0]).min(*windows[1]).max(0) as usize);
    windows.into_iter().for_each(|window| *window -= count as i64);
    let mut left = bytes.len();
    for chunk in bytes[..count].chunks(MAX_PAYLOAD_BYTES) {
        left -= chunk.len();
        write(DATA, if left == 0 { last_flags } else { 0 }, stream, chunk, out);
    }
    count
}
