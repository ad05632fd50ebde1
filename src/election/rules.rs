//! The rules of a promotion: terms, fences, and whether a node can lead with nothing lost.

use std::cmp::Reverse;

use super::status::LogEnd;
use crate::store::replica::{ReplicaState, Report, Role};

/// The most that one fence may raise a node's term by. Terms never fall, so without this limit a
/// stray fence could take the last one, and leave none for a promotion.
pub const MAX_TERM_STEP: u32 = 1 << 16;

/// The node with the most of the latest term. A slave goes before a master that has no more.
pub fn longest<'a>(nodes: impl IntoIterator<Item = &'a Report>) -> Option<&'a Report> {
    nodes.into_iter().min_by_key(|it| Reverse((LogEnd::of(&it.outline), it.role() == Role::Slave)))
}

/// The master that no promotion has been begun against. Once fenced, its log has all there is.
pub fn reigning(nodes: &[Report]) -> Option<&Report> {
    let term = nodes.iter().map(|it| it.state.term).max()?;
    nodes.iter().find(|it| it.role() == Role::Master && it.state.term == term)
}

/// What may be lost by promoting `candidate`. `nodes` are those that answer, itself among them.
/// `has_master` says that one of them was [`reigning`] until this promotion fenced it.
pub fn risks(candidate: &Report, nodes: &[Report], has_master: bool) -> Vec<String> {
    let (mut risks, end) = (Vec::new(), candidate.outline.end.offset);
    let longest = longest(nodes).unwrap_or(candidate);
    // What an earlier term has beyond the candidate was given up by the promotion that ended that term.
    for node in nodes.iter().filter(|it| it.outline.end.term >= candidate.outline.end.term) {
        let (address, bytes) = (&node.address, node.outline.beyond(&candidate.outline));
        if bytes > 0 {
            risks.push(format!("{address} has {bytes} bytes of log that the candidate lacks"));
        }
    }
    if has_master {
        return risks;
    }
    let roster = &longest.roster;
    let answers = |address: &String| nodes.iter().any(|it| it.is_at(address));
    let absent = roster.addresses.iter().filter(|(_, address)| !answers(address));
    for (&id, address) in absent {
        if id > 0 {
            risks.push(format!("slave {id} at {address} does not answer, and may have more"));
        } else if !roster.is_sync {
            risks.push(format!(
                "the master at {address} does not answer, and did not wait for slaves: all that \
                 it acknowledged after log offset {end} is lost"
            ));
        }
    }
    if roster.addresses.is_empty() || roster.term < longest.outline.end.term {
        risks.push("no slave has followed the last master far enough to know its replicas".into());
    }
    for node in nodes.iter().filter(|it| it.state.catch_up_to > end) {
        let (address, catch_up_to) = (&node.address, node.state.catch_up_to);
        risks.push(format!(
            "{address} has been seeded or cut, and has not caught up: messages between log \
             offsets {end} and {catch_up_to} may have been acknowledged"
        ));
    }
    risks
}

/// Why the lack of [`risks`] is no proof. Without the master, only the slaves' logs tell what it has
/// acknowledged, and a log that has been restored from a backup looks like any other.
pub fn doubts(nodes: &[Report]) -> Vec<String> {
    let Some(longest) = longest(nodes) else { return Vec::new() };
    let master = longest.roster.addresses.get(&0);
    if nodes.iter().any(|it| it.role() != Role::Slave && master.is_none_or(|at| it.is_at(at))) {
        return Vec::new();
    }
    let unproven = nodes.iter().filter(|it| it.role() == Role::Slave && !it.upstream.has_caught_up);
    let doubt = |Report { address, outline, .. }: &Report| {
        format!(
            "{address} has not been level with the master since it started, so it cannot be shown \
             that nothing is lost: if its directory is a restored backup, or the master went on \
             without it, what was acknowledged after log offset {} is gone",
            outline.end.offset
        )
    };
    unproven.map(doubt).collect()
}

/// Only one promotion can fence a node for each term.
pub fn fence(state: &mut ReplicaState, term: u32) -> Result<(), String> {
    if term <= state.term {
        return Err(format!("term {} has begun already", state.term));
    }
    if term - state.term > MAX_TERM_STEP {
        let own = state.term;
        return Err(format!("term {term} is more than {MAX_TERM_STEP} past this node's, {own}"));
    }
    state.term = term;
    Ok(())
}

/// The term for a promotion among `nodes`.
pub fn next_term(nodes: &[Report]) -> Result<u32, String> {
    let Some(latest) = nodes.iter().max_by_key(|it| it.state.term) else { return Ok(1) };
    latest.state.term.checked_add(1).ok_or_else(|| {
        format!(
            "{} is in term {}, the last there is; docs/clusters.md says how to lower it",
            latest.address, latest.state.term
        )
    })
}

/// Call this once the node is fenced for `term` and its log has settled.
pub fn promote(state: &mut ReplicaState, term: u32) -> Result<(), String> {
    if term != state.term || term <= state.led || state.cut.is_some() || state.needs_snapshot {
        return Err(format!("this node is not fenced for term {term}"));
    }
    (state.id, state.led, state.had_own_tail) = (0, term, !state.has_copied);
    (state.has_copied, state.catch_up_to) = Default::default();
    Ok(())
}
