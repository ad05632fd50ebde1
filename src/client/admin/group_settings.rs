//! Creates, changes and deletes a group, on all its brokers.

use std::collections::BTreeMap;

use super::cluster::{Cluster, Outcomes, gather, masters};
use super::group::is_system_group;
use super::node::{Node, Result};
use super::topic::NewTopic;
use crate::client::Error;
use crate::message::names;
use crate::protocol::bodies::GroupConfig;

/// The settings of a group that people choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    pub may_consume: bool,
    pub may_broadcast: bool,
    /// How often a message is tried again before it is a dead letter.
    pub max_retries: i32,
}

impl From<&GroupConfig> for GroupSettings {
    fn from(config: &GroupConfig) -> Self {
        Self {
            may_consume: config.consume_enable,
            may_broadcast: config.consume_broadcast_enable,
            max_retries: config.retry_max_times,
        }
    }
}

impl GroupSettings {
    fn over(self, old: GroupConfig) -> GroupConfig {
        GroupConfig {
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

    pub(crate) async fn update_group(&self, name: &str, settings: GroupSettings) -> Result<()> {
        let mut outcomes = Outcomes::default();
        for node in masters(self.brokers_with_group(name).await?)? {
            let updating = async {
                let old = node.group_config(name).await?;
                node.replace_group(&old.attributes, &settings.over(old.clone())).await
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
