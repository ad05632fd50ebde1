//! Which operations fail, and how.

use std::fmt::Display;
use std::io;

use fastrand::Rng;
use ringmq::store::shortage::{failure, sync_failure};

use super::Device;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Create,
    Write,
    Allocate,
    Sync,
    Rename,
    Remove,
}

/// A promise that the disk breaks in silence. No store can survive one, so the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignored {
    DurableFlag,
    LogSyncs,
    IndexSyncs,
    DeferredSyncs,
    DirectorySyncs,
}

/// The faults of one process, and what has come of them.
pub struct Faults {
    /// How many more operations succeed before the process is stopped.
    pub operations_left: Option<u32>,
    /// How many more syncs succeed before one fails. Those after it would succeed again.
    pub syncs_left: Option<u32>,
    /// The share of the attempts to get a descriptor that fail.
    pub no_descriptor_percent: u32,
    /// The share of the log's writes and syncs that end in `EAGAIN` or `EINTR`.
    pub turned_back_percent: u32,
    pub random: Rng,

    pub stopped: bool,
    pub sync_failed: bool,
    /// The failed sync took unsynced writes to the log with it.
    pub log_forgotten: bool,
    /// Something was refused for lack of space or of descriptors.
    pub was_short: bool,
}

impl Faults {
    pub fn none() -> Self {
        Self {
            operations_left: None,
            syncs_left: None,
            no_descriptor_percent: 0,
            turned_back_percent: 0,
            random: Rng::with_seed(0),
            stopped: false,
            sync_failed: false,
            log_forgotten: false,
            was_short: false,
        }
    }
}

impl Device {
    /// Each operation that changes the disk passes here first.
    pub(super) fn admit(&mut self, operation: Operation, subject: impl Display) -> io::Result<()> {
        let Faults { operations_left, stopped, .. } = &mut self.faults;
        *stopped |= *operations_left == Some(0);
        *operations_left = operations_left.map(|left| left.saturating_sub(1));
        if *stopped {
            return Err(io::Error::other(format!("the process stopped before a {operation:?}")));
        }
        self.trace.push(format!("{operation:?} {subject}"));
        Ok(())
    }

    /// A sync may fail for lack of space too, and that is no more to be retried than any other.
    pub(super) fn try_sync(&mut self, subject: impl Display) -> io::Result<()> {
        let faults = &mut self.faults;
        let left = faults.syncs_left;
        faults.syncs_left = left.and_then(|left| left.checked_sub(1));
        if left != Some(0) {
            return Ok(());
        }
        faults.sync_failed = true;
        let number = if faults.random.bool() { libc::EIO } else { libc::ENOSPC };
        self.trace.push(format!("failed sync of {subject}"));
        Err(sync_failure(subject, io::Error::from_raw_os_error(number)))
    }

    pub(super) fn take_descriptor(&mut self, path: &str) -> io::Result<()> {
        if self.faults.random.u32(..100) >= self.faults.no_descriptor_percent {
            return Ok(());
        }
        Err(self.refuse("descriptor", path, libc::EMFILE))
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.tree.bytes("")))
    }

    /// A new name needs space only if its directory has to grow.
    pub(super) fn take_name(&mut self, path: &str) -> io::Result<()> {
        if self.free_bytes() > 0 || self.faults.random.bool() {
            return Ok(());
        }
        Err(self.no_space(path))
    }

    pub(super) fn no_space(&mut self, path: &str) -> io::Error {
        self.refuse("space", path, libc::ENOSPC)
    }

    fn refuse(&mut self, what: &str, path: &str, number: i32) -> io::Error {
        self.faults.was_short = true;
        self.trace.push(format!("no {what} for {path}"));
        failure("use", path, io::Error::from_raw_os_error(number))
    }
}
