//! A node's place among the replicas of its broker. A master that has never been anything else
//! has no file for its state.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{copies, files};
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

/// Names a data directory to the controllers. A wiped disk is a new node, with a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// Names a group of controllers for as long as it exists, whichever controllers come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControllerGroupId(pub u64);

/// Names one boot of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub u64);

/// What a node keeps while controllers choose its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Control {
    pub node: NodeId,
    pub quorum: ControllerGroupId,
    /// The node's id whenever it is a slave.
    pub slave_id: u32,
    /// The log may lack frames that the node has confirmed, until it has caught up with a master.
    pub is_unsound: bool,
    /// Under `--flush async`, the boot whose end may take the log's last frames with it.
    pub unsynced_in: Option<BootId>,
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
    /// `None` while an operator chooses the node's role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// The term in which the node has last left its controllers, or 0. They may not have heard.
    #[serde(default, skip_serializing_if = "is_never")]
    pub released_in: u32,
}

fn is_never(term: &u32) -> bool {
    *term == 0
}

impl ReplicaState {
    pub fn load(disk: &dyn Disk) -> io::Result<Self> {
        match copies::load(disk, FILE)? {
            Some(state) => Ok(state),
            None => files::load(disk, FILE).map(Option::unwrap_or_default),
        }
    }

    /// Under controllers the file takes a form that the first release refuses, and that needs no
    /// free space to change, so that a node with a full disk can still be fenced.
    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        match self.control {
            Some(_) => copies::save(disk, FILE, self),
            None => files::save(disk, FILE, self),
        }
    }

    /// Whether the log has every frame that the node has confirmed, or a later master has cut.
    pub fn is_sound(&self) -> bool {
        !self.needs_snapshot && self.control.is_none_or(|it| !it.is_unsound)
    }

    /// Changes nothing without controllers.
    pub fn with_soundness(mut self, is_sound: bool) -> Self {
        self.control.iter_mut().for_each(|it| it.is_unsound = !is_sound);
        self
    }

    /// The state in which an operator chooses the node's role again, given its `--id`.
    pub fn released(&self, configured_id: u32) -> Self {
        Self { control: None, configured_id, released_in: self.term, ..self.clone() }
    }

    /// Call this before frames are dropped that the node may have confirmed.
    pub(in crate::store) fn save_unsound(disk: &dyn Disk) -> io::Result<()> {
        match Self::load(disk)? {
            state @ Self { control: Some(_), .. } => state.with_soundness(false).save(disk),
            _ => Ok(()),
        }
    }

    /// A master that has heard of a later term takes no writes.
    pub fn is_fenced(&self) -> bool {
        self.id == 0 && self.term > self.led
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
