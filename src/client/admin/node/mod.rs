//! The requests to one node, in the shapes that Apache's tools give them.

#[cfg(feature = "server")]
mod accounts;
mod deferred;
mod groups;
mod messages;
mod settings;
mod topics;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

pub(crate) use self::deferred::{Deferred, DeferredId, DeferredKind};
pub(crate) use self::groups::{
    AllOffsets, Member, Offsets, Position, Subscription, Unacknowledged, terms,
};
pub(crate) use self::messages::Search;
pub(crate) use self::settings::TopicSettings;
pub(crate) use self::topics::Extent;
use crate::client::request::{Reply, Request};
use crate::client::{Client, Error, Queue};
pub(crate) use crate::message::names::TOOLS_GROUP;
#[cfg(feature = "server")]
use crate::metrics::Measurements;
use crate::protocol::bodies::MessageQueue;
use crate::protocol::{RequestCode, Status, queue_map};

pub(super) type Result<T> = std::result::Result<T, Error>;

/// `None` for an answer that the access rules withhold.
pub(super) fn if_allowed<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.status() == Some(Status::NO_PERMISSION) => Ok(None),
        answer => answer.map(Some),
    }
}

/// One broker process, and the requests that can be made of it.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    client: Client,
    pub name: String,
    pub address: String,
    is_optional: bool,
}

impl Node {
    pub(crate) fn new(client: &Client, name: &str, address: &str) -> Self {
        Self {
            client: client.clone(),
            name: name.into(),
            address: address.into(),
            is_optional: false,
        }
    }

    /// For questions that a tool can do without. RingMQ does not count it as a denial when it
    /// withholds such an answer, unless the signature is wrong.
    pub(super) fn optional(&self) -> Self {
        Self { is_optional: true, ..self.clone() }
    }

    /// Fails for a RingMQ master that waits for a slave and has none, as far as the account may know.
    /// Such a master would store a change, and neither confirm nor show it.
    pub(crate) async fn check_has_slave(&self) -> Result<()> {
        let reply = self.optional().ask(Request::new(RequestCode::REPLICA_STATE)).await;
        let Ok(report) = reply.and_then(|it| it.json::<serde_json::Value>()) else { return Ok(()) };
        let mut slaves = report["slaves"].as_array().into_iter().flatten();
        if report["replication"] != "sync" || slaves.any(|it| it["is_in_step"] == true) {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::invalid(format_args!(
            "nothing was changed, because {name} has no slave to wait for; start one, or run \
             `ringmq cluster go-alone {name}`"
        )))
    }

    /// Succeeds if the node answers, and says whether its access rules let this client in. Every
    /// account may make this request, which changes nothing.
    pub(super) async fn probe(&self) -> Result<bool> {
        let request = Request::new(RequestCode::UNREGISTER_CLIENT).field("clientID", "ringmq");
        Ok(self.call(request).await?.status == Status::SUCCESS)
    }

    /// Every entry of one of RingMQ's lists. `None` if the node has no such list for this account.
    pub(super) async fn summaries<T: DeserializeOwned>(
        &self,
        code: RequestCode,
    ) -> Result<Option<Vec<T>>> {
        let (mut all, mut next) = (Vec::new(), Some(0u32));
        while let Some(from) = next {
            let reply = self.call(Request::new(code).field("from", from)).await?;
            if matches!(reply.status, Status::NOT_SUPPORTED | Status::NO_PERMISSION) {
                return Ok(None);
            }
            let reply = reply.ok()?;
            for entry in serde_json::Deserializer::from_slice(&reply.body).into_iter() {
                all.push(
                    entry.map_err(|it| Error::malformed(format_args!("{}: {it}", self.address)))?,
                );
            }
            next = reply.field("next").ok().filter(|next| *next > from);
        }
        Ok(Some(all))
    }

    /// The broker's version, rates and so on, by Apache's names.
    pub(crate) async fn figures(&self) -> Result<BTreeMap<String, String>> {
        self.member(RequestCode::RUNTIME_INFO, "table").await
    }

    /// Each thread's name, and its histograms since the broker started. Only RingMQ answers.
    #[cfg(feature = "server")]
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
        let request = if self.is_optional { request.field("isOptional", true) } else { request };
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
