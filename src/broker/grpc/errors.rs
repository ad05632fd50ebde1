//! The status for each of the broker's errors, and the checks of names that every method makes.

use crate::broker::api::Error;
use crate::message::names;
use crate::protocol::grpc::{Code, Resource, Status};
use crate::store::commit_log::{Refused, Shortfall};

/// A failed call's status is its whole reply.
pub type Outcome<T> = Result<T, Status>;

const SYSTEM_GROUP_PREFIX: &str = "CID_RMQ_SYS_";

impl From<Error> for Status {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match error {
            Error::InvalidArgument(_)
            | Error::IllegalMessage(_)
            | Error::CannotRecall(_)
            | Error::NoAcks => Code::BadRequest,
            Error::EmptyBody => Code::MessageBodyEmpty,
            Error::BodyTooLarge { .. } | Error::Refused(Refused::TooLarge) => {
                Code::MessageBodyTooLarge
            }
            Error::BadFilter(_) => Code::IllegalFilterExpression,
            Error::Forbidden(_) => Code::Forbidden,
            Error::BadHandle(_) | Error::NoMessage { .. } => Code::InvalidReceiptHandle,
            Error::NoHalfMessage(..) => Code::InvalidTransactionId,
            Error::NoTopic(..) | Error::Refused(Refused::TopicDeleted) => Code::TopicNotFound,
            Error::NoGroup(..) => Code::ConsumerGroupNotFound,
            Error::NotFound(_) | Error::NoSubscription { .. } | Error::StaleSubscription(_) => {
                Code::NotFound
            }
            Error::AtLimit { .. }
            | Error::NoMemory(_)
            | Error::TooManyParkedPulls
            | Error::OverLimit { .. }
            | Error::TooManyUnreadReplies
            | Error::TooManyInFlight(_) => Code::TooManyRequests,
            Error::Unreplicated(Shortfall::NoSlave) => Code::HaNotAvailable,
            Error::Unreplicated(Shortfall::SlaveIsLate) => Code::SlavePersistenceTimeout,
            Error::Unavailable(_) | Error::Refused(Refused::Shortage(_)) | Error::Failed(_) => {
                Code::InternalServerError
            }
        };
        Self::new(code, error)
    }
}

pub fn ensure(holds: bool, code: Code, why: impl std::fmt::Display) -> Outcome<()> {
    if holds { Ok(()) } else { Err(Status::new(code, why)) }
}

pub fn no_lite_topics() -> Status {
    Status::new(Code::Unsupported, "lite topics are not supported")
}

pub fn topic_name(topic: &Option<Resource>) -> Outcome<&str> {
    let name = names::topic(name_of(topic)).map_err(|why| Status::new(Code::IllegalTopic, why))?;
    ensure(!names::is_system(name), Code::IllegalTopic, format_args!("{name} is a system topic"))?;
    Ok(name)
}

pub fn group_name(group: &Option<Resource>) -> Outcome<&str> {
    let code = Code::IllegalConsumerGroup;
    let name = names::group(name_of(group)).map_err(|why| Status::new(code, why))?;
    ensure(!name.starts_with(SYSTEM_GROUP_PREFIX), code, format_args!("{name} is a system group"))?;
    Ok(name)
}

fn name_of(resource: &Option<Resource>) -> &[u8] {
    resource.as_ref().map_or(&[], |it| it.name.as_bytes())
}

/// The status of a reply with these entries: theirs if they agree.
pub fn overall<'a>(mut entries: impl Iterator<Item = &'a Option<Status>>) -> Option<Status> {
    let first = entries.next()?.as_ref()?;
    Some(match entries.flatten().all(|it| it.code == first.code) {
        true => first.clone(),
        false => Status::new(Code::MultipleResults, "each entry has its own status"),
    })
}
