//! How the store says that a read has failed, or that a file is damaged.

use std::fmt::Display;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the message has expired")]
    Expired,
    /// The index entry that was read is out of date. Reading the entry again will do.
    #[error("the index was damaged, and is being corrected")]
    Healed,
    /// Only a [patient](super::Reader::patient) reader waits for it.
    #[error("the message is in the archive")]
    Archived,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) fn damaged(path: &str, problem: impl Display) -> io::Error {
    let cure = "`ringmq store repair` keeps all that is intact, and says what is lost";
    io::Error::new(io::ErrorKind::InvalidData, format!("{path} {problem}; {cure}"))
}
