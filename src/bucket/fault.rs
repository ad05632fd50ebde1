//! Why a request to the archive has failed, in the terms by which an operator acts.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// A server's error can be a whole page.
const MAX_DETAIL_CHARS: usize = 400;
/// What S3 servers say when they have no room. The protocol has no code for that.
const SIGNS_OF_FULL: [&str; 3] = ["507 Insufficient Storage", "QuotaExceeded", "StorageFull"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Down,
    Slow,
    Full,
    Denied,
    Missing,
    Corrupt,
}

impl Cause {
    pub const ALL: [Self; 6] =
        [Self::Down, Self::Slow, Self::Full, Self::Denied, Self::Missing, Self::Corrupt];

    /// The label in metrics.
    pub fn name(self) -> &'static str {
        ["down", "slow", "full", "denied", "missing", "corrupt"][self as usize]
    }

    /// Whether other objects may well be fine.
    pub fn is_of_one_object(self) -> bool {
        matches!(self, Self::Missing | Self::Corrupt)
    }

    fn of(error: &object_store::Error) -> Self {
        let mut sources = std::iter::successors(error.source(), |&it| it.source());
        let kind = sources.find_map(|it| it.downcast_ref().map(io::Error::kind));
        let text = error.to_string();
        match (error, kind) {
            _ if text.contains("NoSuchBucket") => Self::Down,
            _ if SIGNS_OF_FULL.iter().any(|sign| text.contains(sign)) => Self::Full,
            (object_store::Error::NotFound { .. }, _) => Self::Missing,
            (object_store::Error::PermissionDenied { .. }, _)
            | (object_store::Error::Unauthenticated { .. }, _)
            | (_, Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)) => {
                Self::Denied
            }
            (_, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded)) => Self::Full,
            (_, Some(ErrorKind::FileTooLarge)) => Self::Full,
            _ => Self::Down,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    pub cause: Cause,
    text: Arc<str>,
}

impl Fault {
    pub(super) fn of(location: &impl Display, name: &str, error: &object_store::Error) -> Self {
        Self::new(Cause::of(error), location, name, root_cause(error))
    }

    pub(super) fn new(
        cause: Cause,
        location: &impl Display,
        name: &str,
        detail: impl Display,
    ) -> Self {
        let text = match cause {
            Cause::Down => format!("the archive {location} is down: {detail}"),
            Cause::Slow => format!("the archive {location} is slow: {detail}"),
            Cause::Full => format!("the archive {location} is full: {detail}"),
            Cause::Denied => format!("the archive {location} denies access: {detail}"),
            Cause::Missing => format!("the archive's object {location}/{name} is missing"),
            Cause::Corrupt => {
                format!("the archive's object {location}/{name} is corrupt: {detail}")
            }
        };
        Self { cause, text: text.into() }
    }
}

/// The layers above it only repeat the object's path.
pub(super) fn root_cause(error: &object_store::Error) -> String {
    let root = std::iter::successors(error.source(), |&it| it.source()).last().unwrap_or(error);
    root.to_string().chars().take(MAX_DETAIL_CHARS).collect()
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault)
    }
}
