//! The requests of the command line, in the shapes that Apache's tools give them.

mod groups;
mod messages;
mod settings;
mod topics;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

pub(crate) use self::groups::{AllOffsets, Member, Offsets, Position, Subscription};
pub(crate) use self::messages::Search;
pub(crate) use self::settings::TopicSettings;
pub(crate) use self::topics::Extent;
use super::request::{Reply, Request};
use super::route::BrokerRoute;
use super::{Client, Error, ErrorKind, Queue};
pub(crate) use crate::message::names::TOOLS_GROUP;
use crate::metrics::Measurements;
use crate::protocol::bodies::MessageQueue;
use crate::protocol::{RequestCode, queue_map};

type Result<T> = std::result::Result<T, Error>;

/// One broker process, and the requests that can be made of it.
#[derive(Clone, Debug)]
pub(crate) struct Broker {
    client: Client,
    pub name: String,
    pub address: String,
}

/// A broker as the name server lists it.
#[derive(Clone, Debug)]
pub(crate) struct Registered {
    pub cluster: String,
    /// 0 for a master.
    pub id: i64,
    pub broker: Broker,
}

impl Broker {
    pub(crate) fn new(client: &Client, name: &str, address: &str) -> Self {
        Self { client: client.clone(), name: name.into(), address: address.into() }
    }

    /// The master of this part of a route, or else a slave.
    pub(crate) fn of(client: &Client, route: &BrokerRoute) -> Result<Self> {
        let name = &route.name;
        let address = route.address().ok_or_else(|| {
            Error::new(ErrorKind::NoRoute, format_args!("the broker {name} has no address"))
        })?;
        Ok(Self::new(client, name, address))
    }

    /// Sorted by cluster, name and id.
    pub(crate) async fn all(client: &Client) -> Result<Vec<Registered>> {
        let mut all = Vec::new();
        for (name, entry) in client.brokers().await? {
            for (id, address) in entry.broker_addrs {
                let broker = Self::new(client, &name, &address);
                all.push(Registered { cluster: entry.cluster.clone(), id, broker });
            }
        }
        all.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        Ok(all)
    }

    /// The broker's version, rates and so on, by Apache's names.
    pub(crate) async fn figures(&self) -> Result<BTreeMap<String, String>> {
        self.member(RequestCode::RUNTIME_INFO, "table").await
    }

    /// Each thread's name, and its histograms since the broker started. Only RingMQ answers.
    pub(crate) async fn measurements(&self) -> Result<Vec<(String, Measurements)>> {
        self.ask(Request::new(RequestCode::STAGE_HISTOGRAMS).field("version", 2)).await?.json()
    }

    /// The timers, retries among them, and the half messages that wait. Only RingMQ tells.
    pub(crate) async fn deferred_counts(&self) -> Result<[u64; 2]> {
        let reply = self.ask(Request::new(RequestCode::DEFERRED_COUNTS)).await?;
        Ok([reply.member("timers")?, reply.member("halfMessages")?])
    }

    /// For each of Apache's delay levels, the next offset to deliver from its queue.
    pub(crate) async fn delay_offsets(&self) -> Result<BTreeMap<u32, u64>> {
        self.member(RequestCode::DELAY_OFFSETS, "offsetTable").await
    }

    /// One member of the body that answers a request without fields.
    async fn member<T: DeserializeOwned>(&self, code: RequestCode, name: &str) -> Result<T> {
        self.ask(Request::new(code)).await?.member(name)
    }

    async fn call(&self, request: Request) -> Result<Reply> {
        self.client.call(&self.address, &request).await
    }

    async fn ask(&self, request: Request) -> Result<Reply> {
        self.call(request).await?.ok()
    }

    /// The topic, the queue and the value of each entry.
    fn offset_table<T: DeserializeOwned>(&self, reply: Reply) -> Result<Vec<(String, Queue, T)>> {
        let entry = |(key, value): (MessageQueue, T)| {
            Some((key.topic, Queue::new(&key.broker_name, key.queue_id.try_into().ok()?), value))
        };
        let entries = queue_map::read(&reply.ok()?.body, "offsetTable");
        let entries = entries.and_then(|entries| entries.into_iter().map(entry).collect());
        entries.ok_or_else(|| {
            Error::malformed(format_args!("cannot read the offsets of {}", self.address))
        })
    }
}
