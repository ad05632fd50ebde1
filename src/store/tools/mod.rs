//! Checks, lists and repairs the directory of a stopped broker.
//!
//! The `layout` says which segments there should be. The `walk` goes through them, and round
//! whatever is damaged. A [`Inspection`] adds up what the walk meets, and changes nothing; a repair
//! then acts on the survey.

mod dump;
mod fault;
mod index_check;
mod inspection;
mod kinds;
mod layout;
mod ledger;
mod mend;
mod repair;
mod report;
mod salt;
mod walk;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use dump::{Listed, Selection};
pub use fault::Fault;
pub use inspection::Inspection;

use self::layout::Layout;
use super::commit_log::segment;
use super::disk::{Directory, Disk};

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
    disk: Arc<dyn Disk>,
    layout: Layout,
}

impl Stopped {
    /// Changes nothing, and creates nothing.
    pub fn open(root: &Path) -> io::Result<Self> {
        let not_a_store = || {
            let root = root.display();
            io::Error::other(format!("{root} is not a RingMQ store; name one with --data-dir"))
        };
        if ![segment::DIRECTORY, super::checkpoint::DIRECTORY]
            .iter()
            .any(|it| root.join(it).is_dir())
        {
            return Err(not_a_store());
        }
        let disk = Arc::new(Directory::lock(root)?);
        let layout = Layout::read(&*disk)?.ok_or_else(not_a_store)?;
        Ok(Self { disk, layout })
    }
}
