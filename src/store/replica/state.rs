//! A node's place among the replicas of its broker. A master that has never been anything else
//! has no file for its state.

use std::io;

use serde::{Deserialize, Serialize};

use super::files;
use crate::message::LogOffset;
use crate::store::disk::Disk;

const FILE: &str = "replica";

/// The end of a log that its master does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    pub from: LogOffset,
    pub to: LogOffset,
    /// The run of the last frame that is cut. It tells this cut from another at the same offset.
    pub run_id: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaState {
    /// The `--id` that the node was last started with, and the id that it has. A master's is 0.
    #[serde(rename = "flag")]
    pub configured_id: u32,
    pub id: u32,
    /// The highest term that the node has heard of. It follows no master of a lower one.
    pub term: u32,
    /// The last term in which the node was the master.
    pub led: u32,
    /// The log has been matched with a master's, and the node has written no frame of its own since.
    pub has_copied: bool,
    /// At the promotion, the log ended in the node's own frames, which perhaps no slave has.
    pub had_own_tail: bool,
    /// The node may once have confirmed the log up to here, before a cut or a snapshot removed that.
    #[serde(rename = "owed")]
    pub catch_up_to: LogOffset,
    /// What a start does before it opens the store, in this order.
    pub cut: Option<Cut>,
    #[serde(rename = "needs_seed")]
    pub needs_snapshot: bool,
}

impl ReplicaState {
    pub fn load(disk: &dyn Disk) -> io::Result<Self> {
        files::load(disk, FILE).map(Option::unwrap_or_default)
    }

    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        files::save(disk, FILE, self)
    }

    /// A master that has heard of a later term takes no writes.
    pub fn is_fenced(&self) -> bool {
        self.id == 0 && self.term > self.led
    }
}
