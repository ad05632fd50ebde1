//! Which brokers have a topic, and its queues in the order that Java's clients list them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use super::request::Reply;
use super::{Error, ErrorKind};
use crate::message::perm;
use crate::protocol::bodies::{self, QueueData};

/// A route with more is refused, since each queue takes memory and perhaps a task.
const MAX_QUEUES: u64 = 1 << 20;

/// One of a topic's queues. Messages are ordered within a queue, and only there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    broker: Arc<str>,
    id: u32,
}

impl Queue {
    /// The queue numbered `id` on the broker of this name.
    pub fn new(broker: &str, id: u32) -> Self {
        Self { broker: broker.into(), id }
    }

    /// The broker's name, which is not its address.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// Counted from 0 on each broker.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The body of a request that takes or releases a group's lock on this queue.
    pub(crate) fn lock_body(&self, topic: &str, group: &str, owner: &str) -> Value {
        let queue = json!({"brokerName": self.broker(), "queueId": self.id, "topic": topic});
        json!({"consumerGroup": group, "clientId": owner, "mqSet": [queue]})
    }

    pub(super) fn with_id(&self, id: u32) -> Self {
        Self { broker: self.broker.clone(), id }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.broker, self.id)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Route {
    /// Sorted by name.
    pub brokers: Vec<BrokerRoute>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BrokerRoute {
    pub name: Arc<str>,
    /// By broker id. The master's is 0.
    pub addresses: BTreeMap<i64, String>,
    /// Where the replicas serve gRPC, if they do. `None` from a name server that cannot say.
    pub grpc_addresses: Option<BTreeMap<i64, String>>,
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u8,
}

impl BrokerRoute {
    pub(crate) fn master(&self) -> Option<&str> {
        self.addresses.get(&0).map(String::as_str)
    }

    /// The master, or else a slave.
    pub(crate) fn address(&self) -> Option<&str> {
        self.addresses.values().next().map(String::as_str)
    }

    /// Where the replica of this id serves gRPC. If the name server cannot say, that is taken to be
    /// `usual_port` on the replica's host.
    #[cfg(feature = "server")]
    pub(crate) fn grpc_address(&self, id: i64, usual_port: u16) -> Option<String> {
        match &self.grpc_addresses {
            Some(known) => known.get(&id).cloned(),
            None => Some(format!("{}:{usual_port}", self.addresses.get(&id)?.rsplit_once(':')?.0)),
        }
    }

    /// Why producers pass this broker over.
    pub(crate) fn why_closed(&self) -> Option<&'static str> {
        match self.master() {
            None => Some("it has no master"),
            _ if self.perm & perm::WRITE == 0 => {
                Some("it is drained, or the topic is read-only there")
            }
            _ => None,
        }
    }

    fn queues(&self, count: u32) -> impl Iterator<Item = Queue> {
        (0..count).map(|id| Queue { broker: self.name.clone(), id })
    }
}

impl Route {
    pub(super) fn parse(reply: &Reply) -> Result<Self, Error> {
        let bodies::Route { broker_datas, queue_datas } = reply.json()?;
        let count = |it: &QueueData| u64::from(it.read_queue_nums.max(it.write_queue_nums));
        if queue_datas.iter().map(count).sum::<u64>() > MAX_QUEUES {
            return Err(Error::malformed(format_args!("a route has over {MAX_QUEUES} queues")));
        }
        let mut replicas = BTreeMap::from_iter(
            broker_datas.into_iter().map(|it| (it.broker_name, (it.broker_addrs, it.grpc_addrs))),
        );
        let mut brokers = Vec::from_iter(queue_datas.into_iter().map(|it| {
            let (addresses, grpc_addresses) = replicas.remove(&it.broker_name).unwrap_or_default();
            BrokerRoute {
                name: it.broker_name.into(),
                addresses,
                grpc_addresses,
                read_queues: it.read_queue_nums,
                write_queues: it.write_queue_nums,
                perm: it.perm,
            }
        }));
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { brokers })
    }

    /// A route that says only where to read these queues, which are sorted.
    pub(super) fn of<'a>(queues: impl Iterator<Item = (&'a Queue, &'a String)>) -> Self {
        let mut brokers = Vec::from_iter(queues.map(|(queue, address)| BrokerRoute {
            name: queue.broker.clone(),
            addresses: [(0, address.clone())].into(),
            grpc_addresses: None,
            read_queues: 0,
            write_queues: 0,
            perm: 0,
        }));
        brokers.dedup();
        Self { brokers }
    }

    pub(crate) fn readable(&self) -> Vec<Queue> {
        let brokers = self.brokers.iter().filter(|it| it.perm & perm::READ != 0);
        brokers.flat_map(|it| it.queues(it.read_queues)).collect()
    }

    pub(crate) fn writable(&self) -> Vec<Queue> {
        let open = self.brokers.iter().filter(|it| it.why_closed().is_none());
        open.flat_map(|it| it.queues(it.write_queues)).collect()
    }

    /// Why the broker of this name, or else each, takes no sends. Each reason follows a semicolon.
    pub(crate) fn why_closed(&self, broker: Option<&str>) -> String {
        let brokers = self.brokers.iter().filter(|it| broker.is_none_or(|name| *it.name == *name));
        brokers
            .filter_map(|it| Some(format!("; {} takes no sends: {}", it.name, it.why_closed()?)))
            .collect()
    }

    /// Where to read `queue`.
    pub(crate) fn address(&self, queue: &Queue) -> Result<&str, Error> {
        let broker = self.brokers.iter().find(|it| it.name == queue.broker);
        broker.and_then(BrokerRoute::address).ok_or_else(|| {
            Error::new(ErrorKind::NoRoute, format_args!("no broker offers the queue {queue}"))
        })
    }
}
