//! A controller's view of all brokers, and what it makes of that while it leads.
//!
//! **Fed** every node's status, the closing of connections, and a tick at least every
//! [`Supervisor::TICK`]. The leader then asks it for a [`Decision`] on each broker's record.
//!
//! **Promises** that no decision, however old its inputs, loses what is committed. Times say when
//! an election opens, and which of the safe candidates wins it. Only when no sound node is left
//! does a time end the wait for a longer log. A master that its members hear is replaced only on an
//! order, when it is in trouble, or when the controllers have long lost it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::choice::{Choice, Election, missing, without_log};
use super::observations::{ConnectionId, Observations};
use super::orders::{self, Order};
use super::record::{Intent, MAX_NODES, Record, Stage};
use super::status::{Status, Trouble};
use crate::store::replica::NodeId;

pub const MAX_BROKERS: usize = 1024;
/// After a gap this long between ticks, the controller itself has been deaf.
const PAUSE: Duration = Duration::from_millis(500);
/// For a master that only the controllers miss, or that does not take up its term.
const LONG_PATIENCE: Duration = Duration::from_secs(10);
/// The master gives its successor a second to catch up.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(2);
/// Equal disks fill together, and the master should not go round.
const LEAVE_FULL_DISK_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// With the reason, for the log.
    Change(Record, String),
    Wait,
    /// The broker has no master, and gets none by itself: the cause, a semicolon, and the cure.
    Blocked(String),
}

/// The term, whether its election is open, and the intent.
type Phase = (u32, bool, Option<Intent>);

#[derive(Default)]
struct Broker {
    heard: Observations,
    /// With the time when it was first seen.
    phase: Option<(Phase, Instant)>,
    left_full_disk_at: Option<Instant>,
}

pub struct Supervisor {
    brokers: BTreeMap<String, Broker>,
    listening_since: Instant,
    ticked_at: Instant,
}

impl Supervisor {
    pub const TICK: Duration = Duration::from_millis(50);

    pub fn new(now: Instant) -> Self {
        Self { brokers: BTreeMap::new(), listening_since: now, ticked_at: now }
    }

    /// A refusal has the cause, a semicolon, and the cure.
    pub fn hear(&mut self, status: Status, from: ConnectionId, now: Instant) -> Result<(), String> {
        if self.brokers.len() >= MAX_BROKERS && !self.brokers.contains_key(&status.broker) {
            self.brokers.retain(|_, it| it.heard.all_live(now).next().is_some());
            if self.brokers.len() >= MAX_BROKERS {
                return Err(format!(
                    "the controllers have their limit of {MAX_BROKERS} brokers; start another group"
                ));
            }
        }
        self.brokers.entry(status.broker.clone()).or_default().heard.hear(status, from, now)
    }

    pub fn close(&mut self, broker: &str, connection: ConnectionId) {
        if let Some(broker) = self.brokers.get_mut(broker) {
            broker.heard.close(connection);
        }
    }

    pub fn tick(&mut self, now: Instant) {
        if now - std::mem::replace(&mut self.ticked_at, now) >= PAUSE {
            self.listening_since = now;
        }
    }

    /// The brokers that any node has reported for.
    pub fn brokers(&self) -> impl Iterator<Item = &str> {
        self.brokers.keys().map(String::as_str)
    }

    pub fn live(&self, broker: &str, node: NodeId, now: Instant) -> Option<&Status> {
        self.brokers.get(broker)?.heard.live(node, now)
    }

    /// The record that carries out an operator's order, or why none does.
    pub fn obey(
        &self,
        broker: &str,
        record: Option<&Record>,
        order: Order,
        now: Instant,
    ) -> Result<Record, String> {
        let nobody = Observations::default();
        let heard = self.brokers.get(broker).map_or(&nobody, |it| &it.heard);
        orders::obey(broker, record, heard, order, now)
    }

    pub fn decide(&mut self, name: &str, record: Option<&Record>, now: Instant) -> Decision {
        self.tick(now);
        let Some(broker) = self.brokers.get_mut(name) else { return Decision::Wait };
        let Some(record) = record else { return first_record(&broker.heard, now) };
        let is_bare = broker.heard.all_live(now).all(|it| it.is_empty);
        if !record.is_on() {
            let has_founder = broker.heard.all_live(now).any(|it| it.may_found);
            return match is_bare && has_founder {
                true => Decision::Blocked(without_log(name)),
                false => Decision::Wait,
            };
        }
        let phase = (record.term, record.is_open(), record.intent);
        broker.phase.take_if(|(old, _)| *old != phase);
        let age = now - broker.phase.get_or_insert((phase, now)).1;
        let Broker { heard, left_full_disk_at, .. } = broker;
        let case = Case { name, record, heard, age, listening_since: self.listening_since, now };
        let change = case.follow_release().or_else(|| case.enrol()).or_else(|| case.outrun_terms());
        let decision = match change.or_else(|| case.replace_founder()) {
            Some(change) => change,
            None if record.is_open() => case.elect(),
            None => match heard.live(record.master, now) {
                Some(master) => case.watch(master, left_full_disk_at),
                None => case.miss_master(),
            },
        };
        match decision {
            Decision::Blocked(_) if is_bare && heard.all_live(now).next().is_some() => {
                Decision::Blocked(without_log(name))
            }
            _ => decision,
        }
    }
}

/// The first record of a broker whose nodes are all empty.
fn first_record(heard: &Observations, now: Instant) -> Decision {
    match heard.all_live(now).find(|it| it.may_found) {
        Some(founder) if heard.all().all(|it| it.is_empty) => {
            let why = format!("{} creates the log", founder.enrolment.address);
            Decision::Change(orders::founded_by(founder, None), why)
        }
        _ => Decision::Wait,
    }
}

/// One decision about a broker that has a record.
struct Case<'a> {
    name: &'a str,
    record: &'a Record,
    heard: &'a Observations,
    /// For how long the term, its election and the intent have been as they are.
    age: Duration,
    listening_since: Instant,
    now: Instant,
}

impl Case<'_> {
    /// An operator has turned failover off while the controllers were away.
    fn follow_release(&self) -> Option<Decision> {
        let record = self.record;
        let is_released =
            |it: &&Status| it.released_in >= record.first_term && it.log_id == Some(record.log_id);
        let address = &self.heard.all_live(self.now).find(is_released)?.enrolment.address;
        let why = format!("failover is off, since {address} has been told so");
        Some(Decision::Change(record.next(|it| it.stage = Stage::Off), why))
    }

    fn enrol(&self) -> Option<Decision> {
        let record = self.record;
        let is_news = |it: &&Status| match record.nodes.get(&it.node) {
            Some(old) => {
                (&old.address, &old.grpc_address)
                    != (&it.enrolment.address, &it.enrolment.grpc_address)
            }
            None => {
                let replaces = record.nodes.values().any(|old| old.address == it.enrolment.address);
                let fits = it.is_empty || it.log_id == Some(record.log_id);
                fits && (replaces || record.nodes.len() < MAX_NODES)
            }
        };
        let Status { node, enrolment, .. } = self.heard.all_live(self.now).find(is_news)?;
        let next = record.next(|it| it.enrol(*node, enrolment.clone()));
        Some(Decision::Change(next, format!("{} has joined, as node {node}", enrolment.address)))
    }

    /// A node that was away during the adoption may have been fenced for a later term by hand. One
    /// from a backup without its replica state takes itself for the master of its log's last term.
    fn outrun_terms(&self) -> Option<Decision> {
        let enrolled = self.record.nodes.keys().filter_map(|&it| self.heard.live(it, self.now));
        let is_ahead = |it: &&Status| {
            it.term > self.record.term
                || (it.term == self.record.term && it.leads && it.quorum.is_none())
        };
        let term = enrolled.filter(is_ahead).map(|it| it.term).max()?;
        let why = format!("a node has heard of term {term}");
        Some(Decision::Change(self.record.opened_after(term, self.record.intent), why))
    }

    /// Nothing has been written before the first master, so any node can take a founder's place.
    fn replace_founder(&self) -> Option<Decision> {
        let (record, live) = (self.record, |&node| self.heard.live(node, self.now));
        if record.stage != Stage::Founding || live(&record.master).is_some() {
            return None;
        }
        let Status { node, enrolment, .. } = record.nodes.keys().find_map(live)?;
        let next = record.next(|it| {
            (it.term, it.master, it.members) = (it.term.saturating_add(1), *node, [*node].into());
        });
        Some(Decision::Change(next, format!("{} creates the log", enrolment.address)))
    }

    fn elect(&self) -> Decision {
        let Self { name: broker, record, heard, age: open_for, now, .. } = *self;
        match (Election { broker, record, heard, open_for, now }).choose() {
            Choice::Undecided => Decision::Wait,
            Choice::Blocked(why) => Decision::Blocked(why),
            Choice::Winner(winner, members) => {
                let next = record.next(|it| {
                    (it.master, it.appointed) = (winner.node, Some(winner.incarnation));
                    (it.stage, it.members, it.intent) = (Stage::On, members, None);
                });
                let (address, term) = (&winner.enrolment.address, record.term);
                Decision::Change(next, format!("{address} is the master of term {term}"))
            }
        }
    }

    fn open(&self, intent: Option<Intent>, why: &str) -> Decision {
        let master = self.record.name_of(self.record.master);
        let why = format!("an election opens, because the master at {master} {why}");
        Decision::Change(self.record.opened_after(self.record.term, intent), why)
    }

    fn watch(&self, master: &Status, left_full_disk_at: &mut Option<Instant>) -> Decision {
        let record = self.record;
        if Some(master.incarnation) != record.appointed {
            return self.open(None, "has restarted");
        }
        if let Some(proposal) = &master.proposal
            && (proposal.term, proposal.replaces_version) == (record.term, record.members_version)
        {
            let names = Vec::from_iter(proposal.members.iter().map(|&it| record.name_of(it)));
            let next = record.next(|it| it.members.clone_from(&proposal.members));
            return Decision::Change(next, format!("the sync set is {}", names.join(", ")));
        }
        let leads = master.leads && master.term == record.term;
        let failure = match master.trouble {
            Some(Trouble::Stalled) => Some("has a stalled disk"),
            Some(Trouble::Isolated) if leads && self.is_cut_off() => Some("is cut off"),
            _ => (!leads && self.age >= LONG_PATIENCE).then_some("has not taken up its term"),
        };
        if let Some(why) = failure.filter(|_| self.can_do_without_master()) {
            return self.open(Some(Intent::Replace), why);
        }
        match (record.intent, master.trouble) {
            (Some(Intent::HandOver(node)), _) if master.yields_to == Some(node) && leads => {
                self.open(record.intent, "hands over")
            }
            (Some(_), _) if self.age >= HAND_OVER_WITHIN => {
                let why = "the hand-over is given up, since the successor has not caught up";
                Decision::Change(record.next(|it| it.intent = None), why.into())
            }
            (None, Some(Trouble::Leaving)) => self.hand_over("is stopping"),
            (None, Some(Trouble::Full))
                if left_full_disk_at.is_none_or(|at| self.now - at >= LEAVE_FULL_DISK_EVERY) =>
            {
                let decision = self.hand_over("has a full disk");
                if decision != Decision::Wait {
                    *left_full_disk_at = Some(self.now);
                }
                decision
            }
            _ => Decision::Wait,
        }
    }

    fn hand_over(&self, why: &str) -> Decision {
        let next = orders::successor(self.record, self.heard, self.now);
        let Some(next) = next.filter(|it| it.hears_master) else {
            return Decision::Wait;
        };
        let why = format!("the master {why}, and is to hand over to {}", next.enrolment.address);
        let intent = Some(Intent::HandOver(next.node));
        Decision::Change(self.record.next(|it| it.intent = intent), why)
    }

    fn miss_master(&self) -> Decision {
        let (record, heard) = (self.record, self.heard);
        let silence = heard.silence(record.master, self.listening_since, self.now);
        let patience = heard.last(record.master).or_else(|| heard.all_live(self.now).next());
        let patience = patience.map_or(LONG_PATIENCE, |it| it.failover_after);
        let is_missed = heard.has_hung_up(record.master) || silence >= patience;
        let is_lost = is_missed && self.is_lost_to_members();
        if !is_lost && silence < LONG_PATIENCE.max(patience) {
            return Decision::Wait;
        } else if self.can_do_without_master() {
            return self.open(Some(Intent::Replace), "does not answer");
        }
        // No election is opened that cannot finish: the master may be well, and merely out of sight.
        let is_needed = |&node: &NodeId| node == record.master || !self.can_vouch(node);
        let needed = Vec::from_iter(record.members.iter().copied().filter(is_needed));
        let is_heard = heard.all_live(self.now).any(|it| it.hears_master);
        match silence >= patience && !is_heard {
            true => Decision::Blocked(missing(record, &needed, " or ", self.name)),
            false => Decision::Wait,
        }
    }

    fn other_members(&self) -> impl Iterator<Item = NodeId> {
        self.record.members.iter().copied().filter(|&node| node != self.record.master)
    }

    fn is_lost_to_members(&self) -> bool {
        let mut live = self.other_members().filter_map(|node| self.heard.live(node, self.now));
        live.all(|it| !it.hears_master)
    }

    /// A master is also alone while its members are down, and that ends by itself as they return.
    fn is_cut_off(&self) -> bool {
        self.is_lost_to_members()
            && !self.other_members().any(|node| self.heard.has_just_returned(node, self.now))
    }

    fn can_vouch(&self, node: NodeId) -> bool {
        let status = self.heard.live(node, self.now);
        status.is_some_and(|it| it.is_sound && it.trouble != Some(Trouble::Stalled))
    }

    fn can_do_without_master(&self) -> bool {
        self.other_members().filter(|&node| self.can_vouch(node)).count()
            >= self.record.votes_needed()
    }
}
