//! The general parser of JSON headers, as lenient as Apache's. The parser records where the fields
//! lie, and copies only strings that hold escapes.

use super::fields::{Fields, FrameError, Span};
use super::head::Head;
use crate::message::decimal::decimal;
use crate::message::search;

/// How deeply an unknown value may nest.
const MAX_DEPTH: usize = 16;

type Parsed<T> = Result<T, FrameError>;

pub(super) fn parse(text: &[u8], decoded: &mut Fields) -> Parsed<Head> {
    let mut parser = Parser { text, at: 0, decoded };
    let mut head = Head::default();
    let mut has_code = false;
    parser.object(|parser, name| {
        match parser.resolve(name) {
            b"code" => (head.code, has_code) = (parser.int()?, true),
            b"flag" => head.flag = parser.int()?,
            b"opaque" => head.opaque = parser.int()?,
            b"version" => head.version = parser.int()?,
            b"remark" => parser.decoded.remark = parser.value(0)?,
            b"extFields" => parser.fields()?,
            _ => drop(parser.value(0)?),
        }
        Ok(())
    })?;
    if has_code && parser.peek().is_err() { Ok(head) } else { Err(parser.error()) }
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    decoded: &'a mut Fields,
}

impl Parser<'_> {
    fn error(&self) -> FrameError {
        FrameError::Json(self.at)
    }

    fn resolve(&self, span: Span) -> &[u8] {
        span.resolve(self.text, &self.decoded.unescaped)
    }

    /// Skips white space, and returns the next byte without taking it.
    fn peek(&mut self) -> Parsed<u8> {
        loop {
            match self.text.get(self.at) {
                Some(&byte) if byte > b' ' => return Ok(byte),
                Some(_) => self.at += 1,
                None => return Err(self.error()),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> Parsed<bool> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    fn expect(&mut self, byte: u8) -> Parsed<()> {
        if self.eat(byte)? { Ok(()) } else { Err(self.error()) }
    }

    /// Calls `member` with each name, to take the value that follows it.
    fn object(&mut self, mut member: impl FnMut(&mut Self, Span) -> Parsed<()>) -> Parsed<()> {
        self.expect(b'{')?;
        if self.eat(b'}')? {
            return Ok(());
        }
        loop {
            self.expect(b'"')?;
            let name = self.string()?;
            self.expect(b':')?;
            member(self, name)?;
            if !self.eat(b',')? {
                return self.expect(b'}');
            }
        }
    }

    fn fields(&mut self) -> Parsed<()> {
        if self.peek()? != b'{' {
            return self.value(0).map(drop);
        }
        self.object(|parser, name| {
            let value = parser.value(0)?;
            parser.decoded.push(parser.text, name, value)
        })
    }

    fn int(&mut self) -> Parsed<i32> {
        let span = self.value(0)?;
        decimal(self.resolve(span)).and_then(|n| n.try_into().ok()).ok_or_else(|| self.error())
    }

    /// A value as text: C++ sends bare numbers where Java sends strings. Null, arrays and objects
    /// read as empty.
    fn value(&mut self, depth: usize) -> Parsed<Span> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                self.string()
            }
            b'{' | b'[' => self.skip_nested(depth).map(|()| Span::default()),
            _ => self.bare_word(),
        }
    }

    fn skip_nested(&mut self, depth: usize) -> Parsed<()> {
        if depth == MAX_DEPTH {
            return Err(self.error());
        }
        if !self.eat(b'[')? {
            return self.object(|parser, _| parser.value(depth + 1).map(drop));
        }
        while !self.eat(b']')? {
            self.value(depth + 1)?;
            if self.peek()? != b']' {
                self.expect(b',')?;
            }
        }
        Ok(())
    }

    fn bare_word(&mut self) -> Parsed<Span> {
        let start = self.at;
        let in_word =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        while self.text.get(self.at).is_some_and(in_word) {
            self.at += 1;
        }
        match &self.text[start..self.at] {
            [b'-' | b'0'..=b'9', ..] | b"true" | b"false" => Ok(Span::of(start, self.at)),
            b"null" => Ok(Span::default()),
            _ => Err(self.error()),
        }
    }

    /// Takes the rest of a string whose opening quote has been taken.
    fn string(&mut self) -> Parsed<Span> {
        let start = self.at;
        if self.pass_plain_text()? == b'"' {
            Ok(Span::of(start, self.at - 1))
        } else {
            self.escaped_string(start)
        }
    }

    /// Moves past the next quote or backslash, and returns it.
    fn pass_plain_text(&mut self) -> Parsed<u8> {
        self.at = search::either(self.text, self.at, b'"', b'\\').unwrap_or(self.text.len());
        self.take()
    }

    fn take(&mut self) -> Parsed<u8> {
        let byte = *self.text.get(self.at).ok_or_else(|| self.error())?;
        self.at += 1;
        Ok(byte)
    }

    /// Unescapes the string that began at `plain`, whose first backslash has just been taken.
    fn escaped_string(&mut self, mut plain: usize) -> Parsed<Span> {
        let start = self.decoded.unescaped.len();
        let mut stop = b'\\';
        loop {
            self.decoded.unescaped.extend_from_slice(&self.text[plain..self.at - 1]);
            if stop == b'"' {
                let end = self.decoded.unescaped.len();
                return Ok(Span::of_unescaped(start, end));
            }
            let character = self.escape()?;
            if character.is_ascii() {
                self.decoded.unescaped.push(character as u8);
            } else {
                self.decoded.unescaped.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            plain = self.at;
            stop = self.pass_plain_text()?;
        }
    }

    fn escape(&mut self) -> Parsed<char> {
        Ok(match self.take()? {
            b'u' => match self.code_unit()? {
                unit @ 0..0x80 => char::from(unit as u8),
                unit => self.wide_character(unit)?,
            },
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            byte @ (b'"' | b'\\' | b'/' | b'\'') => byte.into(),
            _ => return Err(self.error()),
        })
    }

    /// Joins a surrogate pair. A lone half becomes `?`, as it does in Java's UTF-8.
    fn wide_character(&mut self, unit: u16) -> Parsed<char> {
        if (0xD800..0xDC00).contains(&unit) && self.text[self.at..].starts_with(b"\\u") {
            self.at += 2;
            match char::decode_utf16([unit, self.code_unit()?]).next() {
                Some(Ok(character)) => return Ok(character),
                _ => self.at -= 6,
            }
        }
        Ok(char::from_u32(unit.into()).unwrap_or('?'))
    }

    fn code_unit(&mut self) -> Parsed<u16> {
        let digits = self.text.get(self.at..self.at + 4).ok_or_else(|| self.error())?;
        self.at += 4;
        let push = |unit: u16, &byte| Some(unit << 4 | char::from(byte).to_digit(16)? as u16);
        digits.iter().try_fold(0, push).ok_or_else(|| self.error())
    }
}
