//! The requests of the command line, in the shapes that Apache's tools give them.

mod groups;
mod messages;
mod settings;
mod topics;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use self::groups::{Lock, Member, Offsets, Position, Subscription};
pub(crate) use self::messages::Search;
pub(crate) use self::settings::TopicSettings;
pub(crate) use self::topics::Extent;
use super::request::{Reply, Request};
use super::route::BrokerRoute;
use super::{Client, Error, ErrorKind, Queue};
pub(crate) use crate::message::names::TOOLS_GROUP;
use crate::protocol::{RequestCode, queue_map};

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
    /// The master of this part of a route, or else a slave.
    pub(crate) fn of(client: &Client, route: &BrokerRoute) -> Result<Self, Error> {
        let name = route.name.to_string();
        let address = route.address().ok_or_else(|| {
            Error::new(ErrorKind::NoRoute, format_args!("the broker {name} has no address"))
        })?;
        Ok(Self { client: client.clone(), name, address: address.into() })
    }

    /// Sorted by cluster, name and id.
    pub(crate) async fn all(client: &Client) -> Result<Vec<Registered>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            broker_addr_table: BTreeMap<String, Entry>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            cluster: String,
            broker_addrs: BTreeMap<i64, String>,
        }

        let reply = client.call_name_server(&Request::new(RequestCode::CLUSTER_INFO)).await?;
        let mut all = Vec::new();
        for (name, entry) in reply.json::<Body>()?.broker_addr_table {
            for (id, address) in entry.broker_addrs {
                let broker = Self { client: client.clone(), name: name.clone(), address };
                all.push(Registered { cluster: entry.cluster.clone(), id, broker });
            }
        }
        all.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        Ok(all)
    }

    /// Its version, rates and so on, by Apache's names.
    pub(crate) async fn figures(&self) -> Result<BTreeMap<String, String>, Error> {
        #[derive(Deserialize)]
        struct Body {
            table: BTreeMap<String, String>,
        }
        Ok(self.ask(Request::new(RequestCode::RUNTIME_INFO)).await?.json::<Body>()?.table)
    }

    /// The timers, retries among them, and the half messages that wait. Only RingMQ tells.
    pub(crate) async fn held_counts(&self) -> Result<[u64; 2], Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            timers: u64,
            half_messages: u64,
        }
        let body: Body = self.ask(Request::new(RequestCode::HELD_COUNTS)).await?.json()?;
        Ok([body.timers, body.half_messages])
    }

    /// For each of Apache's delay levels, the next offset to deliver from its queue.
    pub(crate) async fn delay_offsets(&self) -> Result<BTreeMap<u32, u64>, Error> {
        self.table(RequestCode::DELAY_OFFSETS).await
    }

    async fn table<T: DeserializeOwned>(&self, code: RequestCode) -> Result<T, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<T> {
            offset_table: T,
        }
        Ok(self.ask(Request::new(code)).await?.json::<Body<T>>()?.offset_table)
    }

    async fn call(&self, request: Request) -> Result<Reply, Error> {
        self.client.call(&self.address, &request).await
    }

    async fn ask(&self, request: Request) -> Result<Reply, Error> {
        self.call(request).await?.ok()
    }

    /// The topic, the queue and the value of each entry.
    fn offset_table<T: DeserializeOwned>(
        &self,
        reply: Reply,
    ) -> Result<Vec<(String, Queue, T)>, Error> {
        let entries = queue_map::read(&reply.ok()?.body, "offsetTable").and_then(|entries| {
            let entries = entries.into_iter().map(|(key, value)| {
                Some((
                    key.topic,
                    Queue::new(&key.broker_name, key.queue_id.try_into().ok()?),
                    value,
                ))
            });
            entries.collect()
        });
        entries.ok_or_else(|| {
            Error::malformed(format_args!("cannot read the offsets of {}", self.address))
        })
    }
}
