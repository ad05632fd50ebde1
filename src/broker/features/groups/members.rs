//! The live members of all consumer groups: their heartbeats, their departures, and the notices
//! that tell the others.
//!
//! [`Members`] is fed heartbeats, departures and the time. After each change of a group's members
//! or filters, its members that divide queues are notified within a second.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::group::{Group, Member, MemberKey};
use super::subscriptions::{GroupNumber, Subscription, Subscriptions};
use crate::broker::api::{Error, Membership, Peer, PeerId, Subscribe};
use crate::broker::features::filter::Filter;
use crate::message::names;

/// A member that sends no heartbeat for this long has left.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(120);
/// What a member or a subscription is taken to use, beside its text.
pub const ENTRY_BYTES: usize = 256;
/// What a group's own tables are taken to use.
const GROUP_BYTES: usize = 1 << 10;
/// A client has one id. All ids of a connection are visited when one of them changes.
const MAX_IDS_PER_CONNECTION: usize = 1024;
/// Each notice makes a member ask for the list of all. So after a round of notices, a group's next
/// changes are gathered for this long for each member, up to the limit, and share one round.
const QUIET_PER_MEMBER: Duration = Duration::from_millis(1);
const MAX_QUIET: Duration = Duration::from_secs(1);

type GroupName = Arc<str>;

#[derive(Debug)]
pub enum Effect {
    /// The shards need the new [`Members::subscriptions`].
    Publish,
    /// Tell this connection's members of this group to divide the queues again.
    Notify(Arc<Peer>, GroupName),
    /// Call [`Members::notify`] for this group at this time.
    NotifyAt(Instant, GroupName),
    /// A mistake in an application, for the log.
    Warn(String),
}

#[derive(Default)]
pub struct Members {
    groups: HashMap<GroupName, Group>,
    groups_made: u64,
    /// The client ids that each open connection has in each group.
    joined: HashMap<PeerId, HashMap<GroupName, Vec<Arc<str>>>>,
    /// Each topic with each group in which some member subscribes to it.
    subscribed: BTreeSet<(Arc<str>, GroupName)>,
    subscriptions: Subscriptions,
    pub effects: Vec<Effect>,
}

impl Members {
    pub fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    pub fn client_ids(&self, group: &str) -> BTreeSet<&str> {
        self.of(group).map(|member| &*member.client_id).collect()
    }

    /// In the order of their client ids.
    pub fn of(&self, group: &str) -> impl Iterator<Item = &Member> {
        self.groups.get(group).into_iter().flat_map(Group::members)
    }

    pub fn count(&self, group: &str) -> usize {
        self.groups.get(group).map_or(0, |group| group.members().len())
    }

    pub fn topics_of(&self, group: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups.get(group).into_iter().flat_map(Group::topics)
    }

    /// False if the group is running, and subscribes to other topics only.
    pub fn may_want(&self, group: &str, topic: &str) -> bool {
        self.groups.get(group).is_none_or(|it| it.topics().len() == 0 || it.subscribes_to(topic))
    }

    /// The groups in which some member subscribes to `topic`.
    pub fn subscribed_to(&self, topic: &str) -> impl Iterator<Item = &GroupName> {
        let from = self.subscribed.range((topic.into(), "".into())..);
        from.take_while(move |(other, _)| **other == *topic).map(|(_, group)| group)
    }

    /// The group's subscription to `topic` that has the highest version, as it was sent.
    pub fn latest_subscription(&self, group: &str, topic: &str) -> Option<&Subscribe> {
        let sent = &self.groups.get(group)?.newest_subscriber(topic)?.heartbeat.subscriptions;
        sent.binary_search_by(|it| (*it.topic).cmp(topic)).ok().map(|at| &sent[at])
    }

    pub fn heartbeat(
        &mut self,
        peer: &Arc<Peer>,
        client_id: &str,
        data: &Membership,
        now: Instant,
    ) -> Result<(), Error> {
        let new = self.read_heartbeat(peer, names::client_id(client_id)?, data, now)?;
        let name = GroupName::from(&*data.group);
        let group = self.groups.entry(name.clone()).or_insert_with(|| {
            self.groups_made += 1;
            Group::new(GroupNumber(self.groups_made), peer.budget.requests.charge(GROUP_BYTES), now)
        });
        let old = group.remove(&new.key());
        let republish = old.as_ref().is_none_or(|old| old.subscriptions != new.subscriptions);
        let rebalance = old.as_ref().is_none_or(|old| !old.wants_the_same_as(&new));
        if rebalance {
            let warning = group.conflict(&new).map(|it| format!("group {name}: {it}"));
            self.effects.extend(warning.map(Effect::Warn));
            let topics = new.subscriptions.iter().map(|it| (it.topic.clone(), name.clone()));
            self.subscribed.extend(topics);
        }
        if old.is_none() {
            let groups = self.joined.entry(peer.id).or_default();
            groups.entry(name.clone()).or_default().push(new.client_id.clone());
        }
        group.add(new);
        if republish {
            self.republish(&name, peer.id, old.as_deref());
        }
        if rebalance {
            self.announce(&name, now);
        }
        Ok(())
    }

    /// The member that a heartbeat describes, if there is room for it.
    fn read_heartbeat(
        &self,
        peer: &Arc<Peer>,
        client_id: &str,
        data: &Membership,
        now: Instant,
    ) -> Result<Member, Error> {
        let mut heartbeat = data.clone();
        let sent = &mut heartbeat.subscriptions;
        sent.sort_by(|a, b| a.topic.cmp(&b.topic).then(b.version.cmp(&a.version)));
        sent.dedup_by(|a, b| a.topic == b.topic);
        sent.shrink_to_fit();
        let texts = sent.iter().map(|it| it.topic.len() + it.expression.len() + it.kind.len());
        let bytes = texts.chain([client_id.len()]).map(|text| ENTRY_BYTES + text).sum();

        let (client_id, group) = (Arc::<str>::from(client_id), self.groups.get(&*data.group));
        let known = group.and_then(|group| group.member(&(client_id.clone(), peer.id)));
        let ids = self.joined.get(&peer.id).and_then(|groups| groups.get(&*data.group));
        if known.is_none() && ids.is_some_and(|ids| ids.len() >= MAX_IDS_PER_CONNECTION) {
            let what = "members of a group on one connection";
            return Err(Error::at_limit(what, MAX_IDS_PER_CONNECTION));
        }
        let pool = &peer.budget.requests;
        if bytes > known.map_or(0, |member| member.charge.bytes()) && pool.is_short() {
            return Err(no_room());
        }
        let subscriptions = sent.iter().map(|sent| {
            let filter = match group.and_then(|group| group.compiled(sent)) {
                Some(filter) => Ok(filter.clone()),
                None => match Filter::parse(&sent.kind, &sent.expression, pool) {
                    Ok(Filter::Sql(_)) if pool.is_short() => return Err(no_room()),
                    parsed => parsed,
                },
            };
            let (topic, version) = (sent.topic.as_str().into(), sent.version);
            Ok(Subscription { topic, version, filter, broadcasting: data.broadcasting })
        });
        let subscriptions = subscriptions.collect::<Result<_, _>>()?;
        let (peer, charge) = (peer.clone(), pool.charge(bytes));
        Ok(Member { peer, client_id, heartbeat, heard_at: now, subscriptions, charge })
    }

    pub fn unregister(&mut self, member: &MemberKey, group: &str, now: Instant) {
        let Some(old) = self.groups.get_mut(group).and_then(|it| it.remove(member)) else { return };
        let (client_id, peer) = member;
        if let Some(groups) = self.joined.get_mut(peer)
            && let Some(ids) = groups.get_mut(group)
        {
            ids.retain(|id| id != client_id);
            if ids.is_empty() {
                groups.remove(group);
            }
        }
        let name = group.into();
        self.republish(&name, *peer, Some(&old));
        self.announce(&name, now);
    }

    pub fn disconnected(&mut self, peer: PeerId, now: Instant) {
        for (group, client_ids) in self.joined.remove(&peer).unwrap_or_default() {
            client_ids.into_iter().for_each(|id| self.unregister(&(id, peer), &group, now));
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let silent = self.groups.iter().flat_map(|(name, group)| {
            let silent =
                group.members().filter(|member| member.heard_at + HEARTBEAT_TIMEOUT <= now);
            silent.map(move |member| (member.key(), name.clone()))
        });
        for (member, group) in Vec::from_iter(silent) {
            self.unregister(&member, &group, now);
        }
    }

    /// Brings the tables up to date after one of `peer`'s members has come, changed or gone. `old`
    /// is that member as it was.
    fn republish(&mut self, name: &GroupName, peer: PeerId, old: Option<&Member>) {
        let group = &self.groups[name];
        for Subscription { topic, .. } in old.iter().flat_map(|old| &old.subscriptions) {
            if !group.subscribes_to(topic) {
                self.subscribed.remove(&(topic.clone(), name.clone()));
            }
        }
        let ids = self.joined.get(&peer).and_then(|groups| groups.get(name)).into_iter().flatten();
        let own = ids.filter_map(|id| group.member(&(id.clone(), peer)));
        self.subscriptions.set_own((peer, group.number), own.flat_map(|it| &it.subscriptions));
        if group.members().len() > 0 {
            self.subscriptions.set_agreed((name, group.number), group.agreed());
        } else {
            self.subscriptions.remove_group(name);
            self.groups.remove(name);
        }
        self.effects.push(Effect::Publish);
    }

    /// Tells the members of a change: at once, unless they have only just heard of another.
    pub fn announce(&mut self, name: &GroupName, now: Instant) {
        let Some(group) = self.groups.get_mut(name).filter(|it| !it.owes_notice) else { return };
        group.owes_notice = true;
        if now < group.quiet_until {
            self.effects.push(Effect::NotifyAt(group.quiet_until, name.clone()));
        } else {
            self.notify(name, now);
        }
    }

    /// Gives the members of a group the notice that they are owed.
    pub fn notify(&mut self, name: &GroupName, now: Instant) {
        let Some(group) = self.groups.get_mut(name).filter(|it| it.owes_notice) else { return };
        let mut told = HashSet::new();
        let dividing = group.members().filter(|it| it.divides_queues() && told.insert(it.peer.id));
        self.effects
            .extend(dividing.map(|member| Effect::Notify(member.peer.clone(), name.clone())));
        let count = group.members().len() as u32;
        group.quiet_until = now + MAX_QUIET.min(QUIET_PER_MEMBER * count);
        group.owes_notice = false;
    }
}

pub fn no_room() -> Error {
    Error::NoMemory("members and subscriptions")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn membership(subscriptions: &[Subscribe]) -> Membership {
        Membership { group: "G".into(), subscriptions: subscriptions.into(), ..Default::default() }
    }

    fn subscribe(topic: &str, kind: &str, expression: &str, version: i64) -> Subscribe {
        Subscribe { topic: topic.into(), kind: kind.into(), expression: expression.into(), version }
    }

    #[test]
    fn a_group_pays_once_for_its_filter_and_keeps_it_when_memory_is_short() {
        let budget = crate::broker::Budget::new(8 << 20);
        let (pool, mut members) = (&budget.requests, Members::default());
        let mut beat = |id, name: &str| {
            let expression = vec![format!("{name} = 1"); 1000].join(" OR ");
            let data = membership(&[subscribe("T", "SQL92", &expression, 0)]);
            let peer = Peer::new(PeerId(id), ([127, 0, 0, 1], 1).into(), 0, 0, budget);
            let before = pool.free();
            let outcome = members.heartbeat(&peer, "c", &data, Instant::now());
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
        let data = membership(&[]);
        let peer = |id| {
            Peer::new(
                PeerId(id),
                ([127, 0, 0, 1], 1).into(),
                0,
                0,
                crate::broker::Budget::new(1 << 20),
            )
        };
        let (mut members, start) = (Members::default(), Instant::now());
        members.heartbeat(&peer(1), "silent", &data, start).unwrap();
        members.heartbeat(&peer(2), "alive", &data, start + HEARTBEAT_TIMEOUT / 2).unwrap();

        members.effects.clear();
        members.expire(start + HEARTBEAT_TIMEOUT / 2);
        assert!(members.effects.is_empty());
        members.expire(start + HEARTBEAT_TIMEOUT);
        assert_eq!(members.client_ids("G"), ["alive"].into());
        assert!(
            matches!(&members.effects[..], [Effect::Publish, Effect::Notify(to, _)] if to.id == PeerId(2))
        );
        assert!(members.joined[&PeerId(1)].is_empty());

        members.heartbeat(&peer(2), "twin", &data, start).unwrap();
        members.unregister(&("twin".into(), PeerId(2)), "G", start);
        members.disconnected(PeerId(2), start);
        assert!(members.client_ids("G").is_empty());
    }

    #[test]
    fn changes_in_quick_succession_share_a_notice_that_reaches_all() {
        let (data, budget) = (membership(&[]), crate::broker::Budget::new(1 << 30));
        let (mut members, start) = (Members::default(), Instant::now());
        for id in 0..500 {
            let peer = Peer::new(PeerId(id), ([127, 0, 0, 1], 1).into(), 0, 0, budget);
            members.heartbeat(&peer, &id.to_string(), &data, start).unwrap();
        }
        let mut effects = std::mem::take(&mut members.effects);
        effects.retain(|effect| !matches!(effect, Effect::Publish));
        let [Effect::Notify(..), Effect::NotifyAt(at, group)] = &effects[..] else {
            panic!("{effects:?}")
        };
        (0..2).for_each(|_| members.notify(group, *at));
        assert_eq!((*at - start, members.effects.len()), (QUIET_PER_MEMBER, 500));
    }

    #[test]
    fn a_pull_finds_what_a_scan_of_all_members_would() {
        let (mut random, budget) =
            (fastrand::Rng::with_seed(1), crate::broker::Budget::new(1 << 30));
        let (mut members, now) = (Members::default(), Instant::now());
        for _ in 0..2000 {
            let id = PeerId(random.u64(..4));
            let sent = ["T", "U"].map(|topic| {
                let tag = if random.u8(..8) > 0 { "a" } else { "b" };
                subscribe(topic, "", tag, random.u8(..3).into())
            });
            let data = membership(&sent[..random.usize(..3)]);
            let peer = Peer::new(id, ([127, 0, 0, 1], 1).into(), 0, 0, budget);
            match random.bool() {
                true => members.disconnected(id, now),
                false => members.heartbeat(&peer, "c", &data, now).unwrap(),
            }
            let (topic, puller, version) = ("T", PeerId(random.u64(..4)), random.i64(0..3));
            let all = Vec::from_iter(members.of("G").filter_map(|member| {
                Some((member.peer.id, member.subscriptions.iter().find(|it| *it.topic == *topic)?))
            }));
            let agree = all.iter().all(|(_, it)| it.filter == all[0].1.filter);
            let usable = Vec::from_iter(all.iter().filter(|(peer, _)| agree || *peer == puller));
            let expected = match usable.iter().find(|(_, it)| it.version >= version) {
                Some((_, found)) => Ok(&found.filter),
                None if usable.is_empty() => {
                    Err(Error::NoSubscription { group: "G".into(), topic: topic.into() })
                }
                None => Err(Error::StaleSubscription("G".into())),
            };
            let found = members.subscriptions().find("G", topic, puller, version);
            assert_eq!(found.map(|it| &it.filter), expected);
            assert_eq!(members.subscribed_to(topic).count(), usize::from(!all.is_empty()));
        }
    }
}
