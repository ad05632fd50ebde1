//! What each tool starts from, and how it shows its progress.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::layout::Layout;
use crate::store::disk::{Directory, Disk};
use crate::store::folders;

/// How far a pass over the log has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub pass: &'static str,
    pub done_bytes: u64,
    pub total_bytes: u64,
}

pub type Watch<'a> = &'a dyn Fn(Progress);

/// A data directory that no broker can open meanwhile.
pub struct Stopped {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) layout: Layout,
}

impl Stopped {
    /// Changes nothing, and creates nothing.
    pub fn open(root: &Path) -> io::Result<Self> {
        let not_a_store = || {
            let root = root.display();
            io::Error::other(format!("{root} is not a RingMQ store; name one with --data-dir"))
        };
        if ![folders::LOG, folders::CHECKPOINTS].iter().any(|it| root.join(it).is_dir()) {
            return Err(not_a_store());
        }
        let disk = Arc::new(Directory::lock(root)?);
        let layout = Layout::read(&*disk)?.ok_or_else(not_a_store)?;
        Ok(Self { disk, layout })
    }
}
