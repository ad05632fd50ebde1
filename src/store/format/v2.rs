//! Format 2 adds one thing to format 1: a value with a name, which says itself what a build that
//! does not know the name must do. Record kinds, fields and checkpoint sections are all such values.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The name that everything of format 2 needs.
pub const FORMAT_2: &str = "format-2";
/// The record kind and the checkpoint's section of POP.
pub const POP: &str = "pop";
/// An optional field of a group.
pub const POP_SETTINGS: &str = "pop-settings";
/// The record kind of queue locks, which only a broker under controllers logs.
pub const LOCKS: &str = "queue-locks";
/// A required field of a topic: milliseconds, or none for ever.
pub const RETENTION: &str = "retention";
/// An optional field of a topic or a group: the rate of its sends or its reads, as text.
pub const LIMIT: &str = "limit";
/// The record kind of the archive's objects.
pub const ARCHIVE: &str = "archive";
/// The record kind of accounts: a name, and the account as JSON unless it is removed.
pub const ACCOUNT: &str = "account";
/// The required record kinds, fields and later sections that this build reads. A slave tells its
/// master this list.
pub const KNOWN: &[&str] = &[FORMAT_2, POP, LOCKS, RETENTION, ARCHIVE, ACCOUNT];

/// The value of a record of the kind [`LOCKS`] is a list of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockChange {
    pub queue: LockedQueue,
    /// The id of the client that has the lock from now on, if any.
    pub holder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LockedQueue {
    pub group: String,
    pub topic: String,
    pub broker: String,
    pub queue: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tagged {
    pub name: Arc<str>,
    /// A build that does not know the name must refuse the store. Otherwise it skips the value.
    pub is_required: bool,
    pub value: Bytes,
}

impl Tagged {
    pub fn required(name: &str, value: &impl Serialize) -> Self {
        Self { name: name.into(), is_required: true, value: encode(value).into() }
    }

    pub fn optional(name: &str, value: &impl Serialize) -> Self {
        Self { is_required: false, ..Self::required(name, value) }
    }

    pub(in crate::store) fn check(
        &self,
        what: &'static str,
        known: &[&str],
    ) -> Result<(), Unreadable> {
        let is_unknown = self.is_required && !known.contains(&&*self.name);
        if is_unknown { Err(Unreadable::Unknown(what, self.name.clone())) } else { Ok(()) }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("cannot be decoded")]
    Malformed,
    #[error("has the {0} {1:?}, which only a later release can read")]
    Unknown(&'static str, Arc<str>),
}

impl From<postcard::Error> for Unreadable {
    fn from(_: postcard::Error) -> Self {
        Self::Malformed
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the disk has no type that postcard lacks")
}

pub fn check_version(path: &str, version: u32) -> io::Result<()> {
    if matches!(version, 1 | 2) {
        return Ok(());
    }
    let message = format!(
        "{path} has format version {version}, and this build reads versions 1 and 2; \
         run the release that wrote it, or a later one"
    );
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
