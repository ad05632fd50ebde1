//! Checks, lists and repairs the directory of a stopped broker.
//!
//! The `layout` says which segments there should be. The `walk` goes through them, and round
//! whatever is damaged. An [`Inspection`] adds up what the walk meets, and changes nothing; a repair
//! then acts on the inspection.

mod archive_check;
mod dump;
mod fault;
mod index_check;
mod inspection;
mod layout;
mod mend;
mod repair;
mod replay;
mod report;
mod salt;
mod stopped;
mod walk;

pub use dump::{Listed, Selection};
pub use inspection::Inspection;

pub use stopped::{Progress, Stopped, Watch};
