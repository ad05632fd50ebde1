//! The settings of a broker, and of its topics and groups.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Node, Result};
use crate::client::Error;
use crate::client::request::Request;
use crate::message::names::TEMPLATE_TOPIC;
use crate::message::perm::WRITE;
use crate::protocol::bodies::GroupConfig;
use crate::protocol::{RequestCode, Status};

// Bits of a topic's `topicSysFlag`, which brokers store and do not act on. These bits let the one
// request that drains a topic also record how to undo that.
const DRAINED: i32 = 1 << 16;
const OTHERWISE_WRITABLE: i32 = 1 << 17;

/// The member of a reply that lists groups, and the field that has their number.
const GROUP_TABLE: [&str; 2] = ["subscriptionGroupTable", "totalGroupNum"];

pub(super) type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TopicSettings {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    /// The permission that applies once the topic is not drained.
    pub perm: u8,
    pub topic_filter_type: Option<String>,
    #[serde(default)]
    pub topic_sys_flag: i32,
    #[serde(default)]
    pub order: bool,
    #[serde(default)]
    pub attributes: Attributes,
    /// The broker has the topic without the write bit, whatever `perm` says.
    #[serde(skip)]
    pub is_drained: bool,
}

impl TopicSettings {
    pub(crate) fn new(queues: u32, perm: u8) -> Self {
        Self { read_queue_nums: queues, write_queue_nums: queues, perm, ..Self::default() }
    }

    fn without_marks(self) -> Self {
        let flag = self.topic_sys_flag;
        // Another tool may have given the write bit back.
        let is_drained = flag & DRAINED != 0 && self.perm & WRITE == 0;
        let withheld = if is_drained && flag & OTHERWISE_WRITABLE != 0 { WRITE } else { 0 };
        let topic_sys_flag = flag & !(DRAINED | OTHERWISE_WRITABLE);
        Self { perm: self.perm | withheld, topic_sys_flag, is_drained, ..self }
    }

    /// The `perm` and the `topicSysFlag` to store.
    fn marked(&self) -> (u8, i32) {
        match (self.is_drained, self.perm & WRITE) {
            (false, _) => (self.perm, self.topic_sys_flag),
            (true, 0) => (self.perm, self.topic_sys_flag | DRAINED),
            (true, _) => (self.perm & !WRITE, self.topic_sys_flag | DRAINED | OTHERWISE_WRITABLE),
        }
    }
}

/// The form in which brokers take a change of attributes: `+key` with a value, or `-key`.
fn edits(old: &Attributes, new: &Attributes) -> Attributes {
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    let set = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let set = set.map(|(key, value)| (format!("+{key}"), value.clone()));
    removed.map(|key| (format!("-{key}"), String::new())).chain(set).collect()
}

impl Node {
    /// The broker's configuration, by Apache's names.
    pub(crate) async fn config(&self) -> Result<BTreeMap<String, String>> {
        let reply = self.ask(Request::new(RequestCode::BROKER_CONFIG)).await?;
        let text = String::from_utf8_lossy(&reply.body);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub(crate) async fn set_config(&self, key: &str, value: &str) -> Result<()> {
        let request = Request::new(RequestCode::SET_BROKER_CONFIG);
        self.ask(request.body(format!("{key}={value}\n"))).await.map(drop)
    }

    pub(crate) async fn topic_settings(&self, topic: &str) -> Result<TopicSettings> {
        let request = Request::new(RequestCode::TOPIC_CONFIG).field("topic", topic);
        let reply = self.call(request.field("lo", false)).await?;
        if reply.status != Status::NOT_SUPPORTED {
            return reply.ok()?.json().map(TopicSettings::without_marks);
        }
        // Apache's 4.9 offers only all of them at once.
        let found = self.all_topic_settings().await?.remove(topic);
        found.ok_or_else(|| Error::refused(&self.address, Status::NO_TOPIC, "no such topic"))
    }

    pub(crate) async fn all_topic_settings(&self) -> Result<BTreeMap<String, TopicSettings>> {
        let names = ["topicConfigTable", "totalTopicNum"];
        let request = Request::new(RequestCode::ALL_TOPIC_CONFIGS);
        let all = self.whole_table::<TopicSettings>(request, names).await?;
        Ok(all.into_iter().map(|(name, it)| (name, it.without_marks())).collect())
    }

    /// Leaves the topic's attributes as they are.
    pub(crate) async fn put_topic(&self, topic: &str, settings: &TopicSettings) -> Result<()> {
        self.replace_topic(topic, &settings.attributes, settings).await
    }

    /// `old` are the attributes that the topic has on the broker.
    pub(crate) async fn replace_topic(
        &self,
        topic: &str,
        old: &Attributes,
        settings: &TopicSettings,
    ) -> Result<()> {
        let (perm, flag) = settings.marked();
        let edits = edits(old, &settings.attributes).into_iter();
        let edits = edits.map(|(key, it)| if it.is_empty() { key } else { format!("{key}={it}") });
        let request = Request::new(RequestCode::PUT_TOPIC)
            .field("topic", topic)
            .field("defaultTopic", TEMPLATE_TOPIC)
            .field("readQueueNums", settings.read_queue_nums)
            .field("writeQueueNums", settings.write_queue_nums)
            .field("perm", perm)
            .field("topicFilterType", settings.topic_filter_type.as_deref().unwrap_or("SINGLE_TAG"))
            .field("topicSysFlag", flag)
            .field("order", settings.order)
            .field("attributes", Vec::from_iter(edits).join(","));
        self.ask(request).await.map(drop)
    }

    pub(crate) async fn all_group_settings(&self) -> Result<BTreeMap<String, GroupConfig>> {
        self.whole_table(Request::new(RequestCode::ALL_GROUP_CONFIGS), GROUP_TABLE).await
    }

    /// RingMQ's broker lists only this group, and Apache's lists them all.
    pub(super) async fn listed_group(&self, group: &str) -> Result<Option<GroupConfig>> {
        let request = Request::new(RequestCode::ALL_GROUP_CONFIGS).field("onlyGroup", group);
        Ok(self.whole_table(request, GROUP_TABLE).await?.remove(group))
    }

    /// The question creates a group that does not exist.
    pub(crate) async fn group_config(&self, group: &str) -> Result<GroupConfig> {
        let reply =
            self.call(Request::new(RequestCode::GROUP_CONFIG).field("group", group)).await?;
        if reply.status != Status::NOT_SUPPORTED {
            return reply.ok()?.json();
        }
        // Apache's 4.9 offers only all of them at once.
        let found = self.listed_group(group).await?;
        found.ok_or_else(|| Error::refused(&self.address, Status::NO_GROUP, "no such group"))
    }

    /// `old` are the attributes that the group has on the broker.
    pub(crate) async fn replace_group(&self, old: &Attributes, group: &GroupConfig) -> Result<()> {
        let group = GroupConfig { attributes: edits(old, &group.attributes), ..group.clone() };
        self.ask(Request::new(RequestCode::PUT_GROUP).json(&json!(group))).await.map(drop)
    }

    /// Apache's broker can give a table in pages, and a part must not pass for all of it.
    async fn whole_table<T: DeserializeOwned>(
        &self,
        request: Request,
        [member, total_field]: [&str; 2],
    ) -> Result<BTreeMap<String, T>> {
        let reply = self.ask(request).await?;
        let table: BTreeMap<_, _> = reply.member(member)?;
        match (table.len(), reply.field::<usize>(total_field), &self.address) {
            (given, Ok(total), server) if total > given => Err(Error::malformed(format_args!(
                "{server} listed only {given} of {total} entries; try again"
            ))),
            _ => Ok(table),
        }
    }
}
