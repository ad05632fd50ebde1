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
    let mut cursor = Cursor { text, at: 0 };
    cursor.expect(br#"{"code":"#)?;
    let mut head = Head { code: cursor.int()?, ..Head::default() };
    while cursor.eat(br#",""#) {
        if cursor.eat(br#"extFields":{"#) {
            cursor.fields(decoder)?;
        } else if cursor.eat(br#"flag":"#) {
            head.flag = cursor.int()?;
        } else if cursor.eat(br#"opaque":"#) {
            head.opaque = cursor.int()?;
        } else if cursor.eat(br#"version":"#) {
            head.version = cursor.int()?;
        } else if cursor.eat(br#"remark":""#) {
            decoder.remark = cursor.string(decoder)?;
        } else if !(cursor.eat(br#"language":"JAVA""#)
            || cursor.eat(br#"serializeTypeCurrentRPC":"JSON""#)
            || cursor.eat(br#"language":"GO""#))
        {
            return None;
        }
    }
    (cursor.eat(b"}") && cursor.at == text.len()).then_some(head)
}

/// Its methods are all inlined, so that it lives in registers.
struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn ahead<const N: usize>(&self) -> Option<&[u8; N]> {
        self.text.get(self.at..)?.first_chunk()
    }

    #[inline(always)]
    fn eat<const N: usize>(&mut self, literal: &[u8; N]) -> bool {
        let found = self.ahead() == Some(literal);
        if found {
            self.at += N;
        }
        found
    }

    #[inline(always)]
    fn expect<const N: usize>(&mut self, literal: &[u8; N]) -> Option<()> {
        self.eat(literal).then_some(())
    }

    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        let (sign, start, mut magnitude) = (if self.eat(b"-") { -1 } else { 1 }, self.at, 0i64);
        while let Some(&[digit @ b'0'..=b'9']) = self.ahead() {
            magnitude = magnitude.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.at += 1;
        }
        (1..=10).contains(&(self.at - start)).then(|| i32::try_from(sign * magnitude).ok())?
    }

    #[inline(always)]
    fn fields(&mut self, decoder: &mut Decoder) -> Option<()> {
        let mut more = self.ahead() != Some(b"}");
        while more {
            if let Some(&[b'"', letter @ b'a'..=b'n', b'"', b':', b'"']) = self.ahead() {
                self.at += 5;
                decoder.letters[usize::from(letter - b'a')] = self.string(decoder)?;
            } else {
                self.expect(b"\"")?;
                let name = self.string(decoder)?;
                self.expect(b":\"")?;
                let value = self.string(decoder)?;
                decoder.push_field(self.text, name, value).ok()?;
            }
            more = self.eat(b",");
        }
        self.expect(b"}")
    }

    /// Takes the rest of a string whose opening quote has been taken.
    #[inline(always)]
    fn string(&mut self, decoder: &mut Decoder) -> Option<Span> {
        let start = self.at;
        // Most have one byte, and a branch that the CPU predicts is faster than any search.
        if let Some(&[first, b'"']) = self.ahead()
            && first != b'"'
            && first != b'\\'
        {
            self.at += 2;
            return Some(Span::of(start, start + 1));
        }
        let stop = search::either(self.text, start, b'"', b'\\')?;
        let (span, end) = match self.text[stop] {
            b'"' => (Span::of(start, stop), stop),
            _ => unescape(self.text, start, stop, &mut decoder.unescaped)?,
        };
        self.at = end + 1;
        Some(span)
    }
}

/// Unescapes the string at `from`, whose first backslash is at `stop`, and finds its last quote.
fn unescape(
    text: &[u8],
    mut from: usize,
    mut stop: usize,
    out: &mut Vec<u8>,
) -> Option<(Span, usize)> {
    const SHORT: usize = 32;
    let start = out.len();
    loop {
        // Copying a fixed length, and dropping what is too much, needs no call.
        match text[from..].first_chunk::<SHORT>().filter(|_| stop - from <= SHORT) {
            Some(chunk) => {
                let length = out.len() + stop - from;
                out.extend_from_slice(chunk);
                out.truncate(length);
            }
            None => out.extend_from_slice(&text[from..stop]),
        }
        match &text[stop..] {
            [b'"', ..] => {
                return Some((Span { unescaped: true, ..Span::of(start, out.len()) }, stop));
            }
            [b'\\', b'u', b'0', b'0', b'0', digit @ b'0'..=b'9', ..] => out.push(digit - b'0'),
            _ => return None,
        }
        from = stop + 6;
        stop = search::either(text, from, b'"', b'\\')?;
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
