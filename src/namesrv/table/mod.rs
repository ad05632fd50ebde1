//! Which brokers are alive, and which queues each of them has. The table is fed registrations,
//! heartbeats, closed connections and the time, and does no I/O. A broker has routes exactly while
//! one of its processes is registered, and the table stays within its [`Limits`].

mod lost;
mod registering;
mod shares;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tracing::info;

pub use self::lost::Lost;
pub use self::registering::{Listing, Registrant};
pub use self::shares::Share;
use self::shares::{BrokerShares, Topics};
use crate::protocol::bodies::DataVersion;

pub const MASTER_ID: i64 = 0;
/// Java's client waits 3 s for a route.
const AWAIT_MASTER: Duration = Duration::from_secs(2);
/// What one broker process counts for against the [`Limits`], with the longest of names.
const REPLICA_BYTES: usize = 4096;

/// One connection can fill only a part of the table, so the brokers on the others still find room.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub table_bytes: usize,
    pub connection_bytes: usize,
    /// Apache's broker container registers several processes over one connection.
    pub connection_processes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { table_bytes: 1 << 30, connection_bytes: 256 << 20, connection_processes: 1024 }
    }
}

/// One accepted connection. Numbers are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

/// A master and its slaves, which share a name. The broker exists while one of its replicas is
/// alive.
#[derive(Debug)]
pub struct Broker {
    pub cluster: String,
    pub zone: Option<String>,
    /// Apache's `enableActingMaster`: its queues are read-only while it has no master.
    pub has_acting_master: bool,
    pub replicas: BTreeMap<i64, Replica>,
    shares: BrokerShares,
    /// It has been drained, so nobody will miss it.
    may_leave: bool,
    /// Under controllers, the latest term in which a master has registered.
    controlled_term: Option<i64>,
    /// When a look-up first found it without a master.
    missed_at: Cell<Option<Instant>>,
}

impl Broker {
    pub fn master(&self) -> Option<&Replica> {
        self.replicas.get(&MASTER_ID)
    }

    /// Controllers manage the broker, and it has no master.
    fn is_electing(&self) -> bool {
        self.controlled_term.is_some() && self.master().is_none()
    }

    /// The only registered process of a broker that is electing.
    fn last_candidate(&mut self) -> Option<&mut Replica> {
        let is_last = self.is_electing() && self.replicas.len() == 1;
        self.replicas.values_mut().next().filter(|_| is_last)
    }

    fn bytes(&self) -> usize {
        self.shares.bytes() + self.replicas.len() * REPLICA_BYTES
    }
}

/// One broker process.
#[derive(Debug)]
pub struct Replica {
    pub address: String,
    /// Where the slaves of Apache's broker fetch its log.
    pub replication_address: Option<String>,
    pub grpc_address: Option<String>,
    pub version: DataVersion,
    /// The process has registered all its topics, and not only some that changed.
    pub is_complete: bool,
    connection: ConnectionId,
    /// Its connection has closed, and it only keeps the broker's queues in the table.
    has_left: bool,
    heard_at: Instant,
    timeout: Duration,
}

#[derive(Debug, Default)]
pub struct RouteTable {
    limits: Limits,
    brokers: HashMap<Rc<str>, Broker>,
    pub lost: Lost,
    topics: Topics,
    /// The brokers that each connection has registered. Some brokers may have left the connection
    /// since.
    connections: HashMap<ConnectionId, HashSet<Rc<str>>>,
    /// The sum of the brokers' bytes.
    bytes: usize,
}

impl RouteTable {
    /// Notes a sign of life from a broker process, and returns it if it is registered.
    pub fn renew(&mut self, name: &str, address: &str, now: Instant) -> Option<&Replica> {
        let mut replicas = self.brokers.get_mut(name)?.replicas.values_mut();
        let replica = replicas.find(|replica| replica.address == address && !replica.has_left)?;
        replica.heard_at = now;
        Some(replica)
    }

    pub fn unregister(&mut self, name: &str, address: &str) {
        self.evict(name, "it unregistered", |replica| replica.address == address);
    }

    /// Removes the processes whose latest registration came over this connection.
    ///
    /// The last slave of a broker that awaits a master stays for a moment. A slave reconnects when
    /// it wins the election, and the routes that wait for it must not lose its queues meanwhile.
    pub fn disconnect(&mut self, connection: ConnectionId, now: Instant) {
        for name in self.connections.remove(&connection).unwrap_or_default() {
            match self.brokers.get_mut(&name).and_then(Broker::last_candidate) {
                Some(slave) if slave.connection == connection => {
                    (slave.has_left, slave.heard_at, slave.timeout) = (true, now, AWAIT_MASTER);
                }
                _ => self.evict(&name, "its connection closed", |it| it.connection == connection),
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let is_silent = |it: &Replica| now.saturating_duration_since(it.heard_at) > it.timeout;
        let affected = self.brokers.iter().filter(|(_, it)| it.replicas.values().any(is_silent));
        for name in Vec::from_iter(affected.map(|(name, _)| name.clone())) {
            self.evict(&name, "it fell silent", is_silent);
        }
    }

    /// Forgets a topic, on the brokers of one cluster or on all.
    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let brokers = self.route(topic).into_iter().flatten();
        let brokers = brokers.filter(|(broker, _)| cluster.is_none_or(|it| it == broker.cluster));
        for name in Vec::from_iter(brokers.map(|(_, share)| share.broker.clone())).iter().rev() {
            self.edit(name, |broker, topics| broker.shares.remove(topics, topic));
        }
    }

    /// Changes the `perm` of all of a broker's topics, and counts them.
    pub fn change_perm(&mut self, name: &str, change: impl Fn(i32) -> i32) -> usize {
        self.edit(name, |broker, topics| broker.shares.change_perm(topics, change)).unwrap_or(0)
    }

    pub fn broker(&self, name: &str) -> Option<&Broker> {
        self.brokers.get(name)
    }

    /// The topics with a share whose `topicSysFlag` is `wanted`, sorted.
    pub fn flagged(&self, wanted: impl Fn(i32) -> bool) -> Vec<&str> {
        let is_flagged = |shares: &[Share]| shares.iter().any(|it| wanted(it.queues.sys_flag));
        sorted(self.topics.iter().filter(|(_, shares)| is_flagged(shares)).map(|(name, _)| name))
    }

    /// The brokers that have a topic, in order of name. `None` if there is none.
    pub fn route(&self, topic: &str) -> Option<impl Iterator<Item = (&Broker, &Share)> + Clone> {
        Some(self.topics.get(topic)?.iter().map(|share| (&self.brokers[&share.broker], share)))
    }

    /// Whether the topic's route should wait, because controllers are about to name a new master.
    /// A client that is given a route without one hashes its keys to other queues for 30 s.
    pub fn awaits_master(&self, topic: &str, now: Instant) -> bool {
        let brokers = self.route(topic).into_iter().flatten().map(|(broker, _)| broker);
        brokers.filter(|it| it.is_electing()).fold(false, |awaits, broker| {
            let since = broker.missed_at.get().unwrap_or(now);
            broker.missed_at.set(Some(since));
            awaits || now - since < AWAIT_MASTER
        })
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    /// Every broker, by name.
    pub fn brokers(&self) -> BTreeMap<&str, &Broker> {
        self.brokers.iter().map(|(name, broker)| (&**name, broker)).collect()
    }

    /// The topics of one cluster or of all, sorted.
    pub fn topics(&self, cluster: Option<&str>) -> Vec<&str> {
        let Some(cluster) = cluster else { return sorted(self.topics.keys()) };
        let brokers = self.brokers.values().filter(|broker| broker.cluster == cluster);
        sorted(brokers.flat_map(|broker| broker.shares.topics()))
    }

    fn evict(&mut self, name: &str, reason: &str, leaves: impl Fn(&Replica) -> bool) {
        let lost = self.edit(name, |broker, _| {
            let mut last = None;
            for (id, replica) in broker.replicas.extract_if(.., |_, replica| leaves(replica)) {
                info!("broker {name:?} lost id {id} at {:?}: {reason}", replica.address);
                last = Some((id, replica.address));
            }
            let is_missed = broker.replicas.is_empty() && !broker.may_leave;
            last.filter(|_| is_missed).map(|last| (broker.cluster.clone(), last))
        });
        if let Some((cluster, last)) = lost.flatten() {
            self.lost.add(name, cluster, last);
        }
    }

    /// Says whether a broker is to be forgotten, now or when it leaves.
    pub fn set_may_leave(&mut self, name: &str, may_leave: bool) {
        self.edit(name, |broker, _| broker.may_leave = may_leave);
        if may_leave {
            self.lost.remove(name);
        }
    }

    /// Every change to a broker goes through here. A broker's queues go with its last process.
    fn edit<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Broker, &mut Topics) -> T,
    ) -> Option<T> {
        let broker = self.brokers.get_mut(name)?;
        self.bytes -= broker.bytes();
        let outcome = change(broker, &mut self.topics);
        if broker.replicas.is_empty() {
            self.brokers.remove(name)?.shares.remove_all(&mut self.topics);
        } else {
            self.bytes += broker.bytes();
        }
        Some(outcome)
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a Rc<str>>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(names.map(|name| &**name));
    names.sort_unstable();
    names.dedup();
    names
}
