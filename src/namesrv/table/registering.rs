//! How the route table grows: by registrations, and by routes that tools put in, within limits.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tracing::{info, warn};

use super::shares::{BrokerShares, Queues, Topics, intern, mapping_bytes, share_bytes};
use super::{Broker, ConnectionId, MASTER_ID, REPLICA_BYTES, Replica, RouteTable};
use crate::protocol::bodies::TopicTable;

/// How long a broker may be silent, unless it asks for another limit.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// For any name or address. Apache's longest are those of topics for POP retries, under 400 bytes.
const MAX_NAME_BYTES: usize = 512;

/// How much of its broker's topics a registration has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// The registration does not say, as Apache's do not.
    Unstated,
    /// The requests from one that `begins` to one that `ends` name every topic. Others carry changes.
    Stated { begins: bool, ends: bool },
}

/// What a broker process says of itself when it registers.
#[derive(Clone, Copy, Debug)]
pub struct Registrant<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub address: &'a str,
    pub id: i64,
    pub zone: Option<&'a str>,
    /// Only Apache's brokers have one.
    pub replication_address: Option<&'a str>,
    pub grpc_address: Option<&'a str>,
    pub timeout: Option<Duration>,
    /// The field `enableActingMaster`, which 4.x does not send. A slave that sends the field, true
    /// or false, announces the queues while it has the lowest id.
    pub acting_master: Option<bool>,
    /// Whether controllers choose the broker's master.
    pub is_controlled: bool,
    pub listing: Listing,
    pub connection: ConnectionId,
}

impl RouteTable {
    /// Adds or renews a broker process, and merges its topics in. A topic goes only if it is named
    /// as deleted, or is left out of a master's complete list.
    pub fn register(
        &mut self,
        registrant: Registrant,
        announced: &TopicTable,
        now: Instant,
    ) -> Result<(), String> {
        let incumbent = self.broker(registrant.name).and_then(|it| it.replicas.get(&registrant.id));
        let is_later =
            |it: &Replica| it.version.state_version > announced.data_version.state_version;
        // A deposed master does not take the place of its successor.
        let term = self.broker(registrant.name).and_then(|it| it.controlled_term);
        let is_deposed = registrant.id == MASTER_ID
            && registrant.is_controlled
            && term > Some(announced.data_version.state_version);
        if is_deposed
            || incumbent.is_some_and(|it| it.address != registrant.address && is_later(it))
        {
            return Ok(());
        }
        self.check_registration(registrant, announced)?;
        let name = intern(&self.brokers, registrant.name);
        self.connections.entry(registrant.connection).or_default().insert(name.clone());
        self.brokers.entry(name.clone()).or_insert_with(|| Broker {
            cluster: String::new(),
            zone: None,
            has_acting_master: false,
            replicas: BTreeMap::new(),
            shares: BrokerShares::new(name.clone()),
            may_leave: false,
            controlled_term: None,
            missed_at: Default::default(),
        });
        self.lost.remove(&name);
        self.edit(&name, |broker, topics| {
            let is_news = broker.take_process(registrant, announced, now);
            broker.take_topics(topics, registrant, announced, is_news);
        });
        Ok(())
    }

    /// Sets registered brokers' shares of a topic, until those brokers say otherwise.
    pub fn put_shares(&mut self, topic: &str, shares: &[(&str, Queues)]) -> Result<(), String> {
        check_name(topic)?;
        let mut growth = 0;
        for (name, _) in shares {
            let broker =
                self.broker(name).ok_or_else(|| format!("the broker {name} is not registered"))?;
            let more = if broker.shares.has(topic) { 0 } else { share_bytes(topic) };
            growth += more;
            self.check_room(broker.bytes() + more, growth)?;
        }
        for (name, queues) in shares {
            self.edit(name, |broker, topics| broker.shares.put(topics, topic, *queues));
        }
        Ok(())
    }

    fn check_registration(&mut self, it: Registrant, announced: &TopicTable) -> Result<(), String> {
        let own = [it.cluster, it.name, it.address].into_iter();
        let topics = announced.topic_config_table.keys().map(String::as_str);
        own.chain(it.zone)
            .chain(it.replication_address)
            .chain(it.grpc_address)
            .chain(topics.clone())
            .try_for_each(check_name)?;

        let (mut processes, mut other_bytes) = (0, 0);
        // This pass also forgets the brokers that have left the connection.
        self.connections.entry(it.connection).or_default().retain(|name| {
            let Some(broker) = self.brokers.get(name) else { return false };
            let here = broker.replicas.values().filter(|other| other.connection == it.connection);
            let count = here.count();
            processes += count;
            other_bytes += if count > 0 && **name != *it.name { broker.bytes() } else { 0 };
            count > 0
        });
        let broker = self.broker(it.name);
        let known = broker.and_then(|broker| broker.replicas.get(&it.id));
        let most = self.limits.connection_processes;
        if processes >= most && known.is_none_or(|known| known.connection != it.connection) {
            return Err(format!("a connection has its limit of {most} broker processes"));
        }
        let new_topics = topics.filter(|topic| broker.is_none_or(|it| !it.shares.has(topic)));
        let growth = new_topics.map(share_bytes).sum::<usize>()
            + announced.topic_queue_mapping_info_map.values().map(mapping_bytes).sum::<usize>()
            + if known.is_none() { REPLICA_BYTES } else { 0 };
        self.check_room(other_bytes + broker.map_or(0, Broker::bytes) + growth, growth)
    }

    /// `connection_bytes` is what a connection's brokers would hold after the table's `growth`.
    fn check_room(&self, connection_bytes: usize, growth: usize) -> Result<(), String> {
        let full = |what, limit| Err(format!("{what} a limit of {}", ByteSize(limit as u64)));
        if growth > 0 && connection_bytes > self.limits.connection_bytes {
            return full("the routes of one connection have", self.limits.connection_bytes);
        }
        if self.bytes + growth > self.limits.table_bytes {
            return full("the route table has", self.limits.table_bytes);
        }
        Ok(())
    }
}

impl Broker {
    /// True if the process is new, or has a new data version.
    fn take_process(
        &mut self,
        registrant: Registrant,
        announced: &TopicTable,
        now: Instant,
    ) -> bool {
        let Registrant { cluster, name, address, id, .. } = registrant;
        cluster.clone_into(&mut self.cluster);
        if id == MASTER_ID || self.master().is_none() {
            self.zone = registrant.zone.map(String::from);
        }
        if id == MASTER_ID {
            let term = announced.data_version.state_version;
            self.controlled_term = registrant.is_controlled.then_some(term);
            self.missed_at.take();
        }
        self.has_acting_master = registrant.acting_master == Some(true);
        self.replicas.retain(|&other, it| !it.has_left && (other == id || it.address != address));
        let mut previous = self.replicas.remove(&id);
        if let Some(old) = previous.take_if(|old| old.address != address) {
            warn!("{:?} and {address:?} both claim to be id {id} of broker {name:?}", old.address);
        }
        if previous.is_none() {
            info!("broker {name:?} of cluster {cluster:?} registered id {id} at {address:?}");
        }
        let completes = match registrant.listing {
            Listing::Stated { ends, .. } => ends,
            // Apache's broker always has several topics, and registers a changed one alone.
            Listing::Unstated => {
                registrant.replication_address.is_none() || announced.topic_config_table.len() != 1
            }
        };
        let replica = Replica {
            address: address.into(),
            replication_address: registrant.replication_address.map(String::from),
            grpc_address: registrant.grpc_address.map(String::from),
            version: announced.data_version,
            is_complete: completes || previous.as_ref().is_some_and(|old| old.is_complete),
            connection: registrant.connection,
            has_left: false,
            heard_at: now,
            timeout: registrant.timeout.unwrap_or(DEFAULT_TIMEOUT),
        };
        self.replicas.insert(id, replica);
        previous.is_none_or(|old| old.version != announced.data_version)
    }

    fn take_topics(
        &mut self,
        all: &mut Topics,
        Registrant { id, acting_master, listing, .. }: Registrant,
        announced: &TopicTable,
        is_news: bool,
    ) {
        let stands_in = acting_master.is_some() && self.replicas.keys().next() == Some(&id);
        if id != MASTER_ID && !stands_in {
            return;
        }
        // A slave may lack a topic only because it is behind, so its list removes nothing.
        let (begins, ends) = match listing {
            Listing::Stated { begins, ends } if id == MASTER_ID => (begins, ends),
            _ => (false, false),
        };
        if begins {
            self.shares.begin_listing();
        }
        for (topic, config) in &announced.topic_config_table {
            self.shares.register(all, topic, config.into(), is_news);
        }
        for (topic, mapping) in &announced.topic_queue_mapping_info_map {
            self.shares.put_mapping(all, topic, mapping);
        }
        for topic in &announced.deleted_topics {
            self.shares.remove(all, topic);
        }
        if ends {
            self.shares.end_listing(all);
        }
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("a name or an address has a limit of {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}
