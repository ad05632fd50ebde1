//! Cuts a byte stream into frames, and frames into commands, without allocating for each.

use bytes::Buf;

use super::command::Command;
use super::fields::{Fields, FrameError, Span};
use super::head::{Encoding, Head};
use super::template::Template;
use super::{compact, json};
use crate::message::record::be_u32;

/// The longest frame that clients accept, its length prefix included.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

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

/// Scratch space that is reused from frame to frame.
#[derive(Debug, Default)]
pub struct Decoder {
    fields: Fields,
    pub(super) template: Template,
}

impl Decoder {
    /// Decodes one whole frame, as measured by [`frame_len`].
    #[inline(always)]
    pub fn decode<'a>(&'a mut self, frame: &'a [u8]) -> Result<Command<'a>, FrameError> {
        let rest = frame.get(8..).ok_or(FrameError::Length(frame.len() as u64))?;
        let header_len = (be_u32(frame, 4) & 0x00FF_FFFF) as usize;
        let (header, body) = rest.split_at_checked(header_len).ok_or(FrameError::HeaderLength)?;
        self.fields.clear();
        let head = match frame[4] {
            0 => match self.template.parse(header, &mut self.fields) {
                Some(head) => head,
                None => self.json(header)?,
            },
            1 => self.binary(header)?,
            other => return Err(FrameError::Encoding(other)),
        };
        Ok(Command { head, body, header, decoded: &self.fields })
    }

    #[inline(never)]
    fn json(&mut self, header: &[u8]) -> Result<Head, FrameError> {
        self.fields.clear();
        let Some((head, variables)) = compact::parse(header, &mut self.fields) else {
            self.fields.clear();
            return json::parse(header, &mut self.fields);
        };
        if let Some(variables) = variables.filter(|_| self.fields.remark.len() == 0) {
            self.template.learn(header, variables, head, &self.fields.letters);
        }
        Ok(head)
    }

    fn binary(&mut self, header: &[u8]) -> Result<Head, FrameError> {
        let mut fixed = header.get(..13).ok_or(FrameError::Binary)?;
        let (code, _language, version) = (fixed.get_i16(), fixed.get_u8(), fixed.get_i16());
        let (opaque, flag) = (fixed.get_i32(), fixed.get_i32());
        self.fields.remark = prefixed(header, 13, 4)?;
        let fields = prefixed(header, self.fields.remark.end(), 4)?;
        let header = &header[..fields.end()];
        let mut at = fields.start();
        while at < fields.end() {
            let name = prefixed(header, at, 2)?;
            let value = prefixed(header, name.end(), 4)?;
            self.fields.push(header, name, value)?;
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
