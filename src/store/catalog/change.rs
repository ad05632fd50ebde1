//! Topics, groups and changes as memory has them, and their way to the disk and back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::retention::Retention;
use crate::access::User;
use crate::limit::Rate;
use crate::message::{GroupId, Timestamp, TopicId};
use crate::store::format::archive::ArchiveChange;
use crate::store::format::pop::{PopChange, PopSettings};
use crate::store::format::v1::{self, GroupNotes, GroupOffset, Roster, stored_as};
use crate::store::format::{
    self, ACCOUNT, ARCHIVE, Deferral, DeferredId, FORMAT_2, LIMIT, LOCKS, LockChange, POP,
    POP_SETTINGS, RETENTION, Tagged, Unreadable,
};

/// The most queues that a topic can have.
pub const MAX_QUEUES: u32 = 65_536;

type Stored = v1::Change<Arc<Topic>, Arc<Group>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u8,
    pub sys_flag: i32,
    pub ordered: bool,
    pub multi_tag: bool,
    pub attributes: BTreeMap<String, String>,
    /// The fields of format 2. Those that this build does not know stay with the topic.
    pub extensions: Vec<Tagged>,
}

stored_as!(v1::Topic, Topic {
    id, name, read_queues, write_queues, perm, sys_flag, ordered, multi_tag, attributes; extensions
});

impl Topic {
    /// The attribute `message.type`, such as `FIFO`.
    pub fn message_type(&self) -> Option<&str> {
        self.attributes.get("message.type").map(String::as_str)
    }

    /// `None` for a topic that is kept as long as the log keeps it.
    pub fn retention(&self) -> Option<Retention> {
        let millis: Option<u64> = field(&self.extensions, RETENTION)?;
        Some(millis.map(Duration::from_millis).into())
    }

    /// The field is required, since a build that skipped it would expire what is to be kept.
    pub fn set_retention(&mut self, retention: Option<Retention>) {
        let millis = retention.map(|it| it.time().map(|time| time.as_millis() as u64));
        set_field(&mut self.extensions, RETENTION, millis, Tagged::required);
    }

    pub fn send_limit(&self) -> Option<Rate> {
        field(&self.extensions, LIMIT)
    }

    pub fn set_send_limit(&mut self, rate: Option<Rate>) {
        set_field(&mut self.extensions, LIMIT, rate, Tagged::optional);
    }
}

fn field<T: DeserializeOwned>(fields: &[Tagged], name: &str) -> Option<T> {
    postcard::from_bytes(&fields.iter().find(|field| &*field.name == name)?.value).ok()
}

/// A value that is `None` takes no field, and so no format 2.
fn set_field<T: Serialize>(
    fields: &mut Vec<Tagged>,
    name: &str,
    value: Option<T>,
    tagged: fn(&str, &T) -> Tagged,
) {
    let at = fields.iter().position(|field| &*field.name == name);
    let old = at.map_or(fields.len()..fields.len(), |at| at..at + 1);
    fields.splice(old, value.map(|value| tagged(name, &value)));
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub id: GroupId,
    pub name: Arc<str>,
    pub created_at: Timestamp,
    pub may_consume: bool,
    pub may_broadcast: bool,
    pub notify_members: bool,
    pub retry_queues: u32,
    pub max_retries: i32,
    pub notes: GroupNotes,
    /// Counts the resets of the group's offsets. A reset voids earlier commits on slaves.
    pub resets: u32,
    /// The fields of format 2. Those that this build does not know stay with the group.
    pub extensions: Vec<Tagged>,
}

stored_as!(v1::Group, Group {
    id, name, created_at, may_consume, may_broadcast, notify_members, retry_queues, max_retries,
    notes, resets; extensions
});

impl Group {
    /// How often a message is delivered before it becomes a dead letter.
    pub fn attempts(&self) -> u32 {
        self.max_retries.max(0).unsigned_abs() + 1
    }

    pub fn pop_settings(&self) -> PopSettings {
        field(&self.extensions, POP_SETTINGS).unwrap_or_default()
    }

    pub fn set_pop_settings(&mut self, settings: &PopSettings) {
        let own = Some(settings).filter(|it| **it != PopSettings::default());
        set_field(&mut self.extensions, POP_SETTINGS, own, Tagged::optional);
    }

    pub fn read_limit(&self) -> Option<Rate> {
        field(&self.extensions, LIMIT)
    }

    pub fn set_read_limit(&mut self, rate: Option<Rate>) {
        set_field(&mut self.extensions, LIMIT, rate, Tagged::optional);
    }
}

/// A log record that is not a message in a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    PutTopic(Arc<Topic>),
    DeleteTopic {
        id: TopicId,
        name: Arc<str>,
    },
    PutGroup(Arc<Group>),
    Offsets(Vec<GroupOffset>),
    Defer(Deferral),
    /// A deferred message has been delivered, by the record before this one, or dropped.
    Finish(DeferredId),
    /// A producer has been asked about a half message.
    Checked(DeferredId),
    /// A group whose offsets are kept is retired: the next group of its name gets its id.
    DeleteGroup {
        id: GroupId,
        name: Arc<str>,
        keep_offsets: bool,
    },
    /// The bits of `perm` that the broker takes from all its topics.
    Withhold(u8),
    Roster(Roster),
    /// Deliveries and acks of POP.
    Pop(Vec<PopChange>),
    /// Queue locks that have changed hands.
    Locks(Vec<LockChange>),
    Archive(ArchiveChange),
    /// The account of this name as it is from now on, if there is one.
    Account(String, Option<Arc<User>>),
    /// A kind of format 2 whose only effect here is on what the log [needs](Self::needs).
    Tagged(Tagged),
}

impl Change {
    /// Whether the change decides the fate of a message, and so waits for a slave as messages do.
    pub fn awaits_slave(&self) -> bool {
        matches!(self, Self::Defer(_) | Self::Finish(_) | Self::Pop(_))
    }

    /// The group offsets that the change sets. Those of POP are the lowest that are unacknowledged.
    pub fn offsets(&self) -> impl Iterator<Item = GroupOffset> {
        let (plain, popped): (&[_], &[_]) = match self {
            Self::Offsets(offsets) => (offsets, &[]),
            Self::Pop(changes) => (&[], changes),
            _ => (&[], &[]),
        };
        let floor =
            |it: &PopChange| GroupOffset { queue: it.queue, group: it.group, offset: it.floor };
        plain.iter().copied().chain(popped.iter().map(floor))
    }

    fn fields(&self) -> &[Tagged] {
        match self {
            Self::PutTopic(topic) => &topic.extensions,
            Self::PutGroup(group) => &group.extensions,
            _ => &[],
        }
    }

    /// The names that a build must know in order to read this change. Format 1 needs none.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        let kind = if let Self::Tagged(kind) = self { Some(kind) } else { None };
        let parts = kind.into_iter().chain(self.fields());
        let known: &[_] = match self {
            Self::Pop(_) => &[FORMAT_2, POP],
            Self::Locks(_) => &[FORMAT_2, LOCKS],
            Self::Archive(_) => &[FORMAT_2, ARCHIVE],
            Self::Account(..) => &[FORMAT_2, ACCOUNT],
            _ => &[],
        };
        parts
            .flat_map(|it| [FORMAT_2].into_iter().chain(it.is_required.then_some(&*it.name)))
            .chain(known.iter().copied())
    }

    pub fn encode(&self) -> Vec<u8> {
        let stored = match self.clone() {
            Self::PutTopic(topic) => Stored::PutTopic(topic),
            Self::DeleteTopic { id, name } => Stored::DeleteTopic(id, name),
            Self::PutGroup(group) => Stored::PutGroup(group),
            Self::Offsets(offsets) => Stored::Offsets(offsets),
            Self::Defer(deferral) => Stored::Defer(deferral),
            Self::Finish(id) => Stored::Finish(id),
            Self::Checked(id) => Stored::Checked(id),
            Self::DeleteGroup { id, name, keep_offsets } => {
                Stored::DeleteGroup(id, name, keep_offsets)
            }
            Self::Withhold(bits) => Stored::Withhold(bits),
            Self::Roster(roster) => Stored::Roster(roster),
            Self::Pop(changes) => Stored::Tagged(Tagged::required(POP, &changes)),
            Self::Locks(changes) => Stored::Tagged(Tagged::required(LOCKS, &changes)),
            Self::Archive(change) => Stored::Tagged(Tagged::required(ARCHIVE, &change)),
            Self::Account(name, user) => {
                let json = user.map(|it| serde_json::json!(it).to_string());
                Stored::Tagged(Tagged::required(ACCOUNT, &(name, json)))
            }
            Self::Tagged(kind) => Stored::Tagged(kind),
        };
        match self.fields() {
            [] => format::encode(&stored),
            fields => format::encode(&(Stored::Fields(fields.into()), stored)),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (fields, stored) = match postcard::take_from_bytes(bytes)? {
            (Stored::Fields(fields), rest) => (fields, postcard::from_bytes(rest)?),
            (stored, _) => (Vec::new(), stored),
        };
        fields.iter().try_for_each(|field| field.check("field", format::KNOWN))?;
        Ok(match stored {
            Stored::PutTopic(topic) => {
                Self::PutTopic(Topic { extensions: fields, ..Arc::unwrap_or_clone(topic) }.into())
            }
            Stored::DeleteTopic(id, name) => Self::DeleteTopic { id, name },
            Stored::PutGroup(group) => {
                Self::PutGroup(Group { extensions: fields, ..Arc::unwrap_or_clone(group) }.into())
            }
            Stored::Offsets(offsets) => Self::Offsets(offsets),
            Stored::Defer(deferral) => Self::Defer(deferral),
            Stored::Finish(id) => Self::Finish(id),
            Stored::Checked(id) => Self::Checked(id),
            Stored::DeleteGroup(id, name, keep_offsets) => {
                Self::DeleteGroup { id, name, keep_offsets }
            }
            Stored::Withhold(bits) => Self::Withhold(bits),
            Stored::Roster(roster) => Self::Roster(roster),
            Stored::Tagged(kind) => Self::decode_tagged(kind)?,
            Stored::Fields(_) => return Err(Unreadable::Malformed),
        })
    }

    fn decode_tagged(kind: Tagged) -> Result<Self, Unreadable> {
        kind.check("record kind", format::KNOWN)?;
        Ok(match &*kind.name {
            _ if kind.value.is_empty() => Self::Tagged(kind),
            POP => {
                let changes: Vec<PopChange> = postcard::from_bytes(&kind.value)?;
                let are_possible = changes.iter().all(PopChange::is_possible);
                are_possible.then_some(Self::Pop(changes)).ok_or(Unreadable::Malformed)?
            }
            LOCKS => Self::Locks(postcard::from_bytes(&kind.value)?),
            ARCHIVE => Self::Archive(postcard::from_bytes(&kind.value)?),
            ACCOUNT => {
                let (name, json): (_, Option<&str>) = postcard::from_bytes(&kind.value)?;
                let user = json.map(serde_json::from_str).transpose();
                Self::Account(name, user.map_err(|_| Unreadable::Malformed)?)
            }
            _ => Self::Tagged(kind),
        })
    }
}
