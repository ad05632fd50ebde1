//! All that the controllers store about one broker.
//!
//! A record is replaced as a whole, and only by the one with the next version. So a controller that
//! no longer leads, or that acts on an old record, changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::replica::NodeId;

/// A master and its slaves.
pub const MAX_NODES: usize = 17;

/// Names one process of a node. A term belongs to one process, so a restart takes an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub stage: Stage,
    /// The controllers choose that of a new log, so that two founders cannot disagree on it.
    pub log_id: u64,
    /// The term with which failover was last turned on.
    pub first_term: u32,
    pub term: u32,
    /// The master of `term`. While an election is open, the last master.
    pub master: NodeId,
    /// The master's process, or `None` while an election is open.
    pub appointed: Option<Incarnation>,
    /// The sync set: whatever is committed is on two of these nodes, or on the only one. A member
    /// that has been wiped or retired is not among `nodes`, and stays until its master drops it.
    pub members: BTreeSet<NodeId>,
    pub members_version: u64,
    pub nodes: BTreeMap<NodeId, Enrolment>,
    pub intent: Option<Intent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The broker has had no master yet, and the node that `master` names creates its log.
    Founding,
    /// The nodes of a manual cluster are having their first election. With its master's process.
    Adopting(Incarnation),
    On,
    /// An operator chooses the master again.
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The node's id whenever it is a slave. As the master it has 0, and this one stays free.
    pub slave_id: u32,
    pub address: String,
    pub grpc_address: Option<String>,
}

/// What the next election is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// The master lets this member catch up, and then an election makes that member the master.
    HandOver(NodeId),
    /// The last master wins only if no other node can.
    Replace,
    /// An operator accepts the loss of whatever this node lacks.
    Force(NodeId),
}

impl Record {
    /// A record that owes nothing to `old` but its version, and that has no nodes yet. An election
    /// for the term after `term` is open, with `master` as the only member.
    pub(super) fn anew(
        old: Option<&Self>,
        stage: Stage,
        log_id: u64,
        (term, master): (u32, NodeId),
    ) -> Self {
        let term = term.max(old.map_or(0, |it| it.term)).saturating_add(1);
        Self {
            version: old.map_or(1, |it| it.version + 1),
            stage,
            log_id,
            first_term: term,
            term,
            master,
            appointed: None,
            members: [master].into(),
            members_version: 0,
            nodes: BTreeMap::new(),
            intent: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.appointed.is_none()
    }

    /// Whether the controllers choose the master.
    pub fn is_on(&self) -> bool {
        self.stage != Stage::Off
    }

    /// The master of the present term, once there is one.
    pub fn appointee(&self) -> Option<&Enrolment> {
        self.nodes.get(&self.master).filter(|_| self.is_on() && !self.is_open())
    }

    /// The copies that a message needs, given the master's `--min-copies`.
    pub fn min_copies(&self, flag: Option<u8>) -> usize {
        flag.map_or(if self.nodes.len() >= 3 { 2 } else { 1 }, usize::from)
    }

    /// How many members must vote if the last master does not. One of them has all that is committed.
    pub fn votes_needed(&self) -> usize {
        self.members.len().saturating_sub(1).max(1)
    }

    pub fn node_with(&self, slave_id: u32) -> Option<NodeId> {
        self.nodes.iter().find(|(_, it)| it.slave_id == slave_id).map(|(&node, _)| node)
    }

    /// What keeps a node with this log out of the broker, and the cure.
    pub fn why_not_enrolled(&self, node: NodeId, log_id: Option<u64>) -> Option<String> {
        let ours = self.log_id;
        match log_id {
            _ if !self.is_on() || self.nodes.contains_key(&node) => None,
            Some(theirs) if theirs != ours => Some(format!(
                "this node has the log {theirs:016x}, and its broker {ours:016x}; move its data \
                 directory away, and start it again"
            )),
            _ => (self.nodes.len() >= MAX_NODES).then(|| {
                format!(
                    "the broker has its limit of {MAX_NODES} nodes; `ringmq cluster retire` one"
                )
            }),
        }
    }

    /// A node as messages name it.
    pub fn name_of(&self, node: NodeId) -> String {
        match self.nodes.get(&node) {
            Some(known) => known.address.clone(),
            None => format!("the wiped or retired node {node}"),
        }
    }

    /// The next version, with whatever `change` does to it.
    pub(super) fn next(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = Self { version: self.version + 1, ..self.clone() };
        change(&mut next);
        next.members_version += u64::from(next.members != self.members);
        next
    }

    /// The next version, with an election open for the term after `term`.
    pub(super) fn opened_after(&self, term: u32, intent: Option<Intent>) -> Self {
        self.next(|it| (it.term, it.appointed, it.intent) = (term.saturating_add(1), None, intent))
    }

    /// Adds a node, or moves it. A node that was at the same address has been replaced.
    pub(super) fn enrol(&mut self, node: NodeId, mut new: Enrolment) {
        let replaced = self.nodes.extract_if(.., |&id, it| id != node && it.address == new.address);
        let inherited = replaced.last().map(|(_, it)| it.slave_id);
        let own = self.nodes.remove(&node).map(|it| it.slave_id);
        let mut choices = own.into_iter().chain(inherited).chain([new.slave_id]).chain(1..);
        let free = choices.find(|&id| id > 0 && self.node_with(id).is_none());
        new.slave_id = free.expect("there are more ids than nodes");
        self.nodes.insert(node, new);
    }
}
