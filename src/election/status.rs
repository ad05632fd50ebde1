//! What a node tells every controller, five times a second and whenever it changes, and what
//! it is told in return.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{Enrolment, Incarnation, Record};
use crate::message::LogOffset;
use crate::store::replica::{ControllerGroupId, NodeId, Outline};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub broker: String,
    pub node: NodeId,
    pub incarnation: Incarnation,
    /// With the id that the node would like as a slave.
    pub enrolment: Enrolment,
    /// The controllers that the node obeys. `None` while it is manual, or empty.
    pub quorum: Option<ControllerGroupId>,
    /// As in the node's [`ReplicaState`](crate::store::replica::ReplicaState).
    pub released_in: u32,
    /// The flags `--min-copies` and `--failover-after`.
    pub min_copies: Option<u8>,
    pub failover_after: Duration,

    /// `None` while the store is closed.
    pub log_id: Option<u64>,
    /// The node has no log, or one that a snapshot is replacing.
    pub is_empty: bool,
    /// The node is empty, and has found no replica that has a log.
    pub may_found: bool,
    /// The highest term that the node has heard of.
    pub term: u32,
    /// Whether the node is the master of that term.
    pub leads: bool,
    /// The addresses on a manual master's roster.
    pub roster: Vec<String>,
    /// Whether the log has all that the node has confirmed.
    pub is_sound: bool,
    /// The highest offset that the node knows to be committed. Its own log may end before that.
    pub committed: LogOffset,
    /// Whether a slave has heard from its master within `failover_after`.
    pub hears_master: bool,
    pub trouble: Option<Trouble>,

    pub ballot: Option<Ballot>,
    pub proposal: Option<Proposal>,
    /// A master writes nothing more, and this member has its whole log.
    pub yields_to: Option<NodeId>,
}

/// Why a node makes a poor master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trouble {
    /// It has been told to stop.
    Leaving,
    /// Its disk has no room for messages.
    Full,
    /// Its disk finishes no write, so it cannot even be fenced.
    Stalled,
    /// As the master, it has heard from none of the members that it must wait for.
    Isolated,
}

/// A node is fenced for `term`: its log is durable, and changes no more until that term has a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u32,
    pub end: LogEnd,
}

/// The greater of two ends belongs to a log with all that is committed in the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// That of the last frame.
    pub term: u32,
    pub offset: LogOffset,
}

impl LogEnd {
    pub fn of(Outline { end, .. }: &Outline) -> Self {
        Self { term: end.term, offset: end.offset }
    }
}

/// A master's request for a new sync set. It makes one for each version of the set, and repeats it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub term: u32,
    pub replaces_version: u64,
    pub members: BTreeSet<NodeId>,
}

/// A controller's answer to a node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// `None` until the controller is one of a group.
    pub quorum: Option<ControllerGroupId>,
    /// Whether this controller leads, and a majority of them has lately answered it.
    pub is_leader: bool,
    pub controllers: Vec<String>,
    /// The broker's record, if it is later than the one that the node has.
    pub record: Option<Record>,
    /// Why the broker has no master or the node no part in it, a semicolon, and the cure.
    pub obstacle: Option<String>,
}
