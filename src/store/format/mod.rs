//! The types that are on the disk, in postcard's encoding. docs/disk-format.md defines the formats.
//!
//! Postcard stores no names, so **no type in this folder ever changes**. What is new is [`Tagged`].

pub mod archive;
mod deferral;
mod places;
pub mod pop;
pub mod v1;
mod v2;

pub use self::deferral::{Deferral, DeferredId, EncodedMessage, Kind};
pub use self::places::{Entry, MAX_OFFSET, Position};
pub use self::v2::{
    ACCOUNT, ARCHIVE, FORMAT_2, KNOWN, LIMIT, LOCKS, LockChange, LockedQueue, POP, POP_SETTINGS,
    RETENTION, Tagged, Unreadable,
};
pub(super) use self::v2::{check_version, encode};
