//! How a node comes by its id: from `--id`, by stepping down, or by giving way to another slave.

use super::report::{Report, Role, SlaveState};
use crate::election::{MAX_TERM_STEP, reigning};
use crate::store::catalog::Roster;
use crate::store::replica::ReplicaState;

/// The node whose id is being decided.
#[derive(Clone, Copy)]
pub struct Own<'a> {
    pub address: &'a str,
    pub log_id: u64,
    /// The last roster in the node's log.
    pub roster: &'a Roster,
}

impl Own<'_> {
    /// The other nodes that have a copy of this node's log.
    fn peers(self, reports: &[Report]) -> Vec<&Report> {
        let is_peer = |it: &&Report| it.outline.log_id == self.log_id && !it.is_at(self.address);
        reports.iter().filter(is_peer).collect()
    }
}

/// Promotions outlast restarts, so `--id` counts only when it has changed.
pub fn adopt_id(state: &mut ReplicaState, configured_id: u32) -> Result<(), String> {
    if configured_id == state.configured_id {
        return Ok(());
    }
    if configured_id == 0 && state.id != 0 {
        return Err(format!(
            "this is the data directory of a slave; start it with --id {}, and make it the master \
             with `ringmq cluster promote`",
            state.configured_id
        ));
    }
    (state.configured_id, state.id) = (configured_id, configured_id);
    Ok(())
}

/// Fences a master, or makes it a slave, if `others` know of a later term of its log.
pub fn demote(state: &mut ReplicaState, own: Own, others: &[Report]) {
    let peers = own.peers(others);
    // A term that has no master may come from a stray fence, so it is believed only as far as one.
    let reach = state.term.saturating_add(MAX_TERM_STEP);
    let believed = |it: &&Report| match it.role() {
        Role::Master => it.state.term,
        Role::Fenced | Role::Slave => it.state.term.min(reach),
    };
    let latest = peers.iter().map(believed).fold(state.term, u32::max);
    let master_of =
        |term| peers.iter().find(|it| it.role() == Role::Master && it.state.term == term);
    // A fenced master that took the term of a promotion under way would refuse its fence.
    if state.is_fenced() && master_of(latest).is_none() {
        return;
    }
    state.term = latest;
    if let Some(rival) = master_of(state.led).filter(|_| !state.is_fenced()) {
        tracing::error!("{:?} is a master of the same term; promote one of the two", rival.address);
        state.term = state.term.saturating_add(1);
    }
    if let Some(master) = master_of(state.term).filter(|_| state.is_fenced()) {
        state.id = free_id(state.configured_id, own, master, &peers);
    }
}

/// The id as a slave for an empty node with `--id 0`, if a slave has been promoted in its place. So
/// a first master that has lost its disk comes back with the flags that it has always had.
pub fn id_after_wipe(own: Own, others: &[Report]) -> Option<u32> {
    let is_missing = others.iter().all(|it| it.state.configured_id != 0);
    let master = reigning(others).filter(|_| is_missing)?;
    Some(free_id(0, own, master, &Vec::from_iter(others)))
}

/// The other slave that follows `master` under `id`, if there is one.
pub fn holder_of<'a>(id: u32, address: &str, master: &'a Report) -> Option<&'a SlaveState> {
    master.slaves.iter().find(|it| it.id == id && it.address != address)
}

/// Gives a slave a free id if one of `others` follows `master` under its present one. Two slaves
/// that both have the id from their `--id` are the operator's mistake, and keep it.
pub fn give_way(state: &mut ReplicaState, own: Own, master: &Report, others: &[Report]) {
    let peers = own.peers(others);
    let Some(holder) = holder_of(state.id, own.address, master) else { return };
    // A holder that does not answer may be this node's own connection from its last run.
    let Some(holder) = peers.iter().find(|it| it.is_at(&holder.address)) else { return };
    if state.id != 0 && (state.configured_id != state.id || holder.state.configured_id != state.id)
    {
        let old = state.id;
        state.id = free_id(state.configured_id, own, master, &peers);
        tracing::warn!("the slave at {:?} has the id {old}; taking {}", holder.address, state.id);
    }
}

/// An id that no other node is known to have. The first choice is one that a node has given up, as
/// a promoted slave has. So nodes only trade ids, and a slave that is away finds its own unused.
fn free_id(configured_id: u32, own: Own, master: &Report, peers: &[&Report]) -> u32 {
    let is_away =
        |address: &String| address != own.address && !peers.iter().any(|it| it.is_at(address));
    // Until a new master has logged its roster, the old one lists it under the id that it gave up.
    let is_vacated = |address: &String| address == own.address || master.is_at(address);
    let is_free = |id: &u32| {
        *id > 0
            && master.roster.addresses.get(id).is_none_or(is_vacated)
            && !own.roster.addresses.get(id).is_some_and(is_away)
            && peers.iter().all(|it| it.state.id != *id)
    };
    let once_used = own.roster.addresses.keys().copied();
    let mut choices = once_used.chain([configured_id, master.state.configured_id]).chain(1..);
    choices.find(is_free).expect("there are more ids than nodes")
}
