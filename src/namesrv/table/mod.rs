//! Which brokers are alive, and which queues each of them has. No I/O and no clock.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use crate::protocol::bodies::{DataVersion, TopicConfig, TopicTable};

pub const MASTER_ID: i64 = 0;
/// How long a broker may be silent, unless it asks for another limit.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// One accepted connection. Numbers are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(pub u64);

/// What a broker process says of itself when it registers.
#[derive(Clone, Copy, Debug)]
pub struct Applicant<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub address: &'a str,
    pub id: i64,
    pub replication_address: &'a str,
    pub timeout: Option<Duration>,
    /// Whether it announces queues as the first slave without a master, as those of 5.x do.
    pub may_stand_in: bool,
    pub connection: ConnectionId,
}

/// A master and its slaves, which share a name. It exists while one of them is alive.
#[derive(Debug, Default)]
pub struct Broker {
    pub cluster: String,
    pub replicas: BTreeMap<i64, Replica>,
    /// Lets a broker leave without a visit to every other broker's topics.
    topics: HashSet<Rc<str>>,
}

/// One broker process.
#[derive(Debug)]
pub struct Replica {
    pub address: String,
    pub replication_address: String,
    pub version: DataVersion,
    connection: ConnectionId,
    heard_at: Instant,
    timeout: Duration,
}

/// One broker's share of a topic.
#[derive(Debug)]
pub struct Queues {
    pub broker: Rc<str>,
    pub readable: i32,
    pub writable: i32,
    pub perm: i32,
    pub sys_flag: i32,
}

#[derive(Debug, Default)]
pub struct RouteTable {
    brokers: HashMap<Rc<str>, Broker>,
    /// Each list is sorted by broker, is not empty, and mirrors those brokers' `topics`.
    topics: HashMap<Rc<str>, Vec<Queues>>,
}

impl RouteTable {
    /// Adds or renews a broker process, and merges its topics in: those it leaves out stay.
    pub fn register(&mut self, applicant: Applicant, announced: &TopicTable, now: Instant) {
        let Applicant { cluster, address, id, .. } = applicant;
        let name = intern(&self.brokers, applicant.name);
        let broker = self.brokers.entry(name.clone()).or_default();
        let is_later =
            |it: &Replica| it.version.state_version > announced.data_version.state_version;
        // A deposed master does not take the place of its successor.
        if broker.replicas.get(&id).is_some_and(|it| it.address != address && is_later(it)) {
            return;
        }
        cluster.clone_into(&mut broker.cluster);
        broker.replicas.retain(|&other, replica| other == id || replica.address != address);
        let replica = Replica {
            address: address.into(),
            replication_address: applicant.replication_address.into(),
            version: announced.data_version,
            connection: applicant.connection,
            heard_at: now,
            timeout: applicant.timeout.unwrap_or(DEFAULT_TIMEOUT),
        };
        let mut previous = broker.replicas.insert(id, replica);
        if let Some(old) = previous.take_if(|old| old.address != address) {
            warn!("{:?} and {address:?} both claim to be id {id} of broker {name:?}", old.address);
        }
        if previous.is_none() {
            info!("broker {name:?} of cluster {cluster:?} registered id {id} at {address:?}");
        }

        let is_lowest = broker.replicas.keys().next() == Some(&id);
        if id != MASTER_ID && !(applicant.may_stand_in && is_lowest) {
            return;
        }
        let changed = previous.is_none_or(|old| old.version != announced.data_version);
        for (topic, config) in &announced.topic_config_table {
            let topic = intern(&self.topics, topic);
            let shares = self.topics.entry(topic.clone()).or_insert_with(|| Vec::with_capacity(1));
            match shares.binary_search_by(|queues| queues.broker.cmp(&name)) {
                Ok(at) if changed => shares[at] = Queues::new(&name, config),
                Ok(_) => {}
                Err(at) => {
                    shares.insert(at, Queues::new(&name, config));
                    broker.topics.insert(topic);
                }
            }
        }
    }

    /// Notes a sign of life from a broker process, and returns it if it is registered.
    pub fn renew(&mut self, name: &str, address: &str, now: Instant) -> Option<&Replica> {
        let mut replicas = self.brokers.get_mut(name)?.replicas.values_mut();
        let replica = replicas.find(|replica| replica.address == address)?;
        replica.heard_at = now;
        Some(replica)
    }

    pub fn unregister(&mut self, name: &str, address: &str) {
        self.evict("it unregistered", |broker, replica| {
            broker == name && replica.address == address
        });
    }

    /// Removes the processes whose latest registration came over this connection.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.evict("its connection closed", |_, replica| replica.connection == connection);
    }

    pub fn expire(&mut self, now: Instant) {
        self.evict("it fell silent", |_, replica| {
            now.saturating_duration_since(replica.heard_at) > replica.timeout
        });
    }

    /// Forgets a topic, on the brokers of one cluster or on all.
    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let brokers = &mut self.brokers;
        remove_shares(&mut self.topics, topic, |queues| {
            brokers
                .get_mut(&queues.broker)
                .filter(|broker| cluster.is_none_or(|cluster| cluster == broker.cluster))
                .is_some_and(|broker| broker.topics.remove(topic))
        });
    }

    /// Sets one registered broker's share of a topic, until that broker says otherwise.
    pub fn put_share(&mut self, topic: &str, broker: &str, config: &TopicConfig) {
        let (topic, name) = (intern(&self.topics, topic), intern(&self.brokers, broker));
        let Some(broker) = self.brokers.get_mut(&name) else { return };
        broker.topics.insert(topic.clone());
        let shares = self.topics.entry(topic).or_default();
        match shares.binary_search_by(|queues| queues.broker.cmp(&name)) {
            Ok(at) => shares[at] = Queues::new(&name, config),
            Err(at) => shares.insert(at, Queues::new(&name, config)),
        }
    }

    /// Changes the `perm` of all of a broker's topics, and counts them.
    pub fn change_perm(&mut self, broker: &str, change: impl Fn(i32) -> i32) -> usize {
        let shares = self.topics.values_mut().flatten().filter(|queues| *queues.broker == *broker);
        shares.fold(0, |count, queues| {
            queues.perm = change(queues.perm);
            count + 1
        })
    }

    pub fn broker(&self, name: &str) -> Option<&Broker> {
        self.brokers.get(name)
    }

    /// The topics with a share whose `topicSysFlag` is `wanted`, sorted.
    pub fn flagged(&self, wanted: impl Fn(i32) -> bool) -> Vec<&str> {
        let mut names = self.topics(None);
        names.retain(|name| self.topics[*name].iter().any(|queues| wanted(queues.sys_flag)));
        names
    }

    /// The brokers that have a topic, in order of name. `None` if there is none.
    pub fn route(&self, topic: &str) -> Option<impl Iterator<Item = (&Broker, &Queues)> + Clone> {
        Some(self.topics.get(topic)?.iter().map(|queues| (&self.brokers[&queues.broker], queues)))
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub fn master(&self, name: &str) -> Option<&Replica> {
        self.brokers.get(name)?.replicas.get(&MASTER_ID)
    }

    /// Every broker, by name.
    pub fn brokers(&self) -> BTreeMap<&str, &Broker> {
        self.brokers.iter().map(|(name, broker)| (&**name, broker)).collect()
    }

    /// The topics of one cluster or of all, sorted.
    pub fn topics(&self, cluster: Option<&str>) -> Vec<&str> {
        let wanted = |queues: &Queues| {
            cluster.is_none_or(|cluster| cluster == self.brokers[&queues.broker].cluster)
        };
        let topics = self.topics.iter().filter(|(_, shares)| shares.iter().any(wanted));
        let mut names: Vec<_> = topics.map(|(name, _)| &**name).collect();
        names.sort_unstable();
        names
    }

    /// Removes the processes that `leaves` picks. A broker's queues go with its last process.
    fn evict(&mut self, reason: &str, leaves: impl Fn(&str, &Replica) -> bool) {
        self.brokers.retain(|name, broker| {
            for (id, replica) in broker.replicas.extract_if(.., |_, replica| leaves(name, replica))
            {
                info!("broker {name:?} lost id {id} at {:?}: {reason}", replica.address);
            }
            if broker.replicas.is_empty() {
                for topic in &broker.topics {
                    remove_shares(&mut self.topics, topic, |queues| queues.broker == *name);
                }
            }
            !broker.replicas.is_empty()
        });
    }
}

impl Queues {
    fn new(broker: &Rc<str>, config: &TopicConfig) -> Self {
        Self {
            broker: broker.clone(),
            readable: config.read_queue_nums,
            writable: config.write_queue_nums,
            perm: config.perm,
            sys_flag: config.topic_sys_flag,
        }
    }
}

/// The map's own copy of `name` if it has one, so that each name is in memory once.
fn intern<T>(map: &HashMap<Rc<str>, T>, name: &str) -> Rc<str> {
    map.get_key_value(name).map_or_else(|| name.into(), |(key, _)| key.clone())
}

/// Removes the shares that `leaves` picks, and the topic with the last of them.
fn remove_shares(
    topics: &mut HashMap<Rc<str>, Vec<Queues>>,
    topic: &str,
    mut leaves: impl FnMut(&Queues) -> bool,
) {
    let Some(shares) = topics.get_mut(topic) else { return };
    shares.retain(|queues| !leaves(queues));
    if shares.is_empty() {
        topics.remove(topic);
    }
}
