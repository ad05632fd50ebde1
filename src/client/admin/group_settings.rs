//! Creates, changes and deletes a group, on all its brokers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::cluster::{Cluster, Outcomes, gather, masters, readers};
use super::group::is_system_group;
use super::node::{Node, Result};
use super::topic::NewTopic;
use crate::client::Error;
use crate::message::names::{self, attribute::READ_LIMIT};
use crate::protocol::bodies::GroupConfig;
use crate::protocol::retry_policy::{Backoff, GroupRetryPolicy};

/// The settings of a group that people choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    pub may_consume: bool,
    pub may_broadcast: bool,
    /// How often a message is tried again before it is a dead letter.
    pub max_retries: i32,
    /// gRPC consumers get each message group in order.
    pub is_fifo: bool,
    /// How long a gRPC push consumer waits before each retry.
    pub backoff: Backoff,
    /// On each broker, such as `20000/s`.
    pub read_limit: Option<String>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self::from(&GroupConfig::default())
    }
}

impl From<&GroupConfig> for GroupSettings {
    fn from(config: &GroupConfig) -> Self {
        Self {
            may_consume: config.consume_enable,
            may_broadcast: config.consume_broadcast_enable,
            max_retries: config.retry_max_times,
            is_fifo: config.consume_message_orderly,
            backoff: GroupRetryPolicy::deserialize(&config.group_retry_policy)
                .unwrap_or_default()
                .into(),
            read_limit: config.attributes.get(READ_LIMIT).cloned(),
        }
    }
}

#[cfg(feature = "server")]
impl Backoff {
    /// Reads times such as `1s 30s 5m`.
    pub(crate) fn parse(text: &str) -> std::result::Result<Self, String> {
        const MAX_STEPS: usize = 32;
        let step = |word| match crate::display::times::duration(word)?.as_millis() as u64 {
            millis @ 1..=43_200_000 => Ok(millis),
            _ => Err(format!("{word} is not from 1ms to 12h")),
        };
        let words =
            text.split(|it: char| it == ',' || it.is_whitespace()).filter(|it| !it.is_empty());
        let steps = words.map(step).collect::<std::result::Result<Vec<_>, _>>()?;
        match steps.len() {
            1..=MAX_STEPS => Ok(Self::Steps(steps)),
            _ => Err(format!("write 1 to {MAX_STEPS} times, as in '1s 30s 5m'")),
        }
    }

    pub(crate) fn text(&self) -> String {
        let time = |millis: &u64| {
            crate::display::times::in_one_unit(std::time::Duration::from_millis(*millis))
        };
        match self {
            Self::Steps(steps) => Vec::from_iter(steps.iter().map(time)).join(" "),
            Self::Exponential(it) => {
                format!("{}, times {} up to {}", time(&it.initial), it.multiplier, time(&it.max))
            }
        }
    }
}

impl GroupSettings {
    /// The first delivery, and the retries.
    pub(crate) fn attempts(&self) -> u32 {
        self.max_retries.max(0).unsigned_abs() + 1
    }

    fn over(self, mut old: GroupConfig) -> GroupConfig {
        if self.backoff != Self::from(&old).backoff {
            old.group_retry_policy = json!(GroupRetryPolicy::from(self.backoff));
        }
        old.attributes.remove(READ_LIMIT);
        old.attributes.extend(self.read_limit.map(|rate| (READ_LIMIT.into(), rate)));
        GroupConfig {
            consume_message_orderly: self.is_fifo,
            consume_enable: self.may_consume,
            consume_broadcast_enable: self.may_broadcast,
            retry_max_times: self.max_retries,
            ..old
        }
    }
}

/// A group that has no members, and whose masters all answer.
pub(crate) struct Deletion<'a> {
    name: &'a str,
    masters: Vec<&'a Node>,
    pub dead_letters: u64,
}

#[cfg(feature = "server")]
impl Deletion<'_> {
    /// What goes with the group. The words go on from its name.
    pub(crate) fn along(&self) -> String {
        let letters = crate::display::format::counted(self.dead_letters, "dead letter");
        format!("with its offsets, its retries and {letters}")
    }
}

impl Cluster {
    /// On every broker of the cluster that lacks it. Returns their names.
    pub(crate) async fn create_group(
        &self,
        name: &str,
        cluster: Option<&str>,
        settings: GroupSettings,
    ) -> Result<Vec<String>> {
        let (mut lacking, mut outcomes) = (Vec::new(), Outcomes::default());
        for node in masters(self.chosen_brokers(&NewTopic { cluster, ..NewTopic::default() })?)? {
            lacking.extend((node.has_group(name).await? != Some(true)).then_some(node));
        }
        let new = settings.over(GroupConfig { group_name: name.into(), ..GroupConfig::default() });
        for node in &lacking {
            outcomes.note(&node.name, node.replace_group(&BTreeMap::new(), &new).await);
        }
        outcomes.conclude().map(|()| lacking.iter().map(|it| it.name.clone()).collect())
    }

    /// By the broker's name. It is refused unless the group's masters all answer.
    pub(crate) async fn group_settings(&self, name: &str) -> Result<Vec<(String, GroupSettings)>> {
        let mut all = Vec::new();
        for node in masters(self.brokers_with_group(name).await?)? {
            all.push((node.name.clone(), (&node.group_config(name).await?).into()));
        }
        Ok(all)
    }

    /// As the first broker has them that has the group, and answers.
    pub(crate) async fn any_group_settings(&self, name: &str) -> Option<GroupSettings> {
        let nodes = readers(self.brokers_with_group(name).await.ok()?).0;
        Some((&nodes.first()?.group_config(name).await.ok()?).into())
    }

    pub(crate) async fn update_group(
        &self,
        name: &str,
        edit: impl Fn(GroupSettings) -> GroupSettings,
    ) -> Result<()> {
        let mut outcomes = Outcomes::default();
        for node in masters(self.brokers_with_group(name).await?)? {
            let updating = async {
                let old = node.group_config(name).await?;
                node.replace_group(&old.attributes, &edit((&old).into()).over(old.clone())).await
            };
            outcomes.note(&node.name, updating.await);
        }
        outcomes.conclude()
    }

    pub(crate) async fn plan_group_deletion<'a>(&'a self, name: &'a str) -> Result<Deletion<'a>> {
        let masters = masters(self.brokers_with_group(name).await?)?;
        if is_system_group(name) {
            let text = format_args!("{name} is one of the broker's own groups, which tools need");
            return Err(Error::invalid(text));
        }
        let members = Vec::from_iter(self.group(name).await?.members.into_keys()).join(", ");
        if !members.is_empty() {
            return Err(Error::invalid(format_args!(
                "{name} has members, which would bring it back; stop them first: {members}"
            )));
        }
        Ok(Deletion { name, masters, dead_letters: self.count_dead_letters(name).await? })
    }

    /// Deletes a group with its offsets, retries and dead letters.
    pub(crate) async fn delete_group(
        &self,
        Deletion { name, masters, .. }: Deletion<'_>,
    ) -> Result<()> {
        let topics = [names::retry_topic, names::dead_letter_topic, names::handled_topic];
        let (topics, mut outcomes) = (topics.map(|topic| topic(name)), Outcomes::default());
        for node in masters {
            // The group goes last, so that a run that fails half-way can be repeated.
            let deleting = async {
                gather(topics.iter().map(|topic| node.delete_topic(topic))).await?;
                node.delete_group(name).await
            };
            outcomes.note(&node.name, deleting.await);
        }
        self.delete_routes(&topics, outcomes).await
    }
}
