//! The rules for creating, changing and deleting topics and groups. Each function looks at the
//! catalog and returns the change to log, if one is needed.

use std::str::FromStr;
use std::sync::Arc;

use crate::broker::api::Error;
use crate::message::names::{self, TEMPLATE_TOPIC, TOOLS_GROUP, TRACE_TOPIC, attribute};
use crate::message::perm::{INHERIT, READ, WRITE};
use crate::message::{GroupId, Timestamp};
use crate::store::catalog::{Catalog, Change, Group, GroupNotes, MAX_QUEUES, Topic};
use crate::store::format::{POP, Tagged};
use crate::store::pop::ConsumeMode;

const MAX_TOPICS: usize = 200_000;
const MAX_GROUPS: usize = 100_000;
/// The topics for which one group can have a consume mode. They are all in the group's record.
const MAX_MODES: usize = 256;

/// A slave numbers the groups that it makes for itself from here, where no master gets.
pub const FIRST_LOCAL_GROUP: GroupId = GroupId(1 << 31);

pub type Decision = Result<Option<Change>, Error>;

pub fn plain_topic(name: &str, queues: u32, perm: u8) -> Topic {
    Topic { name: name.into(), read_queues: queues, write_queues: queues, perm, ..Topic::default() }
}

/// The topics whose routes applications ask for.
pub fn built_in(cluster: &str, broker: &str) -> Vec<Topic> {
    let all = READ | WRITE | INHERIT;
    let topics = [
        plain_topic(TEMPLATE_TOPIC, 8, all),
        plain_topic(cluster, 16, all),
        plain_topic(broker, 1, all),
        plain_topic(&format!("{cluster}_REPLY_TOPIC"), 1, READ | WRITE),
        plain_topic(TRACE_TOPIC, 1, READ | WRITE),
        plain_topic(names::ABANDONED_TOPIC, 1, READ),
    ];
    // A broker may be named after its host, with dots, which no topic can be.
    topics.into_iter().filter(|topic| names::topic(topic.name.as_bytes()).is_ok()).collect()
}

/// Gives the template topic this many queues. Topics that were made from it keep theirs.
pub fn resize_template(catalog: &Catalog, queues: u32) -> Decision {
    let Some(template) = catalog.topic(TEMPLATE_TOPIC) else { return Ok(None) };
    let topic = Topic { read_queues: queues, write_queues: queues, ..Topic::clone(template) };
    write_topic(catalog, topic)
}

/// `queues` is how many of the topic's queues count for the command.
#[inline]
pub fn check_queue(topic: &Topic, queue: u32, queues: u32) -> Result<(), Error> {
    let why = || format!("there is no queue {queue}: topic {} has {queues}", topic.name);
    if queue < queues { Ok(()) } else { Err(Error::InvalidArgument(why())) }
}

#[inline]
pub fn check_may_read(catalog: &Catalog, topic: &Topic, group: &Group) -> Result<(), Error> {
    let forbidden = |what, name, why| Err(Error::Forbidden(format!("{what} {name} {why}")));
    if topic.perm & READ == 0 {
        return forbidden("topic", &topic.name, "is not readable");
    }
    if catalog.permitted(READ) == 0 {
        return forbidden("topic", &topic.name, "is not readable under this brokerPermission");
    }
    if !group.may_consume {
        return forbidden("group", &group.name, "is not allowed to consume");
    }
    Ok(())
}

pub fn no_group(name: &str) -> Error {
    Error::NoGroup(name.into(), ", and --auto-create-groups is off")
}

/// Creates `topic`, unless one of its name exists.
pub fn ensure_topic(catalog: &Catalog, topic: Topic) -> Decision {
    if catalog.topic(&topic.name).is_some() { Ok(None) } else { write_topic(catalog, topic) }
}

/// Creates the topic of a send, as a copy of a template.
pub fn inherit_topic(catalog: &Catalog, name: &str, template: &str, queues: i32) -> Decision {
    if catalog.topic(name).is_some() {
        return Ok(None);
    }
    let Some(template) = catalog.topic(template).filter(|topic| topic.perm & INHERIT != 0) else {
        let why = ", and the send names no template to create it from";
        return Err(Error::NoTopic(name.into(), why));
    };
    let queues = (queues.max(1) as u32).min(template.write_queues);
    let topic = plain_topic(name, queues, template.perm & !INHERIT);
    write_topic(catalog, Topic { multi_tag: template.multi_tag, ..topic })
}

/// Creates or changes a topic by request. `edits` is `+key=value,-key`.
pub fn put_topic(catalog: &Catalog, mut topic: Topic, edits: &str) -> Decision {
    refuse_system(&topic.name)?;
    if topic.perm > READ | WRITE | INHERIT {
        return Err(Error::invalid(format_args!("perm {} is not from 0 to 7", topic.perm)));
    }
    if let Some(old) = catalog.topic(&topic.name) {
        (topic.attributes, topic.extensions) = (old.attributes.clone(), old.extensions.clone());
    }
    edit_attributes(&mut topic, edits)?;
    write_topic(catalog, topic)
}

fn write_topic(catalog: &Catalog, mut topic: Topic) -> Decision {
    check_queue_count(topic.read_queues.max(topic.write_queues))?;
    let old = catalog.topic(&topic.name);
    if old.is_none() && catalog.topics().len() >= MAX_TOPICS {
        return Err(Error::at_limit("topics", MAX_TOPICS));
    }
    topic.id = old.map_or(catalog.next_topic_id(), |old| old.id);
    Ok(old.is_none_or(|old| **old != topic).then(|| Change::PutTopic(topic.into())))
}

fn check_queue_count(queues: u32) -> Result<(), Error> {
    let why = || format!("a topic has at most {MAX_QUEUES} queues, not {queues}");
    if queues <= MAX_QUEUES { Ok(()) } else { Err(Error::InvalidArgument(why())) }
}

/// The queues of all topics together.
#[derive(Clone, Copy)]
pub struct QueueCount {
    count: usize,
    limit: usize,
}

impl QueueCount {
    fn in_topic(topic: &Arc<Topic>) -> usize {
        topic.read_queues.max(topic.write_queues).max(1) as usize
    }

    pub fn of(catalog: &Catalog, limit: usize) -> Self {
        Self { count: catalog.topics().map(Self::in_topic).sum(), limit }
    }

    /// A store that is over a lowered limit may still shrink.
    pub fn after(self, catalog: &Catalog, change: &Change) -> Result<Self, Error> {
        let (name, added) = match change {
            Change::PutTopic(topic) => (&topic.name, Self::in_topic(topic)),
            Change::DeleteTopic { name, .. } => (name, 0),
            _ => return Ok(self),
        };
        let count = self.count + added - catalog.topic(name).map_or(0, Self::in_topic);
        if count > self.limit.max(self.count) {
            return Err(Error::at_limit("queues, set by --memory", self.limit));
        }
        Ok(Self { count, ..self })
    }
}

fn edit_attributes(topic: &mut Topic, edits: &str) -> Result<(), Error> {
    for edit in edits.split(',').map(str::trim).filter(|edit| !edit.is_empty()) {
        let set = || edit.strip_prefix('+')?.split_once('=').map(|(key, value)| (key, Some(value)));
        let (key, value) =
            edit.strip_prefix('-').map(|key| (key, None)).or_else(set).unwrap_or(("", Some("")));
        match (key, value) {
            (attribute::RETENTION, _) => topic.set_retention(parse_attribute(key, value)?),
            (attribute::SEND_LIMIT, _) => topic.set_send_limit(parse_attribute(key, value)?),
            (_, None) => _ = topic.attributes.remove(key),
            ("message.type", Some("MIXED")) => {
                return Err(Error::invalid("a topic cannot have message.type=MIXED"));
            }
            ("message.type", Some("LITE")) | ("lite.topic.expiration", _) => {
                return Err(no_lite_topics());
            }
            (
                "message.type",
                Some(
                    value @ ("UNSPECIFIED" | "NORMAL" | "FIFO" | "DELAY" | "TRANSACTION"
                    | "PRIORITY"),
                ),
            )
            | ("queue.type", Some(value @ "SimpleCQ"))
            | ("cleanup.policy", Some(value @ "DELETE")) => {
                _ = topic.attributes.insert(key.into(), value.into())
            }
            _ => {
                return Err(Error::failed(format_args!(
                    "the topic attribute {edit:?} is not supported"
                )));
            }
        }
    }
    Ok(())
}

/// An attribute that is removed has no value.
pub fn parse_attribute<T: FromStr<Err = String>>(
    key: &str,
    value: Option<&str>,
) -> Result<Option<T>, Error> {
    let parse = |text: &str| {
        text.parse().map_err(|why| Error::invalid(format_args!("{key} is {text:?}: {why}")))
    };
    value.map(parse).transpose()
}

pub fn no_lite_topics() -> Error {
    Error::failed("lite topics are not supported")
}

/// Whether each of the topic's queues is a level of priority.
pub fn has_priorities(topic: &Topic) -> bool {
    topic.message_type() == Some("PRIORITY")
}

/// The marker that precedes the log's first record of POP.
pub fn ensure_pop_format(catalog: &Catalog) -> Decision {
    Ok((!catalog.needed.contains(POP)).then(|| Change::Tagged(Tagged::required(POP, &()))))
}

pub fn delete_topic(catalog: &Catalog, name: &str) -> Decision {
    refuse_system(name)?;
    Ok(catalog
        .topic(name)
        .map(|topic| Change::DeleteTopic { id: topic.id, name: topic.name.clone() }))
}

pub fn refuse_internal(topic: &str) -> Result<(), Error> {
    let why = || format!("{topic} is a system topic, which clients cannot send to");
    if names::is_internal(topic) { Err(Error::Forbidden(why())) } else { Ok(()) }
}

fn refuse_system(name: &str) -> Result<(), Error> {
    if names::is_system(name) {
        return Err(Error::invalid(format_args!("{name} is a system topic")));
    }
    Ok(())
}

/// Creates a group with the default settings, unless it exists.
pub fn ensure_group(catalog: &Catalog, name: &str, now: Timestamp) -> Decision {
    if catalog.group(name).is_some() {
        return Ok(None);
    }
    put_group(catalog, usual_group(name, now))
}

/// As [`ensure_group`], for a slave's memory alone.
pub fn ensure_local_group(catalog: &Catalog, name: &str, now: Timestamp) -> Decision {
    Ok(ensure_group(catalog, name, now)?.map(|mut change| {
        if let (Change::PutGroup(group), None) = (&mut change, catalog.group_or_retired(name)) {
            Arc::make_mut(group).id = group.id.max(FIRST_LOCAL_GROUP);
        }
        change
    }))
}

/// A group with Apache's default settings, and no id yet.
pub fn usual_group(name: &str, now: Timestamp) -> Group {
    Group {
        id: GroupId(0),
        name: name.into(),
        created_at: now,
        may_consume: true,
        may_broadcast: true,
        notify_members: true,
        retry_queues: 1,
        max_retries: 16,
        notes: GroupNotes {
            from_min: true,
            timeout_minutes: 15,
            backlog_replica: 1,
            ..GroupNotes::default()
        },
        resets: 0,
        extensions: Vec::new(),
    }
}

/// Creates a group with these settings. A group that exists keeps its id, its age and its resets.
pub fn put_group(catalog: &Catalog, group: Group) -> Decision {
    put_group_with(catalog, group, |_| Ok(()))
}

/// As [`put_group`], with an `edit` of the fields that the group keeps otherwise.
pub fn put_group_with(
    catalog: &Catalog,
    mut group: Group,
    edit: impl FnOnce(&mut Group) -> Result<(), Error>,
) -> Decision {
    names::group(group.name.as_bytes())?;
    check_queue_count(group.retry_queues)?;
    match catalog.group_or_retired(&group.name) {
        Some(old) => {
            (group.id, group.created_at, group.resets) = (old.id, old.created_at, old.resets);
            group.extensions = old.extensions.clone();
        }
        None if catalog.group_count() >= MAX_GROUPS => {
            return Err(Error::at_limit("groups", MAX_GROUPS));
        }
        None => group.id = catalog.next_group_id(),
    }
    edit(&mut group)?;
    let is_news = catalog.group(&group.name).is_none_or(|old| **old != group);
    Ok(is_news.then(|| Change::PutGroup(group.into())))
}

/// Sets how the group is to consume `topic`. The `usual` mode needs no setting.
pub fn set_mode(
    catalog: &Catalog,
    (group, topic): (&str, &str),
    mode: ConsumeMode,
    usual: ConsumeMode,
) -> Decision {
    if topic.starts_with(names::RETRY_PREFIX) {
        return Err(Error::Forbidden(format!("{topic} is a retry topic, which is always pulled")));
    }
    catalog.topic(topic).ok_or_else(|| Error::NoTopic(topic.into(), ""))?;
    let group = catalog.group(group).ok_or_else(|| no_group(group))?;
    put_group_with(catalog, Group::clone(group), |group| {
        let mut settings = group.pop_settings();
        let modes = &mut settings.modes;
        modes.retain(|name, _| **name != *topic && catalog.topic(name).is_some());
        modes.extend((mode != usual).then(|| (topic.into(), mode)));
        let too_many = || Error::at_limit("topics with a consume mode for one group", MAX_MODES);
        (modes.len() <= MAX_MODES).then(|| group.set_pop_settings(&settings)).ok_or_else(too_many)
    })
}

pub fn count_reset(catalog: &Catalog, name: &str) -> Decision {
    let counted = |it: &Arc<Group>| Group { resets: it.resets.wrapping_add(1), ..Group::clone(it) };
    Ok(catalog.group(name).map(|group| Change::PutGroup(counted(group).into())))
}

/// Offsets that an earlier deletion kept can still be deleted.
pub fn delete_group(catalog: &Catalog, name: &str, keep_offsets: bool) -> Decision {
    if name == TOOLS_GROUP {
        return Err(Error::invalid(format_args!("{name} is a system group")));
    }
    let group = if keep_offsets { catalog.group(name) } else { catalog.group_or_retired(name) };
    Ok(group.map(|it| Change::DeleteGroup { id: it.id, name: it.name.clone(), keep_offsets }))
}

/// Creates the retry topic of a group that exists. Consumers subscribe to that topic at once.
pub fn ensure_retry_topic(catalog: &Catalog, group: &str) -> Decision {
    let Some(group) = catalog.group(group) else { return Ok(None) };
    let name = names::retry_topic(&group.name);
    ensure_topic(catalog, plain_topic(&name, group.retry_queues, READ | WRITE))
}

pub fn ensure_dead_letter_topic(catalog: &Catalog, group: &str) -> Decision {
    ensure_topic(catalog, plain_topic(&names::dead_letter_topic(group), 1, READ | WRITE))
}
