//! Apache's response code for each of the broker's errors.

use crate::broker::api::Error;
use crate::protocol::{Refusal, Status};
use crate::store::commit_log::{Refused, Shortfall};

impl From<Error> for Refusal {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(status(&error), error)
    }
}

pub fn status(error: &Error) -> Status {
    match error {
        Error::InvalidArgument(_) => Status::INVALID_PARAMETER,
        Error::BodyTooLarge { .. } | Error::IllegalMessage(_) => Status::MESSAGE_ILLEGAL,
        Error::BadFilter(_) => Status::BAD_SUBSCRIPTION,
        Error::Forbidden(_) => Status::NO_PERMISSION,
        Error::CannotRecall(_) => Status::ILLEGAL_OPERATION,
        Error::NoTopic(..) | Error::Refused(Refused::TopicDeleted) => Status::NO_TOPIC,
        Error::NoGroup(..) => Status::NO_GROUP,
        Error::NoSubscription { .. } => Status::NO_SUBSCRIPTION,
        Error::StaleSubscription(_) => Status::STALE_SUBSCRIPTION,
        Error::NotFound(_) => Status::NOT_FOUND,
        Error::NoMessage { .. } | Error::NoAcks => Status::NO_MESSAGE,
        // Java's consumer logs the cause of this code, and then waits for a second.
        Error::TooManyInFlight(_) | Error::BadHandle(_) => Status::SYSTEM_ERROR,
        Error::TooManyParkedPulls => Status::POLLING_FULL,
        Error::Unavailable(_)
        | Error::OverLimit { .. }
        | Error::TooManyUnreadReplies
        | Error::Refused(Refused::Shortage(_)) => Status::UNAVAILABLE,
        Error::Refused(Refused::TooLarge) => Status::MESSAGE_ILLEGAL,
        Error::Unreplicated(Shortfall::NoSlave) => Status::NO_SLAVE,
        Error::Unreplicated(Shortfall::SlaveIsLate) => Status::SLAVE_TIMEOUT,
        Error::EmptyBody
        | Error::NoHalfMessage(..)
        | Error::AtLimit { .. }
        | Error::NoMemory(_)
        | Error::Failed(_) => Status::SYSTEM_ERROR,
    }
}
