//! The fixed part of a header.

use super::code::{RequestCode, Status};

/// The release whose behaviour RingMQ offers, 5.5.0, as an index into RocketMQ's version table.
pub const VERSION: i32 = 513;
const REPLY_BIT: i32 = 1;
const ONE_WAY_BIT: i32 = 2;

/// How a header is written. A reply mirrors its request, because some clients know only JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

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
