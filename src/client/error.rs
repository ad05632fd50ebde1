//! What went wrong, and whether a message may have been stored all the same.

use std::fmt::Display;
use std::sync::Arc;

use crate::protocol::Status;

/// A failed operation. Its text names the cause and the server.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: Arc<str>,
    code: Option<i32>,
    may_be_stored: bool,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a message breaks a rule. Nothing was sent.
    Invalid,
    /// No broker has the topic, or none offers the queue that was asked for.
    NoRoute,
    /// A server could not be reached, or the connection to it was lost.
    Connection,
    /// A server did not answer in time.
    Timeout,
    /// A server said no. [`Error::code`] has its reason.
    Refused,
    /// The broker has the message, but could not flush or replicate it in time.
    Unconfirmed,
    /// A reply or a compressed body could not be decoded.
    Malformed,
    /// A body inflates to more than [`max_inflated_bytes`](super::ClientBuilder::max_inflated_bytes).
    TooLarge,
    /// An ack or an extension has done nothing: the group has been reset since the message was
    /// received, or the message has moved on.
    Stale,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// RocketMQ's response code, if a server answered.
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    /// After a send: false if no broker has the message, true if one may. Sending it again may
    /// then make a duplicate.
    pub fn may_be_stored(&self) -> bool {
        self.may_be_stored
    }

    pub(crate) fn new(kind: ErrorKind, text: impl Display) -> Self {
        Self { kind, text: text.to_string().into(), code: None, may_be_stored: false }
    }

    pub(crate) fn invalid(text: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, text)
    }

    pub(crate) fn malformed(text: impl Display) -> Self {
        Self::new(ErrorKind::Malformed, text)
    }

    pub(crate) fn refused(server: &str, status: Status, remark: &str) -> Self {
        let (kind, may_be_stored) = match status {
            Status::NO_TOPIC => (ErrorKind::NoRoute, false),
            Status(10..=12) => (ErrorKind::Unconfirmed, true),
            // Apache's broker answers so to any exception, before the append or after it.
            Status::SYSTEM_ERROR => (ErrorKind::Refused, true),
            _ => (ErrorKind::Refused, false),
        };
        let text = format!("{server} answered: {remark} (code {})", status.0).into();
        Self { kind, text, code: Some(status.0), may_be_stored }
    }

    /// The same kind of error, in other words.
    pub(crate) fn reworded(&self, text: impl Display) -> Self {
        Self { text: text.to_string().into(), ..self.clone() }
    }

    pub(crate) fn stored_if(mut self, maybe: bool) -> Self {
        self.may_be_stored |= maybe;
        self
    }

    pub(crate) fn never_stored(self) -> Self {
        Self { may_be_stored: false, ..self }
    }

    pub(crate) fn status(&self) -> Option<Status> {
        self.code.map(Status)
    }

    /// Whether the failure can pass with nobody's help, as it does when a server restarts.
    pub(crate) fn is_transient(&self) -> bool {
        use ErrorKind::{Connection, NoRoute, Timeout};
        const BUSY: i32 = 2;
        const FLOW_CONTROL: i32 = 215;
        const GO_AWAY: i32 = 1500;
        matches!(self.kind, Connection | Timeout | NoRoute)
            || matches!(self.code, Some(BUSY | FLOW_CONTROL | GO_AWAY))
            || matches!(
                self.status(),
                Some(Status::SYSTEM_ERROR | Status::UNAVAILABLE | Status::POLLING_FULL)
            )
    }
}
