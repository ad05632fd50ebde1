//! Why a command fails. Each front end maps these to its own codes.

use std::fmt::Display;
use std::ops::Range;

use crate::access::Denied;
use crate::limit::Rate;
use crate::message::names::NameError;
use crate::message::record::TooLarge;
use crate::message::{LogOffset, QueueOffset};
use crate::store::commit_log::{Refused, Shortfall};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    // The command is wrong, and would fail again.
    #[error("{0}")]
    InvalidArgument(String),
    #[error("the message body is empty")]
    EmptyBody,
    #[error("the body is {bytes} bytes long, and the limit is {limit} (--max-message-size)")]
    BodyTooLarge { bytes: usize, limit: usize },
    #[error("{0}")]
    IllegalMessage(String),
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    CannotRecall(&'static str),
    #[error("the handle {0}")]
    BadHandle(String),

    // The command names something that does not exist.
    /// The topic's name, and why the topic was not created.
    #[error("topic {0} does not exist{1}")]
    NoTopic(String, &'static str),
    #[error("group {0} does not exist{1}")]
    NoGroup(String, &'static str),
    #[error("no heartbeat of this member of {group} has a subscription to {topic}")]
    NoSubscription { group: String, topic: String },
    #[error("the heartbeat with group {0}'s latest subscription has not arrived")]
    StaleSubscription(String),
    #[error("{0}")]
    NotFound(String),
    #[error("group {0} has no undecided half message at offset {1}")]
    NoHalfMessage(String, LogOffset),
    #[error("offset {offset} is outside its queue, which has {} to {}", bounds.start, bounds.end)]
    NoMessage { offset: QueueOffset, bounds: Range<QueueOffset> },
    #[error("the batch names no message")]
    NoAcks,

    // The broker cannot serve the command now.
    #[error("the broker has its limit of {limit} {what}")]
    AtLimit { what: &'static str, limit: usize },
    #[error("the broker's --memory has no room for more {0}")]
    NoMemory(&'static str),
    #[error("this connection has its share of the broker's --memory in waiting pulls")]
    TooManyParkedPulls,
    #[error("too many replies are waiting to be read; ask again")]
    TooManyUnreadReplies,
    #[error(
        "the group has {0} unacknowledged messages in this queue, which is its share of the \
         broker's --memory; it gets no new ones until it acknowledges some"
    )]
    TooManyInFlight(usize),
    #[error(
        "the {of} is so far over its send limit of {rate} that waiting would time out; send less"
    )]
    OverLimit { of: &'static str, rate: Rate },
    /// Another broker, or this one a little later, may serve the command.
    #[error("{0}")]
    Unavailable(String),
    /// The log has stored nothing of the command.
    #[error(transparent)]
    Refused(#[from] Refused),
    /// The log has stored the command, and no slave has confirmed it.
    #[error(transparent)]
    Unreplicated(#[from] Shortfall),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn invalid(why: impl Display) -> Self {
        Self::InvalidArgument(why.to_string())
    }

    pub fn illegal(why: impl Display) -> Self {
        Self::IllegalMessage(why.to_string())
    }

    pub fn unavailable(why: impl Display) -> Self {
        Self::Unavailable(why.to_string())
    }

    pub fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }

    pub fn at_limit(what: &'static str, limit: usize) -> Self {
        Self::AtLimit { what, limit }
    }

    pub fn index_is_behind() -> Self {
        Self::unavailable("the index is behind the log; ask again")
    }

    pub fn reply_too_long() -> Self {
        Self::failed("the reply would exceed the frame limit of 16 MiB")
    }

    pub fn store_is_closed() -> Self {
        Self::unavailable("this slave is cutting or replacing its log; ask its master")
    }

    pub fn shutting_down() -> Self {
        Self::unavailable("the broker is shutting down")
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}

impl From<TooLarge> for Error {
    fn from(error: TooLarge) -> Self {
        Self::illegal(error)
    }
}

impl From<Denied> for Error {
    fn from(Denied(why): Denied) -> Self {
        Self::Forbidden(why)
    }
}
