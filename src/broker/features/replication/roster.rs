//! How a master's roster changes. A promotion must hear from every slave on it, because each may
//! have confirmed a message that the others lack.

use super::report::{Mode, SlaveState};
use crate::election::MAX_NODES;
use crate::store::catalog::Roster;

pub const MAX_SLAVES: usize = MAX_NODES - 1;

/// The roster of a master of `term` at `address`, with `slave`, an id and an address, added to it.
pub fn enrol(
    old: &Roster,
    (term, mode, address): (u32, Mode, &str),
    slave: Option<(u32, &str)>,
) -> Result<Roster, String> {
    if slave.is_none() && *old == Roster::default() && term == 0 {
        return Ok(Roster::default());
    }
    let mut addresses = if old.term == term { old.addresses.clone() } else { Default::default() };
    if let Some((id, address)) = slave {
        addresses.retain(|_, known| known != address);
        addresses.insert(id, address.into());
    }
    addresses.insert(0, address.into());
    if addresses.len() > MAX_NODES {
        return Err(format!(
            "the broker has its limit of {MAX_SLAVES} slaves; `ringmq cluster retire` removes one \
             that is gone"
        ));
    }
    Ok(Roster { term, is_sync: mode == Mode::Sync, addresses })
}

/// The roster without the slave `id`, which must not be among those `following`.
///
/// The change is logged behind every message that this slave has confirmed. So a node that knows
/// of the change has those messages too, and may be promoted without asking the slave.
pub fn retire(old: &Roster, id: u32, following: &[SlaveState]) -> Result<Roster, String> {
    if id == 0 {
        return Err("id 0 is the master; promote a slave first".into());
    }
    if let Some(SlaveState { address, .. }) = following.iter().find(|it| it.id == id) {
        return Err(format!("slave {id} at {address} still follows the master; stop it first"));
    }
    let mut roster = old.clone();
    match roster.addresses.remove(&id) {
        Some(_) => Ok(roster),
        None => Err(format!("the master's roster has no slave {id}")),
    }
}
