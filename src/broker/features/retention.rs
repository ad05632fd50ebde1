//! The rules for a topic's own retention, and for the archiver's records.

use super::topics::Decision;
use crate::broker::api::Error;
use crate::store::Config;
use crate::store::catalog::{Catalog, Change, Retention};
use crate::store::format::archive::ArchiveChange;

/// Whether a broker with this `store` can keep a topic for so long.
pub fn check(store: &Config, retention: Retention) -> Result<(), Error> {
    if store.has_archive || !store.is_outlasted_by(retention) {
        return Ok(());
    }
    let own = Retention::from(store.retention);
    let size = if store.retention_bytes.is_some() { " and --retention-size" } else { "" };
    Err(Error::invalid(format_args!(
        "a retention of {retention} outlasts the log, which has --retention {own}{size}; start the \
         broker and its slaves with --archive DIR or --archive s3://BUCKET/PREFIX"
    )))
}

/// An upload may have outlasted its master's term, and so be out of date.
pub fn archive(catalog: &Catalog, change: &ArchiveChange) -> Decision {
    match change {
        ArchiveChange::Put(objects)
            if !objects.iter().all(|it| catalog.archived.awaits(&it.name)) =>
        {
            Err(Error::failed("another master has given this upload up"))
        }
        change => Ok(Some(Change::Archive(change.clone()))),
    }
}
