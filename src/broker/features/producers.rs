//! The connections that producers can be reached on, by group and by client id.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use super::groups::members::{ENTRY_BYTES, HEARTBEAT_TIMEOUT, no_room};
use crate::broker::api::{Error, Peer, PeerId};
use crate::runtime::memory::Charge;

const MAX_GROUPS: usize = 1024;

/// One producer group on one connection.
pub struct Producer {
    pub peer: Arc<Peer>,
    /// None while the producer is known only from a half message, as a heartbeat may be 30 s away.
    pub client_id: Option<Arc<str>>,
    pub heard_at: Instant,
    _charge: Charge,
}

#[derive(Default)]
struct Group {
    producers: BTreeMap<PeerId, Producer>,
    /// How many of the producers have a client id.
    identified: usize,
    /// The producer that was last sent a check.
    last_asked: Option<PeerId>,
}

#[derive(Default)]
pub struct Producers {
    groups: HashMap<Arc<str>, Group>,
    joined: HashMap<PeerId, BTreeSet<Arc<str>>>,
    by_client_id: BTreeSet<(Arc<str>, PeerId, Arc<str>)>,
    /// The groups that have gained a producer, until the scheduler takes them.
    joined_groups: BTreeSet<Arc<str>>,
}

impl Producers {
    /// True if the producer is new.
    pub fn join(
        &mut self,
        peer: &Arc<Peer>,
        group: &str,
        client_id: Option<&str>,
        now: Instant,
    ) -> Result<bool, Error> {
        if let Some(known) =
            self.groups.get_mut(group).and_then(|it| it.producers.get_mut(&peer.id))
            && (client_id.is_none() || client_id == known.client_id.as_deref())
        {
            known.heard_at = now;
            return Ok(false);
        }
        if peer.budget.requests.is_short() {
            return Err(no_room());
        }
        if self.joined.get(&peer.id).is_some_and(|groups| groups.len() >= MAX_GROUPS) {
            return Err(Error::at_limit("producer groups on one connection", MAX_GROUPS));
        }
        self.leave(peer.id, group);
        let charge =
            peer.budget.requests.charge(ENTRY_BYTES + group.len() + client_id.map_or(0, str::len));
        let (group, client_id) = (Arc::<str>::from(group), client_id.map(Arc::<str>::from));
        self.by_client_id.extend(client_id.clone().map(|id| (id, peer.id, group.clone())));
        self.joined.entry(peer.id).or_default().insert(group.clone());
        let producer = Producer { peer: peer.clone(), client_id, heard_at: now, _charge: charge };
        self.joined_groups.insert(group.clone());
        let group = self.groups.entry(group).or_default();
        group.identified += usize::from(producer.client_id.is_some());
        group.producers.insert(peer.id, producer);
        Ok(true)
    }

    /// The groups that have gained a producer since the last call.
    pub fn take_joined_groups(&mut self) -> BTreeSet<Arc<str>> {
        std::mem::take(&mut self.joined_groups)
    }

    pub fn leave(&mut self, peer: PeerId, group: &str) {
        self.joined.get_mut(&peer).map(|groups| groups.remove(group));
        let Some(all) = self.groups.get_mut(group) else { return };
        if let Some(id) = all.producers.remove(&peer).and_then(|gone| gone.client_id) {
            all.identified -= 1;
            self.by_client_id.remove(&(id, peer, group.into()));
        }
        if all.producers.is_empty() {
            self.groups.remove(group);
        }
    }

    pub fn disconnected(&mut self, peer: PeerId) {
        self.joined.remove(&peer).into_iter().flatten().for_each(|group| self.leave(peer, &group));
    }

    pub fn expire(&mut self, now: Instant) {
        let mut silent = Vec::new();
        for (group, all) in &self.groups {
            let gone = all
                .producers
                .values()
                .filter(|producer| producer.heard_at + HEARTBEAT_TIMEOUT <= now);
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
        self.groups.get(group).into_iter().flat_map(|group| group.producers.values())
    }

    /// A producer of the group that `may` be asked, and keeps up with what it is sent. Producers
    /// take turns, and those that have sent a heartbeat are preferred.
    pub fn any_of(&mut self, group: &str, may: impl Fn(&Peer) -> bool) -> Option<Arc<Peer>> {
        let group = self.groups.get_mut(group)?;
        let last = group.last_asked.unwrap_or(PeerId(u64::MAX));
        let in_turn = group.producers.range((Excluded(last), Unbounded));
        let in_turn = in_turn.chain(group.producers.range(..=last)).map(|(_, producer)| producer);
        let is_able = |it: &&Producer| it.peer.may_be_given_messages() && may(&it.peer);
        let identified = in_turn.clone().filter(|it| it.client_id.is_some()).take(group.identified);
        let peer = identified.chain(in_turn).find(is_able)?.peer.clone();
        group.last_asked = Some(peer.id);
        Some(peer)
    }

    /// The newest connection of the client with this id.
    pub fn with_client_id(&self, id: &str) -> Option<Arc<Peer>> {
        let bound = |peer| (Arc::from(id), PeerId(peer), Arc::from(""));
        let (_, peer, group) = self.by_client_id.range(bound(0)..bound(u64::MAX)).next_back()?;
        Some(self.groups.get(group)?.producers.get(peer)?.peer.clone())
    }
}
