//! The settings of topics and groups, as tools read them back.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Control, Served, join};
use crate::broker::caller::Answer;
use crate::broker::control::requests::json_answer;
use crate::broker::topics;
use crate::message::names;
use crate::protocol::bodies::GroupConfig;
use crate::protocol::{Command, Refusal, Status};
use crate::store::catalog::{Group, Topic};

impl Control {
    pub(super) fn topic_config(&self, command: &Command) -> Served {
        Ok(json_answer(&topic_config(&*self.topic(command.text("topic")?)?)))
    }

    pub(super) fn all_topic_configs(&self) -> Answer {
        let catalog = self.exchange.catalog.load();
        let entry = |topic: &Topic| format!("{}:{}", json!(topic.name), topic_config(topic));
        self.versioned("", "topicConfigTable", catalog.topics().map(|topic| entry(topic)))
    }

    pub(super) fn system_topics(&self) -> Answer {
        let built_in = topics::built_in(&self.config).into_iter().map(|topic| topic.name);
        json_answer(&json!({ "topicList": BTreeSet::from_iter(built_in) }))
    }

    pub(super) async fn group_config(&self, command: &Command<'_>) -> Served {
        Ok(json_answer(&group_config(&*self.group(command.text("group")?).await?)))
    }

    pub(super) fn all_group_configs(&self) -> Answer {
        let catalog = self.exchange.catalog.load();
        let entry = |group: &Group| format!("{}:{}", json!(group.name), group_config(group));
        let entries = catalog.groups().map(|group| entry(group));
        self.versioned(r#""forbiddenTable":{},"#, "subscriptionGroupTable", entries)
    }

    pub(super) async fn delete_group(&self, command: &Command<'_>) -> Served {
        let name = names::group(command.bytes("groupName")?)?;
        // The second is its name in 4.9.
        let clean = command.bool_or("cleanOffset", command.bool_or("removeOffset", false));
        self.editor.edit(|catalog| topics::delete_group(catalog, name, !clean)).await?;
        Ok(Answer::Done)
    }

    pub(super) fn known_group(&self, name: &str) -> Result<Arc<Group>, Refusal> {
        let remark = format!("group {name} does not exist");
        let group = self.exchange.catalog.load().group(name).cloned();
        group.ok_or_else(|| Refusal::new(Status::NO_GROUP, remark))
    }

    /// The shape of Apache's files of settings and offsets: a version, `others`, and one table.
    pub(super) fn versioned(
        &self,
        others: &str,
        table: &str,
        entries: impl IntoIterator<Item = String>,
    ) -> Answer {
        let (version, entries) = (json!(self.editor.version.get()), join(entries));
        Answer::Body(
            format!(r#"{{"dataVersion":{version},{others}"{table}":{{{entries}}}}}"#).into(),
        )
    }
}

fn topic_config(topic: &Topic) -> Value {
    json!({
        "attributes": topic.attributes,
        "order": topic.ordered,
        "perm": topic.perm,
        "readQueueNums": topic.read_queues,
        "topicFilterType": if topic.multi_tag { "MULTI_TAG" } else { "SINGLE_TAG" },
        "topicName": topic.name,
        "topicSysFlag": topic.sys_flag,
        "writeQueueNums": topic.write_queues,
    })
}

fn group_config(group: &Group) -> Value {
    let (notes, usual) = (&group.notes, GroupConfig::default());
    let policy = notes.retry_policy.as_ref().and_then(|text| serde_json::from_str(text).ok());
    json!(GroupConfig {
        group_name: group.name.to_string(),
        consume_enable: group.may_consume,
        consume_broadcast_enable: group.may_broadcast,
        notify_consumer_ids_changed_enable: group.notify_members,
        retry_queue_nums: group.retry_queues as i32,
        retry_max_times: group.max_retries,
        consume_from_min_enable: notes.from_min,
        consume_message_orderly: notes.orderly,
        consume_timeout_minute: notes.timeout_minutes,
        broker_id: notes.usual_replica,
        which_broker_when_consume_slowly: notes.backlog_replica,
        group_sys_flag: notes.sys_flag,
        group_retry_policy: policy.unwrap_or(usual.group_retry_policy),
        attributes: usual.attributes,
    })
}
