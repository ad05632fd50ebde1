//! The connections that producers can be reached on, by group and by client id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::members::{ENTRY_BYTES, SILENCE, no_room};
use crate::broker::caller::{Peer, PeerId};
use crate::broker::refusals::at_limit;
use crate::protocol::Refusal;
use crate::runtime::memory::Charge;

const MAX_GROUPS: usize = 1024;

/// One producer group on one connection.
pub struct Producer {
    pub peer: Arc<Peer>,
    /// None while it is known only from a half message, since its heartbeat may be 30 s away.
    pub client_id: Option<Arc<str>>,
    pub heard_at: Instant,
    _charge: Charge,
}

#[derive(Default)]
pub struct Producers {
    groups: HashMap<Arc<str>, BTreeMap<PeerId, Producer>>,
    joined: HashMap<PeerId, BTreeSet<Arc<str>>>,
    by_client_id: BTreeSet<(Arc<str>, PeerId, Arc<str>)>,
    turn: usize,
}

impl Producers {
    /// True if the producer is new.
    pub fn join(
        &mut self,
        peer: &Arc<Peer>,
        group: &str,
        client_id: Option<&str>,
        now: Instant,
    ) -> Result<bool, Refusal> {
        if let Some(known) = self.groups.get_mut(group).and_then(|all| all.get_mut(&peer.id))
            && (client_id.is_none() || client_id == known.client_id.as_deref())
        {
            known.heard_at = now;
            return Ok(false);
        }
        if peer.budget.requests.is_short() {
            return Err(no_room());
        }
        if self.joined.get(&peer.id).is_some_and(|groups| groups.len() >= MAX_GROUPS) {
            return Err(at_limit("producer groups on one connection", MAX_GROUPS));
        }
        self.leave(peer.id, group);
        let charge =
            peer.budget.requests.charge(ENTRY_BYTES + group.len() + client_id.map_or(0, str::len));
        let (group, client_id) = (Arc::<str>::from(group), client_id.map(Arc::<str>::from));
        self.by_client_id.extend(client_id.clone().map(|id| (id, peer.id, group.clone())));
        self.joined.entry(peer.id).or_default().insert(group.clone());
        let producer = Producer { peer: peer.clone(), client_id, heard_at: now, _charge: charge };
        self.groups.entry(group).or_default().insert(peer.id, producer);
        Ok(true)
    }

    pub fn leave(&mut self, peer: PeerId, group: &str) {
        self.joined.get_mut(&peer).map(|groups| groups.remove(group));
        let Some(all) = self.groups.get_mut(group) else { return };
        if let Some(id) = all.remove(&peer).and_then(|gone| gone.client_id) {
            self.by_client_id.remove(&(id, peer, group.into()));
        }
        if all.is_empty() {
            self.groups.remove(group);
        }
    }

    pub fn disconnected(&mut self, peer: PeerId) {
        self.joined.remove(&peer).into_iter().flatten().for_each(|group| self.leave(peer, &group));
    }

    pub fn expire(&mut self, now: Instant) {
        let mut silent = Vec::new();
        for (group, all) in &self.groups {
            let gone = all.values().filter(|producer| producer.heard_at + SILENCE <= now);
            silent.extend(gone.map(|producer| (producer.peer.id, group.clone())));
        }
        silent.into_iter().for_each(|(peer, group)| self.leave(peer, &group));
    }

    pub fn connections(&self) -> usize {
        self.joined.values().filter(|groups| !groups.is_empty()).count()
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(|group| &**group)
    }

    pub fn of(&self, group: &str) -> impl Iterator<Item = &Producer> {
        self.groups.get(group).into_iter().flat_map(BTreeMap::values)
    }

    /// A producer of the group that `may` be asked, and keeps up with what it is sent. They take
    /// turns.
    pub fn any_of(&mut self, group: &str, may: impl Fn(&Peer) -> bool) -> Option<Arc<Peer>> {
        let all = self.groups.get(group)?.values();
        let mut able =
            Vec::from_iter(all.filter(|it| it.peer.may_be_given_messages() && may(&it.peer)));
        if able.iter().any(|producer| producer.client_id.is_some()) {
            able.retain(|producer| producer.client_id.is_some());
        }
        self.turn = self.turn.wrapping_add(1);
        Some(able[self.turn.checked_rem(able.len())?].peer.clone())
    }

    /// The newest connection of the client with this id.
    pub fn with_client_id(&self, id: &str) -> Option<Arc<Peer>> {
        let bound = |peer| (Arc::from(id), PeerId(peer), Arc::from(""));
        let (_, peer, group) = self.by_client_id.range(bound(0)..bound(u64::MAX)).next_back()?;
        Some(self.groups.get(group)?.get(peer)?.peer.clone())
    }
}
