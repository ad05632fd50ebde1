//! What a node says of itself, to the other replicas and to tools.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::ReplicaState;
use crate::message::{LogOffset, Timestamp};
use crate::store::catalog::Roster;
use crate::store::history::Outline;

/// What a node waits for before it acknowledges a message, as a master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Replication {
    Async,
    Sync,
    /// `Sync`, but an operator lets the master go on with one copy until a slave has caught up.
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Master,
    /// A master that has heard of a later term. It takes no writes, and still feeds its slaves.
    Fenced,
    Slave,
}

impl Role {
    pub fn of(state: &ReplicaState) -> Self {
        match state.id {
            0 if state.is_fenced() => Self::Fenced,
            0 => Self::Master,
            _ => Self::Slave,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    /// As the routes list the node: a host name or an IP address, and the port.
    pub address: String,
    /// Other addresses at which the node has answered. A roster may list it under one of them, from
    /// before it was restarted with a name in place of its IP address, or the reverse.
    #[serde(skip)]
    pub aliases: Vec<String>,
    #[serde(rename = "standing")]
    pub state: ReplicaState,
    pub outline: Outline,
    pub roster: Roster,
    /// The slaves that follow the node.
    pub slaves: Vec<SlaveState>,
    pub upstream: Upstream,
    /// The first release does not tell.
    #[serde(default)]
    pub replication: Option<Replication>,
    /// `None` without `--controllers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
}

/// What a node has heard from its controllers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failover {
    pub controllers: Vec<String>,
    /// Those among them that do not answer, or are of another group.
    pub lost: Vec<String>,
    /// Whether a controller answers that a majority of them follows.
    pub has_quorum: bool,
    /// The address of each node that the controllers know, by its id as a slave.
    pub nodes: BTreeMap<u32, String>,
    /// The ids as slaves of the nodes in the sync set.
    pub members: Vec<u32>,
    /// The copies that a message needs before it is acknowledged.
    pub min_copies: usize,
    /// Why the broker has no master or this node no part in it, and after a semicolon what to do.
    pub obstacle: Option<String>,
}

impl Report {
    pub fn role(&self) -> Role {
        Role::of(&self.state)
    }

    /// Whether a search for the master of this term, or of a later one, need look no further.
    pub fn ends_search(&self, master_of: Option<u32>) -> bool {
        self.role() == Role::Master && master_of.is_some_and(|term| self.state.led >= term)
    }

    /// Whether the node is a master that waits for a slave and has none, so that sends get code 11.
    pub fn lacks_slave(&self) -> bool {
        let waits = self.replication.map_or(self.roster.is_sync, |it| it == Replication::Sync)
            && self.state.control.is_none();
        self.role() == Role::Master && waits && !self.slaves.iter().any(|it| it.is_in_step)
    }

    /// What the node has heard from the controllers, if they choose its role.
    pub fn under_controllers(&self) -> Option<&Failover> {
        self.failover.as_ref().filter(|_| self.state.control.is_some())
    }

    /// The addresses of the broker's nodes by their ids, as far as this one knows them.
    pub fn replicas(&self) -> &BTreeMap<u32, String> {
        self.under_controllers().map_or(&self.roster.addresses, |it| &it.nodes)
    }

    pub fn is_at(&self, address: &str) -> bool {
        self.address == address || self.aliases.iter().any(|alias| alias == address)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlaveState {
    pub id: u32,
    pub address: String,
    /// Where the slave's log ended when it connected, and how far it has confirmed.
    pub from: LogOffset,
    #[serde(rename = "held")]
    pub confirmed: LogOffset,
    pub lag_bytes: u64,
    /// The age of the oldest frame that the slave lacks.
    pub lag_ms: u64,
    pub bytes_per_second: u64,
    pub is_in_step: bool,
}

/// A slave's view of its master.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upstream {
    pub master: Option<String>,
    pub heard_at: Timestamp,
    pub confirmed_at: Timestamp,
    /// The slave's rate, as the master has measured it.
    pub bytes_per_second: u64,
    /// Why the slave is not following.
    pub problem: Option<String>,
    /// This process has had all that its master had when they last connected. Until then, the
    /// slave's directory may be an old copy that lacks what the slave has confirmed.
    #[serde(default)]
    pub has_caught_up: bool,
}

impl Upstream {
    /// Logs a failure that goes on only when its cause changes.
    pub fn note_problem(&mut self, what: &str, cause: String) {
        if self.problem.as_ref() != Some(&cause) {
            tracing::warn!("{what}: {cause}; will keep trying");
        }
        self.problem = Some(cause);
    }
}
