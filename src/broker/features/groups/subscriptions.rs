//! The subscriptions of all consumer groups, as the shards see them.

use std::sync::Arc;

use crate::broker::api::{Error, PeerId};
use crate::broker::features::filter::Filter;

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub topic: Arc<str>,
    pub version: i64,
    /// A heartbeat is never refused for its filter. The pulls that rely on it are.
    pub filter: Result<Filter, Error>,
    pub broadcasting: bool,
}

/// Numbers a group for as long as it has members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupNumber(pub u64);

/// The newest subscription to each of some topics, sorted by topic.
#[derive(Clone, Debug)]
struct ByTopic(Arc<[Subscription]>);

impl ByTopic {
    fn new<'a>(all: impl Iterator<Item = &'a Subscription>) -> Self {
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| a.topic.cmp(&b.topic).then(b.version.cmp(&a.version)));
        all.dedup_by(|a, b| a.topic == b.topic);
        Self(all.into_iter().cloned().collect())
    }

    fn get(&self, topic: &str) -> Option<&Subscription> {
        self.0.binary_search_by(|known| (*known.topic).cmp(topic)).ok().map(|at| &self.0[at])
    }
}

/// A copy shares all that it does not change. Neither a change nor a look-up costs more in a
/// group with more members.
#[derive(Clone, Debug, Default)]
pub struct Subscriptions {
    /// For each group, the topics in which all its subscribers have the same filter.
    agreed: imbl::HashMap<Arc<str>, (GroupNumber, ByTopic)>,
    /// What each connection has itself subscribed to in a group.
    own: imbl::HashMap<(PeerId, GroupNumber), ByTopic>,
}

impl Subscriptions {
    /// The subscription for a pull: its connection's own if that is new enough, or else the
    /// group's newest. The group's counts only if all members agree, since another's filter
    /// would pass over this member's messages.
    pub fn find(
        &self,
        group: &str,
        topic: &str,
        peer: PeerId,
        version: i64,
    ) -> Result<&Subscription, Error> {
        let (own, agreed) = self.agreed.get(group).map_or((None, None), |(number, agreed)| {
            (self.own.get(&(peer, *number)).and_then(|own| own.get(topic)), agreed.get(topic))
        });
        match own.into_iter().chain(agreed).find(|known| known.version >= version) {
            Some(found) => Ok(found),
            None if own.or(agreed).is_some() => Err(Error::StaleSubscription(group.into())),
            None => Err(Error::NoSubscription { group: group.into(), topic: topic.into() }),
        }
    }

    pub fn set_agreed<'a>(
        &mut self,
        (name, number): (&Arc<str>, GroupNumber),
        agreed: impl Iterator<Item = &'a Subscription>,
    ) {
        self.agreed.insert(name.clone(), (number, ByTopic::new(agreed)));
    }

    pub fn remove_group(&mut self, name: &str) {
        self.agreed.remove(name);
    }

    pub fn set_own<'a>(
        &mut self,
        key: (PeerId, GroupNumber),
        own: impl Iterator<Item = &'a Subscription>,
    ) {
        match ByTopic::new(own) {
            own if own.0.is_empty() => self.own.remove(&key),
            own => self.own.insert(key, own),
        };
    }
}
