//! How a node comes by its id: from `--id`, by stepping down, or by giving way to another slave.

use super::promotion::MAX_TERM_STEP;
use super::{Report, Role, SlaveState};
use crate::store::catalog::Roster;
use crate::store::replica::Standing;

/// The node whose id is being decided.
#[derive(Clone, Copy)]
pub struct Own<'a> {
    pub address: &'a str,
    pub log_id: u64,
    /// The last roster in its own log.
    pub roster: &'a Roster,
}

impl<'a> Own<'a> {
    pub fn of(report: &'a Report) -> Self {
        Self { address: &report.address, log_id: report.outline.log_id, roster: &report.roster }
    }

    /// The other nodes that have a copy of this node's log.
    fn peers(self, reports: &[Report]) -> Vec<&Report> {
        let is_peer = |it: &&Report| it.outline.log_id == self.log_id && !it.is_at(self.address);
        reports.iter().filter(is_peer).collect()
    }
}

/// Promotions outlast restarts, so `--id` counts only when it has changed.
pub fn adopt_id(standing: &mut Standing, flag: u32) -> Result<(), String> {
    if flag == standing.flag {
        return Ok(());
    }
    if flag == 0 && standing.id != 0 {
        return Err(format!(
            "this is the data directory of a slave; start it with --id {}, and make it the master \
             with `ringmq cluster promote`",
            standing.flag
        ));
    }
    (standing.flag, standing.id) = (flag, flag);
    Ok(())
}

/// Fences a master, or makes it a slave, if `others` know of a later term of its log.
pub fn demote(standing: &mut Standing, own: Own, others: &[Report]) {
    let peers = own.peers(others);
    // A term that has no master may come from a stray fence, so it is believed only as far as one.
    let reach = standing.term.saturating_add(MAX_TERM_STEP);
    let believed = |it: &&Report| match it.role() {
        Role::Master => it.standing.term,
        Role::Fenced | Role::Slave => it.standing.term.min(reach),
    };
    let latest = peers.iter().map(believed).fold(standing.term, u32::max);
    let master_of =
        |term| peers.iter().find(|it| it.role() == Role::Master && it.standing.term == term);
    // A fenced master that took the term of a promotion under way would refuse its fence.
    if standing.is_fenced() && master_of(latest).is_none() {
        return;
    }
    standing.term = latest;
    if let Some(rival) = master_of(standing.led).filter(|_| !standing.is_fenced()) {
        tracing::error!("{:?} is a master of the same term; promote one of the two", rival.address);
        standing.term = standing.term.saturating_add(1);
    }
    if let Some(master) = master_of(standing.term).filter(|_| standing.is_fenced()) {
        standing.id = free_id(standing.flag, own, master, &peers);
    }
}

/// The other slave that follows `master` under `id`, if there is one.
pub fn holder_of<'a>(id: u32, address: &str, master: &'a Report) -> Option<&'a SlaveState> {
    master.slaves.iter().find(|it| it.id == id && it.address != address)
}

/// Gives a slave a free id if one of `others` follows `master` under its present one. Two slaves
/// that both have the id from their `--id` are the operator's mistake, and keep it.
pub fn give_way(standing: &mut Standing, own: Own, master: &Report, others: &[Report]) {
    let peers = own.peers(others);
    let Some(holder) = holder_of(standing.id, own.address, master) else { return };
    // A holder that does not answer may be this node's own connection from its last run.
    let Some(holder) = peers.iter().find(|it| it.is_at(&holder.address)) else { return };
    if standing.id != 0 && (standing.flag != standing.id || holder.standing.flag != standing.id) {
        standing.id = free_id(standing.flag, own, master, &peers);
    }
}

/// An id that no other node is known to have. The first choice is one that a node has given up, as
/// a promoted slave has. So nodes only trade ids, and a slave that is away finds its own unused.
fn free_id(flag: u32, own: Own, master: &Report, peers: &[&Report]) -> u32 {
    let is_away =
        |address: &String| address != own.address && !peers.iter().any(|it| it.is_at(address));
    let is_free = |id: &u32| {
        *id > 0
            && master.roster.addresses.get(id).is_none_or(|known| known == own.address)
            && !own.roster.addresses.get(id).is_some_and(is_away)
            && peers.iter().all(|it| it.standing.id != *id)
    };
    let once_used = own.roster.addresses.keys().copied();
    let mut choices = once_used.chain([flag, master.standing.flag]).chain(1..);
    choices.find(is_free).expect("there are more ids than nodes")
}
