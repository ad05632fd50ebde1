//! The fast path for JSON headers, which runs once for each message.
//!
//! It knows only the shape that the Java and Go clients write: no white space, the usual keys,
//! strings as values, and no escapes but those of control characters. Matching that as literal
//! text takes a fraction of the time of real parsing. Anything else is left to [`super::json`].

use super::decode::Span;
use super::{Decoder, Head};
use crate::message::search;

/// `None` says nothing about the header, and leaves the decoder to be cleared.
#[inline]
pub(super) fn parse(text: &[u8], decoder: &mut Decoder) -> Option<Head> {
    let mut cursor = Cursor { text, rest: text };
    cursor.expect(br#"{"code":"#)?;
    let mut head = Head { code: cursor.int()?, ..Head::default() };
    // The keys are tried in Java's order, so that its headers take one round. Any order works.
    while !matches!(cursor.rest, [b'}']) {
        let start = cursor.at();
        if cursor.eat(br#","extFields":{"#) {
            cursor.fields(decoder)?;
        }
        if cursor.eat(br#","flag":"#) {
            head.flag = cursor.int()?;
        }
        _ = cursor.eat(br#","language":"JAVA""#) || cursor.eat(br#","language":"GO""#);
        if cursor.eat(br#","opaque":"#) {
            head.opaque = cursor.int()?;
        }
        if cursor.eat(br#","remark":""#) {
            decoder.remark = cursor.string(decoder)?;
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
    Some(head)
}

/// Its methods are all inlined, so that it lives in registers.
struct Cursor<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl Cursor<'_> {
    #[inline(always)]
    fn at(&self) -> usize {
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
    fn int(&mut self) -> Option<i32> {
        let (sign, start, mut magnitude) = (if self.eat(b"-") { -1 } else { 1 }, self.at(), 0i64);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            magnitude = magnitude.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.rest = rest;
        }
        (1..=10).contains(&(self.at() - start)).then(|| i32::try_from(sign * magnitude).ok())?
    }

    #[inline(always)]
    fn fields(&mut self, decoder: &mut Decoder) -> Option<()> {
        if self.eat(br#""a":""#) {
            decoder.letters[0] = self.string(decoder)?;
            macro_rules! in_order {
                ($($letter:literal)*) => {$(self.letter::<$letter>(decoder)?;)*};
            }
            in_order!(b'b' b'c' b'd' b'e' b'f' b'g' b'h' b'i' b'j' b'k' b'l' b'm' b'n');
        } else if !self.rest.starts_with(b"}") {
            self.field(decoder)?;
        }
        while self.eat(b",") {
            self.field(decoder)?;
        }
        self.expect(b"}")
    }

    /// Each letter of a send has code of its own, whose branches the CPU learns to predict.
    #[inline(always)]
    fn letter<const LETTER: u8>(&mut self, decoder: &mut Decoder) -> Option<()> {
        if self.eat(&[b',', b'"', LETTER, b'"', b':', b'"']) {
            decoder.letters[usize::from(LETTER - b'a')] = self.string(decoder)?;
        }
        Some(())
    }

    #[inline(always)]
    fn field(&mut self, decoder: &mut Decoder) -> Option<()> {
        self.expect(b"\"")?;
        let name = self.string(decoder)?;
        self.expect(b":\"")?;
        let value = self.string(decoder)?;
        decoder.push_field(self.text, name, value).ok()
    }

    /// Takes the rest of a string whose opening quote has been taken.
    #[inline(always)]
    fn string(&mut self, decoder: &mut Decoder) -> Option<Span> {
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
            _ => unescape(self.rest, &mut decoder.unescaped)?,
        };
        self.rest = &self.rest[length + 1..];
        Some(span)
    }
}

/// Unescapes the string that `text` starts with, and finds its closing quote.
#[inline(never)]
fn unescape(text: &[u8], out: &mut Vec<u8>) -> Option<(Span, usize)> {
    let (start, mut rest) = (out.len(), text);
    loop {
        // Copying a fixed length, and dropping what is too much, needs no call. A string so near
        // the end of the header has no properties in it.
        let chunk = rest.first_chunk::<16>()?;
        let plain = search::first_of(chunk, b'"', b'\\');
        let length = out.len() + plain;
        out.extend_from_slice(chunk);
        if plain == chunk.len() {
            rest = &rest[chunk.len()..];
            continue;
        }
        out.truncate(length);
        match &rest[plain..] {
            [b'\\', b'u', b'0', b'0', b'0', digit @ b'0'..=b'9', after @ ..] => {
                out.push(digit - b'0');
                rest = after;
            }
            quoted @ [b'"', ..] => {
                return Some((Span::of_unescaped(start, length), text.len() - quoted.len()));
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json;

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
            let (mut fast, mut general) = (Decoder::default(), Decoder::default());
            let Some(head) = parse(&text, &mut fast) else {
                assert_ne!(text, header.as_bytes());
                continue;
            };
            assert_eq!(json::parse(&text, &mut general), Ok(head));
            let [fast, general] = [&fast, &general].map(|it| it.command(head, &text, &[]));
            assert!(fast.fields().eq(general.fields()) && fast.remark() == general.remark());
            accepted += usize::from(text != header.as_bytes());
        }
        assert!(accepted > 1000, "only {accepted} altered headers took the fast path");
    }
}
