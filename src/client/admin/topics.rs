//! Topics: their settings, and what their queues hold.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Broker;
use crate::client::request::Request;
use crate::client::{Client, Error, Queue};
use crate::message::Timestamp;
use crate::message::names::TEMPLATE_TOPIC;
use crate::protocol::{RequestCode, Status};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicSettings {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
    pub topic_filter_type: Option<String>,
    #[serde(default)]
    pub topic_sys_flag: i32,
    #[serde(default)]
    pub order: bool,
}

/// The messages that a queue retains.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extent {
    pub min_offset: u64,
    pub max_offset: u64,
    last_update_timestamp: i64,
}

impl Extent {
    pub fn messages(&self) -> u64 {
        self.max_offset.saturating_sub(self.min_offset)
    }

    pub fn last_stored_at(&self) -> Option<Timestamp> {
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
    pub async fn topic_settings(&self, topic: &str) -> Result<TopicSettings, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct All {
            topic_config_table: BTreeMap<String, TopicSettings>,
        }
        let request = Request::new(RequestCode::TOPIC_CONFIG).field("topic", topic);
        let reply = self.call(request.field("lo", false)).await?;
        if reply.status != Status::NOT_SUPPORTED {
            return reply.ok()?.json();
        }
        // Apache's 4.9 offers only all of them at once.
        let mut all: All = self.ask(Request::new(RequestCode::ALL_TOPIC_CONFIGS)).await?.json()?;
        let found = all.topic_config_table.remove(topic);
        found.ok_or_else(|| Error::refused(&self.address, Status::NO_TOPIC, "no such topic"))
    }

    pub async fn put_topic(&self, topic: &str, settings: &TopicSettings) -> Result<(), Error> {
        let request = Request::new(RequestCode::PUT_TOPIC)
            .field("topic", topic)
            .field("defaultTopic", TEMPLATE_TOPIC)
            .field("readQueueNums", settings.read_queue_nums)
            .field("writeQueueNums", settings.write_queue_nums)
            .field("perm", settings.perm)
            .field("topicFilterType", settings.topic_filter_type.as_deref().unwrap_or("SINGLE_TAG"))
            .field("topicSysFlag", settings.topic_sys_flag)
            .field("order", settings.order);
        self.ask(request).await.map(drop)
    }

    /// A topic that it does not have is no error.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        self.ask(Request::new(RequestCode::DELETE_TOPIC).field("topic", topic)).await.map(drop)
    }

    /// By queue. Empty for a topic that it does not have.
    pub async fn extents(&self, topic: &str) -> Result<BTreeMap<Queue, Extent>, Error> {
        let reply = self.call(Request::new(RequestCode::TOPIC_STATS).field("topic", topic)).await?;
        if reply.status == Status::NO_TOPIC {
            return Ok(BTreeMap::new());
        }
        Ok(self.offset_table(reply)?.into_iter().map(|(_, queue, it)| (queue, it)).collect())
    }

    /// The groups that subscribe to the topic, or have offsets in it.
    pub async fn groups_of(&self, topic: &str) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            group_list: Vec<String>,
        }
        let request = Request::new(RequestCode::GROUPS_OF_TOPIC).field("topic", topic);
        Ok(self.ask(request).await?.json::<Body>()?.group_list)
    }
}
