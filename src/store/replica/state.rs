//! A node's place among the replicas of its broker. A master that has never been anything else
//! has no file for it.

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
    /// Of its last frame. It tells this cut from another at the same offset.
    pub run_id: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaState {
    /// The `--id` that it was last started with, and the id that it has. A master's is 0.
    #[serde(rename = "flag")]
    pub configured_id: u32,
    pub id: u32,
    /// The highest term that it has heard of. It follows no master of a lower one.
    pub term: u32,
    /// The last term in which it was the master.
    pub led: u32,
    /// Its log has been matched with a master's, and it has written none of its own since.
    pub has_copied: bool,
    /// Its log ended in frames of its own when it was promoted, which perhaps no slave has.
    pub had_own_tail: bool,
    /// It may once have confirmed the log up to here, which a cut or a new seed has taken away.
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
