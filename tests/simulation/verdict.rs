//! How a check fails.

use std::io;

use ringmq::store::ReadError;

pub type Verdict<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Expected of a process that is being stopped or whose sync has failed, and of no other.
    #[error("the store failed: {0}")]
    Store(#[from] io::Error),
    #[error("a read failed: {0}")]
    Read(#[from] ReadError),
    #[error("{0}")]
    Broken(String),
}

impl From<String> for Failure {
    fn from(promise: String) -> Self {
        Self::Broken(promise)
    }
}

impl From<&str> for Failure {
    fn from(promise: &str) -> Self {
        Self::Broken(promise.into())
    }
}

/// Like `assert!`, but it returns the failure, since some tests expect one.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+).into());
        }
    };
}

pub(crate) use ensure;
