//! The headers of a call that a broker reads, and those of its response.

use std::borrow::Cow;
use std::ops::Index;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::protocol::http2::hpack::{self, PASSING, Values};

/// In the order of [`HEADER_NAMES`].
#[derive(Clone, Copy)]
pub enum Header {
    Path,
    ClientId,
    Language,
    ClientVersion,
    /// The text that `Authorization` signs.
    DateTime,
    Authorization,
    Timeout,
    /// RingMQ's own: another broker has passed the call on.
    Forwarded,
}

pub const HEADER_COUNT: usize = 8;
pub const HEADER_NAMES: [&str; HEADER_COUNT] = [
    ":path",
    "x-mq-client-id",
    "x-mq-language",
    "x-mq-client-version",
    "x-mq-date-time",
    "authorization",
    "grpc-timeout",
    "x-ringmq-forwarded",
];

/// `:status: 200` and `content-type: application/grpc`, by HPACK's static table.
pub const RESPONSE_HEADERS: &[u8] = b"\x88\x0F\x10\x10application/grpc";

/// A header that is missing is empty.
#[derive(Clone)]
pub struct Headers(pub Values<HEADER_COUNT>);

impl Index<Header> for Headers {
    type Output = str;

    fn index(&self, header: Header) -> &str {
        self.0[header as usize].as_deref().unwrap_or_default()
    }
}

impl Headers {
    pub fn bytes(&self) -> usize {
        self.0.iter().flatten().map(|value| value.len()).sum()
    }

    /// Those of the same call, once it is passed on.
    pub fn forwarded(&self) -> HeaderMap {
        let name = |header: Header| HeaderName::from_static(HEADER_NAMES[header as usize]);
        let kept = [Header::ClientId, Header::DateTime, Header::Authorization].into_iter();
        let kept = kept
            .filter_map(|it| Some((name(it), HeaderValue::from_bytes(self[it].as_bytes()).ok()?)));
        kept.chain([(name(Header::Forwarded), HeaderValue::from_static("1"))]).collect()
    }
}

/// gRPC's own statuses, for a call that has no reply to carry one of RocketMQ's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrpcStatus {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl GrpcStatus {
    /// The trailers that end a response.
    pub fn trailers(self, cause: &str) -> Cow<'static, [u8]> {
        const MAX_CAUSE_BYTES: usize = 1024;
        if self == Self::Ok {
            return b"\x00\x0Bgrpc-status\x010".into();
        }
        let (cause, mut block) =
            (&cause.as_bytes()[..cause.floor_char_boundary(MAX_CAUSE_BYTES)], Vec::new());
        let cause = String::from_iter(form_urlencoded::byte_serialize(cause)).replace('+', " ");
        hpack::write_literal(PASSING, "grpc-status", &(self as u8).to_string(), &mut block);
        hpack::write_literal(PASSING, "grpc-message", &cause, &mut block);
        block.into()
    }
}
