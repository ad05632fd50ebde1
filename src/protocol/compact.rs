//! The fast path for JSON headers, which runs once for each message.
//!
//! This parser knows only the shape that the Java and Go clients write: no white space, the usual
//! keys, strings as values, and no escapes but those of control characters. Matching that as
//! literal text takes a fraction of the time of real parsing. Anything else is left to
//! [`super::json`].

use std::ops::Range;

use super::fields::{Fields, Span};
use super::head::Head;
use crate::message::search;

/// Where a send has the values that differ from one to the next: its queue, its time, its
/// properties and its `opaque`, in that order.
pub(super) type Variables = [Range<usize>; 4];

/// `None` says nothing about the header, and leaves `decoded` to be cleared. A send in Java's
/// order comes with its variables.
#[inline]
pub(super) fn parse(text: &[u8], decoded: &mut Fields) -> Option<(Head, Option<Variables>)> {
    let (mut cursor, mut variables, mut rounds) = (Cursor::new(text), Variables::default(), 0);
    cursor.expect(br#"{"code":"#)?;
    let mut head = Head { code: cursor.int()?, ..Head::default() };
    // The keys are tried in Java's order, so that its headers take one round. Any order works.
    while !matches!(cursor.rest, [b'}']) {
        let start = cursor.at();
        rounds += 1;
        if cursor.eat(br#","extFields":{"#) {
            cursor.fields(decoded, &mut variables)?;
        }
        if cursor.eat(br#","flag":"#) {
            head.flag = cursor.int()?;
        }
        _ = cursor.eat(br#","language":"JAVA""#) || cursor.eat(br#","language":"GO""#);
        if cursor.eat(br#","opaque":"#) {
            let start = cursor.at();
            head.opaque = cursor.int()?;
            variables[3] = start..cursor.at();
        }
        if cursor.eat(br#","remark":""#) {
            decoded.remark = cursor.string(&mut decoded.unescaped)?;
        }
        if cursor.eat(br#","serializeTypeCurrentRPC":"#) {
            cursor.expect(br#""JSON""#)?;
        }
        if cursor.eat(br#","version":"#) {
            head.version = cursor.int()?;
        }
        if cursor.at() == start {
            return None;
        }
    }
    Some((head, (rounds == 1 && variables.iter().all(|it| it.start > 0)).then_some(variables)))
}

/// All methods are inlined, so that a cursor lives in registers.
pub(super) struct Cursor<'a> {
    text: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, rest: text }
    }

    #[inline(always)]
    pub fn at(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    #[inline(always)]
    fn eat<const N: usize>(&mut self, literal: &[u8; N]) -> bool {
        match self.rest.split_first_chunk() {
            Some((start, rest)) if start == literal => self.rest = rest,
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn expect<const N: usize>(&mut self, literal: &[u8; N]) -> Option<()> {
        self.eat(literal).then_some(())
    }

    #[inline(always)]
    pub fn int(&mut self) -> Option<i32> {
        let (sign, start, mut magnitude) = (if self.eat(b"-") { -1 } else { 1 }, self.at(), 0i64);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            magnitude = magnitude.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.rest = rest;
        }
        (1..=10).contains(&(self.at() - start)).then(|| i32::try_from(sign * magnitude).ok())?
    }

    #[inline(always)]
    fn fields(&mut self, decoded: &mut Fields, variables: &mut Variables) -> Option<()> {
        if self.eat(br#""a":""#) {
            decoded.letters[0] = self.string(&mut decoded.unescaped)?;
            macro_rules! in_order {
                ($($letter:literal)*) => {$(self.letter::<$letter>(decoded, variables)?;)*};
            }
            in_order!(b'b' b'c' b'd' b'e' b'f' b'g' b'h' b'i' b'j' b'k' b'l' b'm' b'n');
        } else if !self.rest.starts_with(b"}") {
            self.field(decoded)?;
        }
        while self.eat(b",") {
            *variables = Variables::default();
            self.field(decoded)?;
        }
        self.expect(b"}")
    }

    /// Each letter of a send has code of its own, whose branches the CPU learns to predict.
    #[inline(always)]
    fn letter<const LETTER: u8>(
        &mut self,
        decoded: &mut Fields,
        variables: &mut Variables,
    ) -> Option<()> {
        if self.eat(&[b',', b'"', LETTER, b'"', b':', b'"']) {
            let start = self.at();
            decoded.letters[usize::from(LETTER - b'a')] = self.string(&mut decoded.unescaped)?;
            if let Some(variable) = b"egi".iter().position(|it| *it == LETTER) {
                variables[variable] = start..self.at();
            }
        }
        Some(())
    }

    #[inline(always)]
    fn field(&mut self, decoded: &mut Fields) -> Option<()> {
        self.expect(b"\"")?;
        let name = self.string(&mut decoded.unescaped)?;
        self.expect(b":\"")?;
        let value = self.string(&mut decoded.unescaped)?;
        decoded.push(self.text, name, value).ok()
    }

    /// Takes the rest of a string whose opening quote has been taken.
    #[inline(always)]
    pub fn string(&mut self, unescaped: &mut Vec<u8>) -> Option<Span> {
        let start = self.at();
        // Many have one byte, and a branch that the CPU predicts is faster than any search.
        if let [first, b'"', rest @ ..] = self.rest
            && !matches!(first, b'"' | b'\\')
        {
            self.rest = rest;
            return Some(Span::of(start, start + 1));
        }
        let length = search::either(self.rest, 0, b'"', b'\\')?;
        let (span, length) = match self.rest[length] {
            b'"' => (Span::of(start, start + length), length),
            _ => unescape(self.rest, unescaped)?,
        };
        self.rest = &self.rest[length + 1..];
        Some(span)
    }
}

/// Unescapes the string that `text` starts with, and finds its closing quote.
#[inline(never)]
fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<(Span, usize)> {
    const CHUNK: usize = 16;
    const CONTROL: u64 = u64::from_le_bytes(*b"\\u0000\0\0");
    let start = out.len();
    // No escape that this knows has a quote in it, so the string ends at the first.
    out.resize(start + memchr::memchr(b'"', text)? + CHUNK, 0);
    let (mut rest, mut room) = (text, &mut out[start..]);
    loop {
        // Copying a fixed length, and overwriting what is too much, needs no call. A string so near
        // the end of the header has no properties in it.
        let (window, target) = (rest.first_chunk::<{ CHUNK + 8 }>()?, room.first_chunk_mut()?);
        *target = *window.first_chunk()?;
        let plain = search::first_of(target, b'"', b'\\');
        if plain == CHUNK {
            (rest, room) = (&rest[CHUNK..], &mut room[CHUNK..]);
            continue;
        }
        // The result is the last digit's value if all the bytes before it match `\u000`.
        let escape = u64::from_le_bytes(*window[plain..].first_chunk()?);
        match ((escape ^ CONTROL) & 0xFFFF_FFFF_FFFF).rotate_right(40) {
            control @ 0..=9 => target[plain] = control as u8,
            _ if window[plain] == b'"' => {
                let unused = room.len() - plain;
                out.truncate(out.len() - unused);
                return Some((
                    Span::of_unescaped(start, out.len()),
                    text.len() - rest.len() + plain,
                ));
            }
            _ => return None,
        }
        (rest, room) = (&rest[plain + br"\u0000".len()..], &mut room[plain + 1..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Command, json};

    const HEADERS: [&str; 2] = [
        r#"{"code":310,"extFields":{"a":"app","e":"3","i":"UNIQ_KEY\u0001FD0000000000000000000000000000025E234E0E\u0002TAGS\u0001a\u0002","n":""},"flag":0,"language":"JAVA","opaque":-11,"serializeTypeCurrentRPC":"JSON","version":513}"#,
        r#"{"code":10,"language":"GO","version":317,"opaque":2147483647,"flag":0,"remark":"","extFields":{"topic":"T"}}"#,
    ];

    #[test]
    fn whatever_it_accepts_the_general_parser_reads_the_same() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for (round, header) in HEADERS.iter().cycle().take(50_000).enumerate() {
            let mut text = header.as_bytes().to_vec();
            for _ in 0..round / 2 % 3 {
                let (at, byte) = (random.usize(..text.len()), random.choice(br#"{}":,\-u09 "#));
                text.splice(at..at + random.usize(..2), byte.copied().filter(|_| random.bool()));
            }
            let (mut fast, mut general) = (Fields::default(), Fields::default());
            let Some((head, _)) = parse(&text, &mut fast) else {
                assert_ne!(text, header.as_bytes());
                continue;
            };
            assert_eq!(json::parse(&text, &mut general), Ok(head));
            let [fast, general] =
                [&fast, &general].map(|it| Command { head, body: &[], header: &text, decoded: it });
            assert!(fast.fields().eq(general.fields()) && fast.remark() == general.remark());
            accepted += usize::from(text != header.as_bytes());
        }
        assert!(accepted > 1000, "only {accepted} altered headers took the fast path");
    }

    #[test]
    fn unescaping_a_string_touches_no_more_memory_than_the_string_needs() {
        let (text, mut out) = ([br#"a\u0001b""#.as_slice(), &[b'x'; 1 << 20]].concat(), Vec::new());
        assert_eq!(unescape(&text, &mut out).map(|(_, length)| length), Some(8));
        assert!(out == b"a\x01b" && out.capacity() < 100, "{}", out.capacity());
    }
}
