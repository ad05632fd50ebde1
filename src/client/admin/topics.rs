//! Topics: their routes, and what their queues hold.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

use super::Broker;
use crate::client::request::Request;
use crate::client::route::Route;
use crate::client::{Client, Error, Queue};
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
    /// Sorted, with the topics of the system, of retries and of dead letters.
    pub(crate) async fn topics(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            topic_list: Vec<String>,
        }
        let reply = self.call_name_server(&Request::new(RequestCode::ALL_TOPICS)).await?;
        let mut topics = reply.json::<Body>()?.topic_list;
        topics.sort();
        Ok(topics)
    }

    /// As this one name server has it. Empty for a topic that it does not know.
    pub(crate) async fn route_at(&self, server: &str, topic: &str) -> Result<Route, Error> {
        let request = Request::new(RequestCode::ROUTE).field("topic", topic);
        match self.call(server, &request).await? {
            reply if reply.status == Status::NO_TOPIC => Ok(Route::default()),
            reply => Route::parse(&reply.ok()?),
        }
    }

    /// Name servers do not talk to each other, so each is told, whatever the others answer.
    pub(crate) async fn delete_route(&self, topic: &str) -> Result<(), Error> {
        let request = Request::new(RequestCode::DELETE_ROUTE).field("topic", topic);
        let mut result = Ok(());
        for server in self.name_servers() {
            let reply = self.call(server, &request).await;
            result = result.and(reply.and_then(|it| it.ok()).map(drop));
        }
        result
    }
}

impl Broker {
    /// A topic that it does not have is no error.
    pub(crate) async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        self.ask(Request::new(RequestCode::DELETE_TOPIC).field("topic", topic)).await.map(drop)
    }

    /// By queue. Empty for a topic that it does not have.
    pub(crate) async fn extents(&self, topic: &str) -> Result<BTreeMap<Queue, Extent>, Error> {
        let reply = self.call(Request::new(RequestCode::TOPIC_STATS).field("topic", topic)).await?;
        if reply.status == Status::NO_TOPIC {
            return Ok(BTreeMap::new());
        }
        Ok(self.offset_table(reply)?.into_iter().map(|(_, queue, it)| (queue, it)).collect())
    }

    /// The offsets that a queue retains, even if its topic's settings do not count it.
    pub(crate) async fn bounds(&self, topic: &str, queue: u32) -> Result<Range<u64>, Error> {
        let offset = async |code| {
            let request = Request::new(code).field("topic", topic).field("queueId", queue);
            Ok::<u64, Error>(
                self.ask(request).await?.field::<i64>("offset")?.try_into().unwrap_or(0),
            )
        };
        Ok(offset(RequestCode::MIN_OFFSET).await?..offset(RequestCode::MAX_OFFSET).await?)
    }

    /// The groups that subscribe to the topic, or have offsets in it.
    pub(crate) async fn groups_of(&self, topic: &str) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            group_list: Vec<String>,
        }
        let request = Request::new(RequestCode::GROUPS_OF_TOPIC).field("topic", topic);
        Ok(self.ask(request).await?.json::<Body>()?.group_list)
    }
}
