//! A decoded frame, and lenient typed access to its fields.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::code::{RequestCode, Status};
use super::fields::{Fields, LETTERS, Span};
use super::head::{Encoding, Head};
use super::refusal::Refusal;
use crate::message::decimal::decimal;

/// A binary header has the index, and a JSON header the name.
pub const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST", "NODE_JS",
];

/// A request or a reply, borrowed from its frame and its [`Decoder`](super::Decoder).
#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    pub head: Head,
    pub body: &'a [u8],
    pub(super) header: &'a [u8],
    pub(super) decoded: &'a Fields,
}

impl<'a> Command<'a> {
    pub fn code(&self) -> RequestCode {
        RequestCode(self.head.code)
    }

    pub fn status(&self) -> Status {
        Status(self.head.code)
    }

    pub fn remark(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.resolve(self.decoded.remark))
    }

    /// The name of the sender's language. Decoding passes it over, so this reads the header again.
    pub fn language(&self) -> &'static str {
        let known = match self.head.encoding {
            Encoding::Binary => self.header.get(2).and_then(|&at| LANGUAGES.get(usize::from(at))),
            Encoding::Json => {
                #[derive(serde::Deserialize)]
                struct Header<'a> {
                    language: &'a str,
                }
                let header = serde_json::from_slice::<Header>(self.header).ok();
                header.and_then(|header| LANGUAGES.iter().find(|name| **name == header.language))
            }
        };
        known.unwrap_or(&"OTHER")
    }

    #[inline(always)]
    fn resolve(&self, span: Span) -> &'a [u8] {
        span.resolve(self.header, &self.decoded.unescaped)
    }

    /// Names and values of the fields. An empty field counts as absent and is left out.
    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let letters = LETTERS.chunks(1).zip(self.decoded.letters);
        let others = self.decoded.named.iter().map(|(name, value)| (self.resolve(*name), *value));
        let present = letters.chain(others).filter(|(_, value)| value.len() > 0);
        present.map(|(name, value)| (name, self.resolve(value)))
    }

    #[inline(always)]
    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        match name.as_bytes() {
            &[letter @ b'a'..=b'n'] => {
                let value = self.decoded.letters[usize::from(letter - b'a')];
                (value.len() > 0).then(|| self.resolve(value))
            }
            name => self.named(name),
        }
    }

    fn named(&self, wanted: &[u8]) -> Option<&'a [u8]> {
        let is_wanted = |name: Span| name.len() == wanted.len() && self.resolve(name) == wanted;
        self.decoded
            .named
            .iter()
            .find(|(name, _)| is_wanted(*name))
            .map(|(_, value)| self.resolve(*value))
    }

    /// A field that the request must have.
    pub fn bytes(&self, name: &str) -> Result<&'a [u8], Refusal> {
        self.field(name).ok_or_else(|| Refusal::missing(name))
    }

    /// A text field that the request must have.
    pub fn text(&self, name: &str) -> Result<&'a str, Refusal> {
        str::from_utf8(self.bytes(name)?)
            .map_err(|_| Refusal::invalid(format_args!("the field {name} is not UTF-8")))
    }

    /// A numeric field that the request must have.
    #[inline]
    pub fn int<T: TryFrom<i64>>(&self, name: &str) -> Result<T, Refusal> {
        parse_int(name, self.bytes(name)?)
    }

    #[inline]
    pub fn int_or<T: TryFrom<i64>>(&self, name: &str, default: T) -> Result<T, Refusal> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    #[inline]
    pub fn optional_int<T: TryFrom<i64>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.field(name).map(|value| parse_int(name, value)).transpose()
    }

    pub fn bool_or(&self, name: &str, default: bool) -> bool {
        self.field(name).map_or(default, parse_bool)
    }

    /// The body as JSON. `what` names it in the refusal.
    pub fn json_body<T: DeserializeOwned>(&self, what: &str) -> Result<T, Refusal> {
        serde_json::from_slice(self.body)
            .map_err(|error| Refusal::failed(format_args!("the body is not {what}: {error}")))
    }
}

/// Java writes `true`, and the C++ and Python clients `1`.
pub fn parse_bool(value: &[u8]) -> bool {
    value.eq_ignore_ascii_case(b"true") || value == b"1"
}

#[inline(always)]
pub fn parse_int<T: TryFrom<i64>>(name: &str, value: &[u8]) -> Result<T, Refusal> {
    decimal(value).and_then(|number| T::try_from(number).ok()).ok_or_else(|| bad_int(name, value))
}

#[cold]
fn bad_int(name: &str, value: &[u8]) -> Refusal {
    let shown = String::from_utf8_lossy(&value[..value.len().min(40)]);
    Refusal::invalid(format_args!("the field {name} is {shown:?}, not a whole number in its range"))
}
