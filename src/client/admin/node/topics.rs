//! Topics: their routes, and what their queues hold.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Node, Result};
use crate::client::request::Request;
use crate::client::route::Route;
use crate::client::{Client, Queue};
use crate::message::Timestamp;
use crate::protocol::{RequestCode, Status};

/// The messages that a queue retains.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Extent {
    pub min_offset: u64,
    pub max_offset: u64,
    last_update_timestamp: i64,
}

impl Extent {
    pub(crate) fn messages(&self) -> u64 {
        self.max_offset.saturating_sub(self.min_offset)
    }

    pub(crate) fn last_stored_at(&self) -> Option<Timestamp> {
        u64::try_from(self.last_update_timestamp).ok().filter(|&time| time > 0).map(Timestamp)
    }
}

impl Client {
    /// With the topics of the system, of retries and of dead letters.
    pub(crate) async fn topics_at(&self, server: &str) -> Result<Vec<String>> {
        self.call(server, &Request::new(RequestCode::ALL_TOPICS)).await?.ok()?.member("topicList")
    }

    /// The route as this one name server has it. Empty for a topic that it does not know.
    pub(crate) async fn route_at(&self, server: &str, topic: &str) -> Result<Route> {
        let request = Request::new(RequestCode::ROUTE).field("topic", topic);
        match self.call(server, &request).await? {
            reply if reply.status == Status::NO_TOPIC => Ok(Route::default()),
            reply => Route::parse(&reply.ok()?),
        }
    }
}

impl Node {
    /// It succeeds if the broker does not have the topic.
    pub(crate) async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.ask(Request::new(RequestCode::DELETE_TOPIC).field("topic", topic)).await.map(drop)
    }

    /// When the oldest message of a queue was stored.
    pub(crate) async fn earliest_time(&self, topic: &str, queue: u32) -> Result<Timestamp> {
        let request = Request::new(RequestCode::EARLIEST_STORE_TIME).field("topic", topic);
        let time: i64 = self.ask(request.field("queueId", queue)).await?.field("timestamp")?;
        Ok(Timestamp(time.try_into().unwrap_or(0)))
    }

    /// The extent of each queue. Empty for a topic that the broker does not have.
    pub(crate) async fn extents(&self, topic: &str) -> Result<BTreeMap<Queue, Extent>> {
        let reply = self.call(Request::new(RequestCode::TOPIC_STATS).field("topic", topic)).await?;
        if reply.status == Status::NO_TOPIC {
            return Ok(BTreeMap::new());
        }
        Ok(self.offset_table(reply)?.into_iter().map(|(_, queue, it)| (queue, it)).collect())
    }

    /// The minimum or the maximum offset of each queue, as `code` says, even of a queue that its
    /// topic's settings do not count.
    pub(crate) async fn queue_bounds(
        &self,
        code: RequestCode,
        queues: &[(&str, u32)],
    ) -> Result<Vec<u64>> {
        const IN_FLIGHT: usize = 128;
        let send = |(topic, queue): &(&str, u32)| {
            let request = Request::new(code).field("topic", topic).field("queueId", queue);
            self.client.call(&self.address, &request)
        };
        let mut bounds = Vec::new();
        for reply in queues.chunks(IN_FLIGHT).flat_map(|it| Vec::from_iter(it.iter().map(send))) {
            bounds.push(reply.await?.ok()?.field::<i64>("offset")?.try_into().unwrap_or(0));
        }
        Ok(bounds)
    }

    /// The groups that subscribe to the topic, or have offsets in it.
    pub(crate) async fn groups_of(&self, topic: &str) -> Result<Vec<String>> {
        let request = Request::new(RequestCode::GROUPS_OF_TOPIC).field("topic", topic);
        self.ask(request).await?.member("groupList")
    }
}
