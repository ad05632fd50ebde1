//! The latest status of each of one broker's nodes, as one controller has heard them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::record::MAX_NODES;
use super::status::Status;
use crate::store::replica::NodeId;

/// Beyond this many nodes, the one that has been silent for longest is forgotten.
const MAX_OBSERVED: usize = 2 * MAX_NODES;

/// Numbers a controller's connections in the order of their arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

struct Heard {
    status: Status,
    at: Instant,
    /// The node has been live without a break from then on.
    since: Instant,
    connection: ConnectionId,
    is_closed: bool,
}

impl Heard {
    fn is_live(&self, now: Instant) -> bool {
        !self.is_closed && now - self.at < self.status.failover_after
    }
}

#[derive(Default)]
pub(super) struct Observations(BTreeMap<NodeId, Heard>);

impl Observations {
    /// Refuses a node whose id or address another live node has.
    pub fn hear(
        &mut self,
        mut new: Status,
        from: ConnectionId,
        now: Instant,
    ) -> Result<(), String> {
        let address = &new.enrolment.address;
        for old in self.all_live(now) {
            match (old.node == new.node, old.enrolment.address == *address) {
                (true, false) => {
                    return Err(format!(
                        "its data directory is a copy of that of {}; empty it, and start it again",
                        old.enrolment.address
                    ));
                }
                // An id changes within a process when a manual node gets its first log.
                (false, true) if old.incarnation != new.incarnation => {
                    return Err(format!(
                        "another node advertises {address} too; give each its own --advertise"
                    ));
                }
                _ => {}
            }
        }
        // A status can be overtaken by one on a later connection.
        if self.0.get(&new.node).is_none_or(|old| old.connection <= from) {
            let old = self.0.get(&new.node);
            let since = old.filter(|it| it.is_live(now)).map_or(now, |it| it.since);
            // A restarted node reports a lower commit offset, so its earlier one counts until it votes.
            if let (Some(old), None) = (old, new.ballot) {
                new.committed = new.committed.max(old.status.committed);
            }
            self.0.retain(|_, old| old.status.incarnation != new.incarnation);
            let heard = Heard { status: new, at: now, since, connection: from, is_closed: false };
            self.0.insert(heard.status.node, heard);
        }
        if let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, it)| it.at)
            && self.0.len() > MAX_OBSERVED
        {
            self.0.remove(&oldest);
        }
        Ok(())
    }

    pub fn close(&mut self, connection: ConnectionId) {
        self.0.values_mut().for_each(|it| it.is_closed |= it.connection == connection);
    }

    /// The node's last status, however old.
    pub fn last(&self, node: NodeId) -> Option<&Status> {
        self.0.get(&node).map(|it| &it.status)
    }

    pub fn live(&self, node: NodeId, now: Instant) -> Option<&Status> {
        self.0.get(&node).filter(|it| it.is_live(now)).map(|it| &it.status)
    }

    pub fn all(&self) -> impl Iterator<Item = &Status> {
        self.0.values().map(|it| &it.status)
    }

    pub fn all_live(&self, now: Instant) -> impl Iterator<Item = &Status> {
        self.0.values().filter(move |it| it.is_live(now)).map(|it| &it.status)
    }

    /// Whether the node has only just been started, thawed or reconnected.
    pub fn has_just_returned(&self, node: NodeId, now: Instant) -> bool {
        self.0.get(&node).is_some_and(|it| now - it.since < it.status.failover_after)
    }

    pub fn has_hung_up(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|it| it.is_closed)
    }

    /// Only the time from `listening_since` on counts.
    pub fn silence(&self, node: NodeId, listening_since: Instant, now: Instant) -> Duration {
        now - self.0.get(&node).map_or(listening_since, |it| it.at.max(listening_since))
    }
}
