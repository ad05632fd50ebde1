//! Compressed headers (RFC 7541). The decoder keeps only the values of the names that it is asked
//! for, and of the others just their sizes.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Buf;
use httlib_huffman::DecoderSpeed;

use super::frame::{COMPRESSION_ERROR, Violation};

/// The first byte of a header that is in a table, that is to be added to one, and that is not.
pub const INDEXED: u8 = 0x80;
pub const REMEMBERED: u8 = 0x40;
pub const PASSING: u8 = 0;
/// The first byte of a change of the table's size, to 0 as it stands.
pub const RESIZE: u8 = 0x20;
/// The index of the newest entry of the dynamic table.
pub const FIRST_DYNAMIC: usize = STATIC_NAMES.len() + 1;

const TABLE_BYTES: usize = 4096;
const ENTRY_BYTES: usize = 32;
const HUFFMAN: u8 = 0x80;
const MALFORMED: Violation = Violation(COMPRESSION_ERROR, "the headers are malformed");

/// None of the static table's values is of use to gRPC, so they count as empty.
#[rustfmt::skip]
const STATIC_NAMES: [&str; 61] = [
    ":authority", ":method", ":method", ":path", ":path", ":scheme", ":scheme", ":status",
    ":status", ":status", ":status", ":status", ":status", ":status", "accept-charset",
    "accept-encoding", "accept-language", "accept-ranges", "accept", "access-control-allow-origin",
    "age", "allow", "authorization", "cache-control", "content-disposition", "content-encoding",
    "content-language", "content-length", "content-location", "content-range", "content-type",
    "cookie", "date", "etag", "expect", "expires", "from", "host", "if-match", "if-modified-since",
    "if-none-match", "if-range", "if-unmodified-since", "last-modified", "link", "location",
    "max-forwards", "proxy-authenticate", "proxy-authorization", "range", "referer", "refresh",
    "retry-after", "server", "set-cookie", "strict-transport-security", "transfer-encoding",
    "user-agent", "vary", "via", "www-authenticate",
];

/// A value for each of the wanted names, if the request has one.
pub type Values<const N: usize> = [Option<Rc<str>>; N];

#[derive(Clone, Copy)]
struct Name {
    /// Its place among the wanted names.
    slot: Option<usize>,
    bytes: usize,
}

struct Entry {
    name: Name,
    value: Option<Rc<str>>,
    bytes: usize,
}

pub struct Decoder<const N: usize> {
    wanted: &'static [&'static str; N],
    /// Newest first.
    table: VecDeque<Entry>,
    used_bytes: usize,
    limit_bytes: usize,
}

/// A string as it is sent.
struct Text<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

/// Takes a number that begins in the low `bits` of a byte.
#[inline]
fn number(block: &mut &[u8], bits: u8) -> Result<usize, Violation> {
    let (mask, mut next) =
        ((1 << bits) - 1, || block.try_get_u8().map(usize::from).map_err(|_| MALFORMED));
    let mut number = next()? & mask;
    if number < mask {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        number += (byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(MALFORMED)
}

impl<'a> Text<'a> {
    fn take(block: &mut &'a [u8]) -> Result<Self, Violation> {
        let is_huffman = block.first().is_some_and(|first| first & HUFFMAN != 0);
        let length = number(block, 7)?;
        Ok(Self { bytes: block.split_off(..length).ok_or(MALFORMED)?, is_huffman })
    }

    fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T, Violation> {
        if !self.is_huffman {
            return Ok(read(self.bytes));
        }
        let mut plain = Vec::with_capacity(self.bytes.len() * 2);
        httlib_huffman::decode(self.bytes, &mut plain, DecoderSpeed::FourBits)
            .map_err(|_| MALFORMED)?;
        Ok(read(&plain))
    }
}

impl<const N: usize> Decoder<N> {
    pub fn new(wanted: &'static [&'static str; N]) -> Self {
        Self { wanted, table: VecDeque::new(), used_bytes: 0, limit_bytes: TABLE_BYTES }
    }

    /// Reads one whole block. Of several headers with one name, the last counts.
    pub fn decode(&mut self, mut block: &[u8]) -> Result<Values<N>, Violation> {
        let (mut values, mut has_header) = ([const { None }; N], false);
        while let Some(&first) = block.first() {
            let (name, value) = match first {
                INDEXED.. => self.look_up(number(&mut block, 7)?)?,
                REMEMBERED.. => self.literal(&mut block, true)?,
                RESIZE.. => {
                    self.limit_bytes = Some(number(&mut block, 5)?)
                        .filter(|it| *it <= TABLE_BYTES && !has_header)
                        .ok_or(MALFORMED)?;
                    self.evict();
                    continue;
                }
                _ => self.literal(&mut block, false)?,
            };
            has_header = true;
            if let Some(slot) = name.slot {
                values[slot] = value;
            }
        }
        Ok(values)
    }

    fn name(&self, text: &[u8]) -> Name {
        Name { slot: self.wanted.iter().position(|it| it.as_bytes() == text), bytes: text.len() }
    }

    #[inline]
    fn look_up(&self, index: usize) -> Result<(Name, Option<Rc<str>>), Violation> {
        match index.checked_sub(FIRST_DYNAMIC) {
            Some(age) => self.table.get(age).map(|it| (it.name, it.value.clone())).ok_or(MALFORMED),
            None => Ok((
                self.name(STATIC_NAMES[index.checked_sub(1).ok_or(MALFORMED)?].as_bytes()),
                None,
            )),
        }
    }

    fn literal(
        &mut self,
        block: &mut &[u8],
        is_remembered: bool,
    ) -> Result<(Name, Option<Rc<str>>), Violation> {
        let name = match number(block, if is_remembered { 6 } else { 4 })? {
            0 => Text::take(block)?.read(|text| self.name(text))?,
            index => self.look_up(index)?.0,
        };
        let text = Text::take(block)?;
        if name.slot.is_none() && !is_remembered {
            return Ok((name, None));
        }
        let (value, length) =
            text.read(|it| (name.slot.map(|_| Rc::from(String::from_utf8_lossy(it))), it.len()))?;
        if is_remembered {
            let bytes = ENTRY_BYTES + name.bytes + length;
            self.table.push_front(Entry { name, value: value.clone(), bytes });
            self.used_bytes += bytes;
            self.evict();
        }
        Ok((name, value))
    }

    fn evict(&mut self) {
        while let Some(oldest) = self.table.pop_back_if(|_| self.used_bytes > self.limit_bytes) {
            self.used_bytes -= oldest.bytes;
        }
    }
}

/// Writes a number in the low seven bits of `first`, and in more bytes if need be.
pub fn write_number(first: u8, number: usize, out: &mut Vec<u8>) {
    out.push(first | number.min(0x7F) as u8);
    if let Some(rest) = number.checked_sub(0x7F) {
        prost::encode_length_delimiter(rest, out).expect("a vector grows");
    }
}

/// `kind` is [`REMEMBERED`] or [`PASSING`].
pub fn write_literal(kind: u8, name: &str, value: &str, out: &mut Vec<u8>) {
    out.push(kind);
    for text in [name, value] {
        write_number(0, text.len(), out);
        out.extend_from_slice(text.as_bytes());
    }
}
