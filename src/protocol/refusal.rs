//! A request that is not served: Apache's code for the case, and a remark that names the cause.

use std::fmt::Display;

use super::code::{RequestCode, Status};
use super::encode::FrameWriter;
use super::head::Head;
use crate::message::names::NameError;
use crate::message::record::TooLarge;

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
        Self::failed(format_args!("the request lacks the field {field}"))
    }

    pub fn unsupported(code: RequestCode) -> Self {
        let why = if code.is_for_lite_topics() { ", as lite topics are not" } else { "" };
        Self::new(
            Status::NOT_SUPPORTED,
            format_args!("request code {} is not supported{why}", code.0),
        )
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
