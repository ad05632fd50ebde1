//! The live members of each consumer group, and what each subscribes to.
//!
//! A member is a connection. Its subscriptions are its own, so one member's heartbeat cannot
//! erase another's, and two connections with one client id come and go independently.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::broker::caller::{Peer, PeerId};
use crate::broker::filter::Filter;
use crate::message::names;
use crate::protocol::bodies::{ConsumerData, SubscriptionData};
use crate::protocol::{Refusal, Status};
use crate::runtime::memory::Charge;

/// A member that sends no heartbeat for this long has left.
pub const SILENCE: Duration = Duration::from_secs(120);
/// What a member or a subscription is taken to hold, beside its text.
pub const ENTRY_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    member: PeerId,
    topic: Arc<str>,
    version: i64,
    /// A heartbeat is never refused for its filter. The pulls that rely on it are.
    pub filter: Result<Filter, Refusal>,
    pub broadcasting: bool,
}

/// The subscriptions of all groups, as the shards see them.
#[derive(Clone, Debug, Default)]
pub struct Subscriptions(imbl::HashMap<Arc<str>, Arc<[Subscription]>>);

impl Subscriptions {
    /// The subscription for a pull: the group's newest if all members want the same, and otherwise
    /// only its connection's own, since another's filter would pass over its messages.
    pub fn find(
        &self,
        group: &str,
        topic: &str,
        peer: PeerId,
        version: i64,
    ) -> Result<&Subscription, Refusal> {
        let all = self.0.get(group).map_or(&[][..], |all| all);
        let of_topic = || all.iter().filter(|known| *known.topic == *topic);
        let agreed = of_topic().zip(of_topic().skip(1)).all(|(a, b)| a.filter == b.filter);
        let best = of_topic()
            .filter(|known| agreed || known.member == peer)
            .max_by_key(|known| (known.version >= version, known.member == peer));
        match best {
            Some(best) if best.version >= version => Ok(best),
            Some(_) => Err(Refusal::new(
                Status::STALE_SUBSCRIPTION,
                format_args!(
                    "the heartbeat with group {group}'s latest subscription has not arrived"
                ),
            )),
            None => Err(Refusal::new(
                Status::NO_SUBSCRIPTION,
                format_args!(
                    "no heartbeat of this member of {group} has a subscription to {topic}"
                ),
            )),
        }
    }
}

pub struct Member {
    pub peer: Arc<Peer>,
    pub client_id: Arc<str>,
    /// Its latest heartbeat, for tools.
    pub said: ConsumerData,
    heard_at: Instant,
    broadcasting: bool,
    /// Sorted by topic.
    subscriptions: Vec<Subscription>,
    charge: Charge,
}

impl Member {
    fn interests(&self) -> impl Iterator<Item = (&str, &Result<Filter, Refusal>)> {
        self.subscriptions.iter().map(|known| (&*known.topic, &known.filter))
    }
}

#[derive(Debug)]
pub enum Effect {
    /// The shards need the new [`Members::subscriptions`].
    Publish,
    /// Tell this member of this group to divide the queues again.
    Notify(Arc<Peer>, Arc<str>),
    /// A mistake in an application, for the log.
    Warn(String),
}

#[derive(Default)]
pub struct Members {
    groups: HashMap<Arc<str>, Vec<Member>>,
    /// The groups in which each open connection has a member.
    joined: HashMap<PeerId, HashSet<Arc<str>>>,
    subscriptions: Subscriptions,
}

impl Members {
    pub fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    pub fn client_ids(&self, group: &str) -> BTreeSet<&str> {
        self.groups.get(group).into_iter().flatten().map(|member| &*member.client_id).collect()
    }

    /// The member that was heard last comes last.
    pub fn of(&self, group: &str) -> &[Member] {
        self.groups.get(group).map_or(&[], Vec::as_slice)
    }

    /// The groups in which some member subscribes to `topic`.
    pub fn subscribed_to(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        let wants = move |member: &Member| member.interests().any(|(other, _)| other == topic);
        self.groups.iter().filter(move |(_, all)| all.iter().any(wants)).map(|(group, _)| group)
    }

    pub fn heartbeat(
        &mut self,
        peer: &Arc<Peer>,
        client_id: &str,
        data: &ConsumerData,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let texts = data
            .subscription_data_set
            .iter()
            .map(|it| it.topic.len() + it.sub_string.len() + it.expression_type.len());
        let bytes =
            texts.chain([names::client_id(client_id)?.len()]).map(|text| ENTRY_BYTES + text).sum();
        let same = |old: &Member| old.peer.id == peer.id && *old.client_id == *client_id;
        let known =
            self.groups.get(&*data.group_name).and_then(|members| members.iter().position(same));
        let held = known.map_or(0, |at| self.groups[&*data.group_name][at].charge.bytes());
        let pool = &peer.budget.requests;
        if bytes > held && pool.is_short() {
            return Err(no_room());
        }
        let subscriptions = data.subscription_data_set.iter().map(|sent| {
            let filter = match self.compiled(&data.group_name, sent) {
                Some(filter) => Ok(filter.clone()),
                None => match Filter::parse(&sent.expression_type, &sent.sub_string, pool) {
                    Ok(Filter::Sql(_)) if pool.is_short() => return Err(no_room()),
                    parsed => parsed,
                },
            };
            Ok(Subscription {
                member: peer.id,
                topic: sent.topic.as_str().into(),
                version: sent.sub_version,
                filter,
                broadcasting: data.broadcasting,
            })
        });
        let mut new = Member {
            peer: peer.clone(),
            client_id: client_id.into(),
            said: data.clone(),
            heard_at: now,
            broadcasting: data.broadcasting,
            subscriptions: subscriptions.collect::<Result<_, _>>()?,
            charge: pool.charge(bytes),
        };
        new.subscriptions.sort_by(|a, b| a.topic.cmp(&b.topic));

        let group: Arc<str> = data.group_name.as_str().into();
        let members = self.groups.entry(group.clone()).or_default();
        self.joined.entry(peer.id).or_default().insert(group.clone());
        let old = known.map(|at| members.remove(at));
        let republish = old.as_ref().is_none_or(|old| old.subscriptions != new.subscriptions);
        let rebalance = old.is_none_or(|old| !old.interests().eq(new.interests()));
        if rebalance {
            effects.extend(conflict(&group, members, &new).map(Effect::Warn));
        }
        members.push(new);
        if republish {
            self.changed(&group, rebalance, effects);
        }
        Ok(())
    }

    /// The SQL92 filter that `sent` asks for, if a member of the group already has it.
    fn compiled(&self, group: &str, sent: &SubscriptionData) -> Option<&Filter> {
        let members = self.groups.get(group).filter(|_| sent.expression_type == Filter::SQL)?;
        members.iter().find_map(|Member { subscriptions, .. }| {
            let at =
                subscriptions.binary_search_by(|known| (*known.topic).cmp(&sent.topic)).ok()?;
            subscriptions[at]
                .filter
                .as_ref()
                .ok()
                .filter(|it| it.is_compiled_from(&sent.sub_string))
        })
    }

    pub fn unregister(
        &mut self,
        peer: PeerId,
        client_id: &str,
        group: &str,
        effects: &mut Vec<Effect>,
    ) {
        self.remove_from(
            &group.into(),
            &|member| member.peer.id == peer && *member.client_id == *client_id,
            effects,
        );
    }

    pub fn disconnected(&mut self, peer: PeerId, effects: &mut Vec<Effect>) {
        for group in self.joined.remove(&peer).unwrap_or_default() {
            self.remove_from(&group, &|member| member.peer.id == peer, effects);
        }
    }

    pub fn expire(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        let gone = |member: &Member| member.heard_at + SILENCE <= now;
        let touched = self.groups.iter().filter(|(_, members)| members.iter().any(gone));
        for group in touched.map(|(group, _)| group.clone()).collect::<Vec<_>>() {
            self.remove_from(&group, &gone, effects);
        }
    }

    fn remove_from(
        &mut self,
        group: &Arc<str>,
        gone: &dyn Fn(&Member) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        let Some(members) = self.groups.get_mut(group) else { return };
        let left = Vec::from_iter(members.extract_if(.., |it| gone(it)).map(|it| it.peer.id));
        for peer in left.iter().filter(|peer| members.iter().all(|it| it.peer.id != **peer)) {
            self.joined.get_mut(peer).map(|groups| groups.remove(group));
        }
        if !left.is_empty() {
            self.changed(group, true, effects);
        }
    }

    fn changed(&mut self, group: &Arc<str>, rebalance: bool, effects: &mut Vec<Effect>) {
        let members = &self.groups[group];
        effects.push(Effect::Publish);
        let dividing = members.iter().filter(|member| rebalance && !member.broadcasting);
        effects.extend(dividing.map(|member| Effect::Notify(member.peer.clone(), group.clone())));
        if members.is_empty() {
            self.groups.remove(group);
            self.subscriptions.0.remove(group);
        } else {
            let all = members.iter().flat_map(|member| member.subscriptions.iter().cloned());
            self.subscriptions.0.insert(group.clone(), all.collect());
        }
    }
}

pub fn no_room() -> Refusal {
    let remark = "the broker's --memory has no room for more members and subscriptions";
    Refusal::new(Status::SYSTEM_ERROR, remark)
}

/// Members divide the queues on the assumption that all are distinct and want the same messages.
fn conflict(group: &str, others: &[Member], new: &Member) -> Option<String> {
    let (id, address) = (&new.client_id, new.peer.address);
    if let Some(twin) = others.iter().find(|other| other.client_id == *id) {
        return Some(format!(
            "group {group}: the connections from {} and {address} both use the client id {id:?}, \
             so they will consume the same queues; give each its own instance name",
            twin.peer.address
        ));
    }
    let other =
        others.iter().find(|other| !new.broadcasting && !other.interests().eq(new.interests()))?;
    Some(format!(
        "group {group}: clients {:?} and {id:?} subscribe to different topics or filters, \
         so each misses what lands in the other's queues",
        other.client_id
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_group_pays_once_for_its_filter_and_keeps_it_when_memory_is_short() {
        let budget = crate::broker::Budget::new(8 << 20);
        let (pool, mut members) = (&budget.requests, Members::default());
        let mut beat = |id, name: &str| {
            let expression = vec![format!("{name} = 1"); 1000].join(" OR ");
            let sent = json!({ "topic": "T", "expressionType": "SQL92", "subString": expression });
            let data = json!({ "groupName": "G", "subscriptionDataSet": [sent] }).to_string();
            let peer = Peer::new(PeerId(id), ([127, 0, 0, 1], 1).into(), 0, 0, budget);
            let (data, before) = (serde_json::from_str(&data).unwrap(), pool.free());
            let outcome = members.heartbeat(&peer, "c", &data, Instant::now(), &mut Vec::new());
            outcome.map(|()| before - pool.free())
        };
        assert!(beat(1, "a").unwrap() > 64 << 10);
        assert!(beat(2, "a").unwrap() < 16 << 10);
        let others = pool.charge(pool.free() - 1);
        assert_eq!((beat(1, "a"), beat(1, "b")), (Ok(0), Err(no_room())));
        drop((members, others));
        assert_eq!(pool.free(), 1 << 20);
    }

    #[test]
    fn a_silent_member_leaves_and_the_rest_are_told() {
        let data = serde_json::from_str(r#"{"groupName":"G"}"#).unwrap();
        let peer = |id| {
            Peer::new(
                PeerId(id),
                ([127, 0, 0, 1], 1).into(),
                0,
                0,
                crate::broker::Budget::new(1 << 20),
            )
        };
        let (mut members, mut effects, start) = (Members::default(), Vec::new(), Instant::now());
        members.heartbeat(&peer(1), "silent", &data, start, &mut effects).unwrap();
        members.heartbeat(&peer(2), "alive", &data, start + SILENCE / 2, &mut effects).unwrap();

        effects.clear();
        members.expire(start + SILENCE / 2, &mut effects);
        assert!(effects.is_empty());
        members.expire(start + SILENCE, &mut effects);
        assert_eq!(members.client_ids("G"), ["alive"].into());
        assert!(
            matches!(&effects[..], [Effect::Publish, Effect::Notify(to, _)] if to.id == PeerId(2))
        );
        assert!(members.joined[&PeerId(1)].is_empty());

        members.heartbeat(&peer(2), "twin", &data, start, &mut effects).unwrap();
        members.unregister(PeerId(2), "twin", "G", &mut effects);
        members.disconnected(PeerId(2), &mut effects);
        assert!(members.client_ids("G").is_empty());
    }
}
