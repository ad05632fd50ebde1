//! Tells shortages, which pass, from the failures that end the broker.
//!
//! Only the disk knows whether it was a sync that failed, or the opening of the file before it.
//! So the disk decides, and its verdict travels as the source of the error.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// A lack that an operator or time can mend. What it stopped may be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("the broker's disk is full")]
    Space,
    #[error("the broker has run out of file descriptors")]
    Descriptors,
}

impl Shortage {
    pub fn of(error: &io::Error) -> Option<Self> {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        causes.find_map(|cause| cause.downcast_ref().copied())
    }
}

pub(super) fn lacks_space(error: &io::Error) -> bool {
    Shortage::of(error) == Some(Shortage::Space)
}

/// The first shortage of a round of work, and its remark.
#[derive(Default)]
pub(super) struct Setback(pub Option<(Shortage, Arc<str>)>);

impl Setback {
    /// Passes on only the errors that are final.
    pub fn absorb<T>(&mut self, result: io::Result<T>) -> io::Result<Option<T>> {
        result.map(Some).or_else(|error| {
            let Some(shortage) = Shortage::of(&error) else { return Err(error) };
            self.0.get_or_insert_with(|| (shortage, format!("{shortage}: {error}").into()));
            Ok(None)
        })
    }

    pub fn is(&self, shortage: Shortage) -> bool {
        self.0.as_ref().is_some_and(|(kind, _)| *kind == shortage)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Failure {
    text: String,
    #[source]
    shortage: Option<Shortage>,
}

/// The error of any operation but a sync, given the operating system's.
pub fn failure(action: &str, path: impl Display, error: io::Error) -> io::Error {
    let shortage = match (error.kind(), error.raw_os_error()) {
        (ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge, _) => {
            Some(Shortage::Space)
        }
        (_, Some(libc::EMFILE | libc::ENFILE)) => Some(Shortage::Descriptors),
        _ => None,
    };
    let text = format!("cannot {action} {path}: {error}");
    io::Error::new(error.kind(), Failure { text, shortage })
}

/// Never a shortage, even for lack of space: the kernel may have dropped the pages, and a second
/// sync would then succeed without them.
pub fn sync_failure(path: impl Display, error: io::Error) -> io::Error {
    io::Error::other(format!("cannot sync {path}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ReadError;

    #[test]
    fn only_a_lack_of_space_or_descriptors_outside_a_sync_passes() {
        let table = [
            (libc::ENOSPC, Some(Shortage::Space)),
            (libc::EDQUOT, Some(Shortage::Space)),
            (libc::EMFILE, Some(Shortage::Descriptors)),
            (libc::ENFILE, Some(Shortage::Descriptors)),
            (libc::EIO, None),
            (libc::EROFS, None),
        ];
        for (number, shortage) in table {
            let error = || io::Error::from_raw_os_error(number);
            assert_eq!(Shortage::of(&failure("open", "x", error())), shortage);
            let wrapped = io::Error::other(ReadError::Io(failure("open", "x", error())));
            assert_eq!(Shortage::of(&wrapped), shortage);
            assert_eq!(Shortage::of(&sync_failure("x", error())), None);
        }
    }
}
