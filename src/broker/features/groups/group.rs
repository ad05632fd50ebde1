//! One consumer group's live members, and what they subscribe to between them.
//!
//! A member is a client id on a connection. Each member has its own subscriptions, so one member's
//! heartbeat cannot erase another's, and two connections with one client id come and go
//! independently.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::subscriptions::{GroupNumber, Subscription};
use crate::broker::api::{Error, Membership, Peer, PeerId, Subscribe};
use crate::broker::features::filter::Filter;
use crate::runtime::memory::Charge;

/// A member's client id and its connection.
pub type MemberKey = (Arc<str>, PeerId);

pub struct Member {
    pub peer: Arc<Peer>,
    pub client_id: Arc<str>,
    /// The member's latest heartbeat, for tools.
    pub heartbeat: Membership,
    pub heard_at: Instant,
    /// One subscription for each topic, sorted by topic.
    pub(super) subscriptions: Vec<Subscription>,
    pub(super) charge: Charge,
}

impl Member {
    pub(super) fn key(&self) -> MemberKey {
        (self.client_id.clone(), self.peer.id)
    }

    /// A gRPC consumer POPs all queues.
    pub fn divides_queues(&self) -> bool {
        !self.heartbeat.broadcasting && self.peer.grpc_thread.is_none()
    }

    /// Whether both have the same topics and filters.
    pub fn wants_the_same_as(&self, other: &Self) -> bool {
        let (own, others) = (&self.subscriptions, &other.subscriptions);
        own.iter()
            .map(|it| (&it.topic, &it.filter))
            .eq(others.iter().map(|it| (&it.topic, &it.filter)))
    }
}

/// The members of a group that subscribe to one topic.
#[derive(Default)]
struct Subscribers {
    /// Each filter that is in use, and by how many. A sound group has one.
    filters: Vec<(Result<Filter, Error>, usize)>,
    by_version: BTreeSet<(i64, MemberKey)>,
}

pub struct Group {
    pub number: GroupNumber,
    members: BTreeMap<MemberKey, Box<Member>>,
    topics: HashMap<Arc<str>, Subscribers>,
    /// The members hear of no further change before this time.
    pub quiet_until: Instant,
    pub owes_notice: bool,
    _charge: Charge,
}

impl Group {
    pub fn new(number: GroupNumber, charge: Charge, now: Instant) -> Self {
        let (members, topics) = Default::default();
        Self { number, members, topics, quiet_until: now, owes_notice: false, _charge: charge }
    }

    /// In the order of their client ids.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values().map(Box::as_ref)
    }

    pub fn member(&self, key: &MemberKey) -> Option<&Member> {
        self.members.get(key).map(Box::as_ref)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    /// The group must not have a member with the same key.
    pub fn add(&mut self, member: Member) {
        for Subscription { topic, version, filter, .. } in &member.subscriptions {
            let subscribers = self.topics.entry(topic.clone()).or_default();
            subscribers.by_version.insert((*version, member.key()));
            match subscribers.filters.iter_mut().find(|(known, _)| known == filter) {
                Some((_, count)) => *count += 1,
                None => subscribers.filters.push((filter.clone(), 1)),
            }
        }
        self.members.insert(member.key(), member.into());
    }

    pub fn remove(&mut self, key: &MemberKey) -> Option<Box<Member>> {
        let member = self.members.remove(key)?;
        for Subscription { topic, version, filter, .. } in &member.subscriptions {
            let subscribers = self.topics.get_mut(topic)?;
            subscribers.by_version.remove(&(*version, key.clone()));
            subscribers.filters.retain_mut(|(known, count)| {
                *count -= usize::from(known == filter);
                *count > 0
            });
            if subscribers.by_version.is_empty() {
                self.topics.remove(topic);
            }
        }
        Some(member)
    }

    /// The member whose subscription to `topic` has the highest version.
    pub fn newest_subscriber(&self, topic: &str) -> Option<&Member> {
        self.member(&self.topics.get(topic)?.by_version.last()?.1)
    }

    /// The newest subscription to each topic in which all subscribers have the same filter.
    pub fn agreed(&self) -> impl Iterator<Item = &Subscription> {
        let agreed = self.topics.iter().filter(|(_, subscribers)| subscribers.filters.len() == 1);
        agreed.filter_map(|(topic, _)| {
            let all = &self.newest_subscriber(topic)?.subscriptions;
            all.binary_search_by(|known| known.topic.cmp(topic)).ok().map(|at| &all[at])
        })
    }

    /// The SQL92 filter that `sent` asks for, if a member already has it.
    pub fn compiled(&self, sent: &Subscribe) -> Option<&Filter> {
        let known = self.topics.get(&*sent.topic).filter(|_| sent.kind == Filter::SQL)?;
        let is_same =
            |it: &&Filter| matches!(it, Filter::Sql(sql) if *sql.source == sent.expression);
        known.filters.iter().flat_map(|(it, _)| it).find(is_same)
    }

    /// Members divide the queues on the assumption that all are distinct and want the same
    /// messages. Returns how `new`, which is not a member yet, breaks that assumption.
    pub fn conflict(&self, new: &Member) -> Option<String> {
        let (id, address) = (&new.client_id, new.peer.address);
        let mut twins =
            self.members.range((id.clone(), PeerId(0))..=(id.clone(), PeerId(u64::MAX)));
        if let Some((_, twin)) = twins.next().filter(|_| new.peer.grpc_thread.is_none()) {
            return Some(format!(
                "the connections from {} and {address} both use the client id {id:?}, so they \
                 will consume the same queues; give each its own instance name",
                twin.peer.address
            ));
        }
        // If the others differ among themselves, that has been reported already.
        let other = self.members().next().filter(|it| !it.wants_the_same_as(new))?;
        (!new.heartbeat.broadcasting).then(|| {
            format!(
                "clients {:?} and {id:?} subscribe to different topics or filters, so each misses \
                 what lands in the other's queues",
                other.client_id
            )
        })
    }
}
