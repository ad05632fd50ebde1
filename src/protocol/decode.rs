//! Cuts a byte stream into frames, and frames into commands, without allocating for each.

use bytes::Buf;

use super::template::Template;
use super::{Command, Encoding, Head, MAX_FRAME_BYTES, compact, json};
use crate::message::record::be_u32;

/// Real requests have under 30 fields.
const MAX_FIELDS: usize = 256;
/// The names of a compact send's fields. Each has a place of its own, and needs no search.
pub(super) const LETTERS: &[u8; 14] = b"abcdefghijklmn";
/// Room for unescaped text that a decoder keeps between frames.
const KEPT_BYTES: usize = 64 << 10;

/// A stream that cannot be read any further. The connection is closed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is outside the limits of 8 bytes to 16 MiB")]
    Length(u64),
    #[error("the header is longer than its frame")]
    HeaderLength,
    #[error("header encoding {0} is neither JSON (0) nor binary (1)")]
    Encoding(u8),
    #[error("the binary header is cut short")]
    Binary,
    #[error("the JSON header is malformed at byte {0}")]
    Json(usize),
    #[error("the header has more than {MAX_FIELDS} fields")]
    TooManyFields,
}

/// The length of the frame that `stream` starts with, once its prefix has arrived.
#[inline]
pub fn frame_len(stream: &[u8]) -> Result<Option<usize>, FrameError> {
    let Some(prefix) = stream.first_chunk() else { return Ok(None) };
    let length = u64::from(u32::from_be_bytes(*prefix)) + 4;
    if (8..=MAX_FRAME_BYTES as u64).contains(&length) {
        Ok(Some(length as usize))
    } else {
        Err(FrameError::Length(length))
    }
}

/// A piece of text: in the header itself or, if it held escapes, in the decoder. It is one word,
/// so that it travels in a register.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span(u64);

impl Span {
    const UNESCAPED: u64 = 1 << 63;

    #[inline]
    pub fn of(start: usize, end: usize) -> Self {
        Self((start as u64) << 32 | (end - start) as u64)
    }

    #[inline]
    pub fn of_unescaped(start: usize, end: usize) -> Self {
        Self(Self::of(start, end).0 | Self::UNESCAPED)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub fn is_unescaped(self) -> bool {
        self.0 & Self::UNESCAPED != 0
    }

    /// The same text in the header, `shift` bytes further on. The shift wraps to go back, and an
    /// empty span must not be resolved afterwards.
    #[inline]
    pub fn moved(self, shift: usize) -> Self {
        Self(self.0.wrapping_add((shift as u64) << 32))
    }

    #[inline]
    fn start(self) -> usize {
        ((self.0 & !Self::UNESCAPED) >> 32) as usize
    }

    #[inline]
    fn end(self) -> usize {
        self.start() + self.len()
    }

    #[inline]
    pub fn resolve<'a>(self, header: &'a [u8], unescaped: &'a [u8]) -> &'a [u8] {
        &(if self.is_unescaped() { unescaped } else { header })[self.start()..self.end()]
    }
}

/// Scratch space that is reused from frame to frame.
#[derive(Debug, Default)]
pub struct Decoder {
    pub(super) letters: [Span; LETTERS.len()],
    pub(super) fields: Vec<(Span, Span)>,
    pub(super) unescaped: Vec<u8>,
    pub(super) remark: Span,
    pub(super) template: Template,
}

impl Decoder {
    /// Decodes one whole frame, as measured by [`frame_len`].
    #[inline(always)]
    pub fn decode<'a>(&'a mut self, frame: &'a [u8]) -> Result<Command<'a>, FrameError> {
        let rest = frame.get(8..).ok_or(FrameError::Length(frame.len() as u64))?;
        let header_len = (be_u32(frame, 4) & 0x00FF_FFFF) as usize;
        let (header, body) = rest.split_at_checked(header_len).ok_or(FrameError::HeaderLength)?;
        self.clear();
        let head = match frame[4] {
            0 => match self.template.parse(header, &mut self.letters, &mut self.unescaped) {
                Some(head) => head,
                None => self.json(header)?,
            },
            1 => self.binary(header)?,
            other => return Err(FrameError::Encoding(other)),
        };
        Ok(self.command(head, header, body))
    }

    #[inline(never)]
    fn json(&mut self, header: &[u8]) -> Result<Head, FrameError> {
        self.clear();
        let Some((head, variables)) = compact::parse(header, self) else {
            self.clear();
            return json::parse(header, self);
        };
        if let Some(variables) = variables.filter(|_| self.remark.len() == 0) {
            self.template.learn(header, variables, head, &self.letters);
        }
        Ok(head)
    }

    #[inline]
    fn clear(&mut self) {
        self.letters = Default::default();
        self.fields.clear();
        self.unescaped.clear();
        self.unescaped.shrink_to(KEPT_BYTES);
        self.remark = Span::default();
    }

    #[inline]
    pub(super) fn command<'a>(
        &'a self,
        head: Head,
        header: &'a [u8],
        body: &'a [u8],
    ) -> Command<'a> {
        Command { head, body, header, decoder: self }
    }

    #[inline]
    pub(super) fn push_field(
        &mut self,
        header: &[u8],
        name: Span,
        value: Span,
    ) -> Result<(), FrameError> {
        if let &[letter @ b'a'..=b'n'] = name.resolve(header, &self.unescaped) {
            self.letters[usize::from(letter - b'a')] = value;
        } else if self.fields.len() == MAX_FIELDS {
            return Err(FrameError::TooManyFields);
        } else if value.len() > 0 {
            self.fields.push((name, value));
        }
        Ok(())
    }

    fn binary(&mut self, header: &[u8]) -> Result<Head, FrameError> {
        let mut fixed = header.get(..13).ok_or(FrameError::Binary)?;
        let (code, _language, version) = (fixed.get_i16(), fixed.get_u8(), fixed.get_i16());
        let (opaque, flag) = (fixed.get_i32(), fixed.get_i32());
        self.remark = prefixed(header, 13, 4)?;
        let fields = prefixed(header, self.remark.end(), 4)?;
        let header = &header[..fields.end()];
        let mut at = fields.start();
        while at < fields.end() {
            let name = prefixed(header, at, 2)?;
            let value = prefixed(header, name.end(), 4)?;
            self.push_field(header, name, value)?;
            at = value.end();
        }
        let (code, version) = (code.into(), version.into());
        Ok(Head { code, flag, opaque, version, encoding: Encoding::Binary })
    }
}

/// The bytes that follow a length of `width` bytes at `at`.
#[inline]
fn prefixed(header: &[u8], at: usize, width: usize) -> Result<Span, FrameError> {
    let start = at + width;
    let length = header.get(at..start).ok_or(FrameError::Binary)?.get_uint(width);
    let end = start + length as usize;
    if end <= header.len() { Ok(Span::of(start, end)) } else { Err(FrameError::Binary) }
}
