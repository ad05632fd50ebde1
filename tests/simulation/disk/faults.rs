//! Which operations fail. Each one that changes the disk is admitted here first, so another kind
//! of fault is another rule in [`Faults::admit`].

use std::io;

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
    DirectorySyncs,
}

#[derive(Default)]
pub struct Faults {
    /// How many more operations succeed before the process is stopped.
    fuse: Option<u32>,
    stopped: bool,
}

impl Faults {
    pub fn stop_after(operations: Option<u32>) -> Self {
        Self { fuse: operations, stopped: false }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped
    }

    pub fn admit(&mut self, operation: Operation) -> io::Result<()> {
        self.stopped |= self.fuse == Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
        if self.stopped {
            return Err(io::Error::other(format!("the process stopped before a {operation:?}")));
        }
        Ok(())
    }
}
