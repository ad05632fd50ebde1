//! A decoded frame, and lenient typed access to its fields.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::decode::{LETTERS, Span};
use super::{Decoder, FrameWriter, RequestCode, Status, VERSION};
use crate::message::decimal::decimal;
use crate::message::names::NameError;
use crate::message::record::TooLarge;

const REPLY_BIT: i32 = 1;
const ONE_WAY_BIT: i32 = 2;
/// A binary header has the index, and a JSON header the name.
const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST", "NODE_JS",
];

/// How a header is written. A reply mirrors its request, because some clients know only JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// The fixed part of a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub code: i32,
    pub flag: i32,
    /// Pairs a reply with its request.
    pub opaque: i32,
    pub version: i32,
    pub encoding: Encoding,
}

impl Head {
    pub fn request(code: RequestCode, opaque: i32) -> Self {
        Self { code: code.0, flag: 0, opaque, version: VERSION, encoding: Encoding::Json }
    }

    pub fn one_way(code: RequestCode) -> Self {
        Self { flag: ONE_WAY_BIT, ..Self::request(code, 0) }
    }

    /// The head of the reply to this request.
    pub fn reply(self, status: Status) -> Self {
        Self { code: status.0, flag: REPLY_BIT, version: VERSION, ..self }
    }

    pub fn is_reply(self) -> bool {
        self.flag & REPLY_BIT != 0
    }

    /// A one-way request gets no reply, even when it fails.
    pub fn is_one_way(self) -> bool {
        self.flag & ONE_WAY_BIT != 0
    }
}

/// A request or a reply, borrowed from its frame and its [`Decoder`].
#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    pub head: Head,
    pub body: &'a [u8],
    pub(super) header: &'a [u8],
    pub(super) decoder: &'a Decoder,
}

impl<'a> Command<'a> {
    pub fn code(&self) -> RequestCode {
        RequestCode(self.head.code)
    }

    pub fn status(&self) -> Status {
        Status(self.head.code)
    }

    pub fn remark(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.resolve(self.decoder.remark))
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
        span.resolve(self.header, &self.decoder.unescaped)
    }

    /// Names and values of the fields. An empty field counts as absent and is left out.
    pub fn fields(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let letters = LETTERS.chunks(1).zip(self.decoder.letters);
        let others = self.decoder.fields.iter().map(|(name, value)| (self.resolve(*name), *value));
        let present = letters.chain(others).filter(|(_, value)| value.len() > 0);
        present.map(|(name, value)| (name, self.resolve(value)))
    }

    #[inline(always)]
    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        match name.as_bytes() {
            &[letter @ b'a'..=b'n'] => {
                let value = self.decoder.letters[usize::from(letter - b'a')];
                (value.len() > 0).then(|| self.resolve(value))
            }
            name => self.named(name),
        }
    }

    fn named(&self, wanted: &[u8]) -> Option<&'a [u8]> {
        let is_wanted = |name: Span| name.len() == wanted.len() && self.resolve(name) == wanted;
        self.decoder
            .fields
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
        serde_json::from_slice(self.body).map_err(|error| {
            Refusal::new(Status::SYSTEM_ERROR, format_args!("the body is not {what}: {error}"))
        })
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

/// A request that is not served: Apache's code for the case, and a remark that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{remark} (code {})", status.0)]
pub struct Refusal {
    pub status: Status,
    pub remark: String,
}

impl Refusal {
    /// Remarks may quote a peer's text, so they are cut to this length.
    const MAX_REMARK_BYTES: usize = 1024;

    #[cold]
    pub fn new(status: Status, remark: impl Display) -> Self {
        let mut remark = remark.to_string();
        remark.truncate(remark.floor_char_boundary(Self::MAX_REMARK_BYTES));
        Self { status, remark }
    }

    pub fn invalid(remark: impl Display) -> Self {
        Self::new(Status::INVALID_PARAMETER, remark)
    }

    pub fn failed(remark: impl Display) -> Self {
        Self::new(Status::SYSTEM_ERROR, remark)
    }

    pub fn missing(field: &str) -> Self {
        Self::new(Status::SYSTEM_ERROR, format_args!("the request lacks the field {field}"))
    }

    pub fn unsupported(code: RequestCode) -> Self {
        Self::new(Status::NOT_SUPPORTED, format_args!("request code {} is not supported", code.0))
    }

    /// Appends the reply to `request`, unless that was one-way.
    pub fn write(&self, request: Head, out: &mut Vec<u8>) {
        if !request.is_one_way() {
            FrameWriter::with_remark(out, request.reply(self.status), &self.remark).finish(&[]);
        }
    }
}

impl From<TooLarge> for Refusal {
    fn from(error: TooLarge) -> Self {
        Self::new(Status::MESSAGE_ILLEGAL, error)
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}
