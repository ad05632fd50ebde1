//! The settings of topics and groups, as tools write them and read them back.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::versioned;
use crate::broker::Config;
use crate::broker::api::Error;
use crate::broker::features::topics;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::message::Timestamp;
use crate::message::names::{self, attribute};
use crate::protocol::bodies::GroupConfig;
use crate::protocol::retry_policy::GroupRetryPolicy;
use crate::protocol::{Command, Refusal};
use crate::store::catalog::{Group, GroupNotes, Topic};

const MAX_POLICY_BYTES: usize = 512;
const PRIORITY_FACTOR: &str = "priority.factor";

pub async fn put_topic(catalog: &CatalogService, request: &Command<'_>) -> Served {
    let topic = Topic {
        name: names::topic(request.field("topic").unwrap_or_default())?.into(),
        read_queues: request.int("readQueueNums")?,
        write_queues: request.int("writeQueueNums")?,
        perm: request.int("perm")?,
        sys_flag: request.int_or("topicSysFlag", 0)?,
        ordered: request.bool_or("order", false),
        multi_tag: request.field("topicFilterType") == Some(b"MULTI_TAG"),
        ..Topic::default()
    };
    catalog.put_topic(topic, request.text("attributes").unwrap_or_default()).await?;
    Ok(Response::default())
}

pub async fn delete_topic(catalog: &CatalogService, request: &Command<'_>) -> Served {
    catalog.delete_topic(names::topic(request.bytes("topic")?)?).await?;
    Ok(Response::default())
}

pub fn topic_config(catalog: &CatalogService, request: &Command) -> Served {
    Ok(Response::json(describe_topic(&*catalog.topic(request.text("topic")?)?)))
}

pub fn all_topic_configs(catalog: &CatalogService) -> Response {
    let entry = |topic: &Topic| format!("{}:{}", json!(topic.name), describe_topic(topic));
    versioned(catalog, "", "topicConfigTable", catalog.current().topics().map(|it| entry(it)))
}

pub fn system_topics(config: &Config) -> Response {
    let built_in = topics::built_in(&config.cluster, &config.name).into_iter().map(|it| it.name);
    Response::json(json!({ "topicList": BTreeSet::from_iter(built_in) }))
}

pub async fn put_group(catalog: &CatalogService, request: &Command<'_>) -> Served {
    let config: GroupConfig = request.json_body("a group's settings")?;
    let group = Group {
        may_consume: config.consume_enable,
        may_broadcast: config.consume_broadcast_enable,
        notify_members: config.notify_consumer_ids_changed_enable,
        retry_queues: config.retry_queue_nums.max(0) as u32,
        max_retries: config.retry_max_times,
        notes: notes(&config)?,
        ..topics::usual_group(&config.group_name, Timestamp::now())
    };
    let edit = |group: &mut Group| edit_attributes(group, &config.attributes);
    catalog.edit(|it| topics::put_group_with(it, group.clone(), edit)).await?;
    Ok(Response::default())
}

pub async fn delete_group(catalog: &CatalogService, request: &Command<'_>) -> Served {
    let name = names::group(request.bytes("groupName")?)?;
    // The second is the field's name in 4.9.
    let clean = request.bool_or("cleanOffset", request.bool_or("removeOffset", false));
    catalog.edit(|it| topics::delete_group(it, name, !clean)).await?;
    Ok(Response::default())
}

pub async fn group_config(catalog: &CatalogService, request: &Command<'_>) -> Served {
    Ok(Response::json(describe_group(&*catalog.group_or_new(request.text("group")?).await?)))
}

/// With `onlyGroup`, the list has that group or none. Unlike [`group_config`], this creates nothing.
pub fn all_group_configs(catalog: &CatalogService, request: &Command) -> Served {
    let (current, others) = (catalog.current(), r#""forbiddenTable":{},"#);
    let entry = |group: &Group| format!("{}:{}", json!(group.name), describe_group(group));
    let groups = match request.field("onlyGroup") {
        Some(_) => Vec::from_iter(current.group(request.text("onlyGroup")?)),
        None => current.groups().collect(),
    };
    Ok(versioned(catalog, others, "subscriptionGroupTable", groups.into_iter().map(|it| entry(it))))
}

/// Each key of `edits` has a sign: `+` to set the attribute, and `-` to remove it. A key without one
/// comes from a tool that sends back what it has read.
fn edit_attributes(group: &mut Group, edits: &BTreeMap<String, String>) -> Result<(), Error> {
    let mut settings = group.pop_settings();
    for (key, value) in edits {
        match (key.strip_prefix('-'), key.strip_prefix('+').unwrap_or(key)) {
            (Some(PRIORITY_FACTOR), _) => settings.priority_factor = None,
            (Some(attribute::READ_LIMIT), _) => group.set_read_limit(None),
            (Some(_), _) => {}
            (None, name @ attribute::READ_LIMIT) => {
                group.set_read_limit(topics::parse_attribute(name, Some(value))?)
            }
            (None, PRIORITY_FACTOR) => {
                let why = || {
                    Error::invalid(format_args!(
                        "{PRIORITY_FACTOR} is {value:?}, not from 0 to 100"
                    ))
                };
                settings.priority_factor =
                    Some(value.parse().ok().filter(|it| *it <= 100).ok_or_else(why)?);
            }
            (None, name) if name.starts_with("lite.") => return Err(topics::no_lite_topics()),
            _ => {
                return Err(Error::failed(format_args!(
                    "the group attribute {key:?} is not supported"
                )));
            }
        }
    }
    group.set_pop_settings(&settings);
    Ok(())
}

fn notes(config: &GroupConfig) -> Result<GroupNotes, Refusal> {
    let policy = &config.group_retry_policy;
    let is_own = policy.is_object() && *policy != GroupConfig::default().group_retry_policy;
    if is_own && let Err(why) = GroupRetryPolicy::deserialize(policy) {
        return Err(Refusal::invalid(format_args!("groupRetryPolicy is malformed: {why}")));
    }
    let retry_policy = is_own.then(|| policy.to_string());
    if retry_policy.as_ref().is_some_and(|text| text.len() > MAX_POLICY_BYTES) {
        let remark = format_args!("groupRetryPolicy has a limit of {MAX_POLICY_BYTES} bytes");
        return Err(Refusal::invalid(remark));
    }
    Ok(GroupNotes {
        from_min: config.consume_from_min_enable,
        orderly: config.consume_message_orderly,
        timeout_minutes: config.consume_timeout_minute,
        usual_replica: config.broker_id,
        backlog_replica: config.which_broker_when_consume_slowly,
        sys_flag: config.group_sys_flag,
        retry_policy,
    })
}

fn describe_topic(topic: &Topic) -> Value {
    let mut attributes = topic.attributes.clone();
    attributes.extend(shown(attribute::RETENTION, topic.retention()));
    attributes.extend(shown(attribute::SEND_LIMIT, topic.send_limit()));
    json!({
        "attributes": attributes,
        "order": topic.ordered,
        "perm": topic.perm,
        "readQueueNums": topic.read_queues,
        "topicFilterType": if topic.multi_tag { "MULTI_TAG" } else { "SINGLE_TAG" },
        "topicName": topic.name,
        "topicSysFlag": topic.sys_flag,
        "writeQueueNums": topic.write_queues,
    })
}

fn describe_group(group: &Group) -> Value {
    let (notes, usual) = (&group.notes, GroupConfig::default());
    let policy = notes.retry_policy.as_ref().and_then(|text| serde_json::from_str(text).ok());
    let factor = shown(PRIORITY_FACTOR, group.pop_settings().priority_factor);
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
        attributes: factor
            .into_iter()
            .chain(shown(attribute::READ_LIMIT, group.read_limit()))
            .collect(),
    })
}

fn shown(attribute: &str, value: Option<impl ToString>) -> Option<(String, String)> {
    value.map(|it| (attribute.into(), it.to_string()))
}
