//! Topics, groups and changes as memory has them, and their way to the disk and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::message::{GroupId, Timestamp, TopicId};
use crate::store::format::pop::{PopChange, PopSettings};
use crate::store::format::v1::{self, GroupNotes, GroupOffset, Roster, stored_as};
use crate::store::format::{
    self, Deferral, DeferredId, FORMAT_2, LOCKS, LockChange, POP, POP_SETTINGS, Tagged, Unreadable,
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
    /// Fields of format 2 that this build does not know. They stay with the topic.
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
        let field = self.extensions.iter().find(|field| &*field.name == POP_SETTINGS);
        field.and_then(|field| postcard::from_bytes(&field.value).ok()).unwrap_or_default()
    }

    /// The default settings take no field, and so no format 2.
    pub fn set_pop_settings(&mut self, settings: &PopSettings) {
        self.extensions.retain(|field| &*field.name != POP_SETTINGS);
        if *settings != PopSettings::default() {
            self.extensions.push(Tagged::optional(POP_SETTINGS, settings));
        }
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
            Stored::Tagged(kind) if &*kind.name == POP && !kind.value.is_empty() => {
                let changes: Vec<PopChange> = postcard::from_bytes(&kind.value)?;
                let are_possible = changes.iter().all(PopChange::is_possible);
                are_possible.then_some(Self::Pop(changes)).ok_or(Unreadable::Malformed)?
            }
            Stored::Tagged(kind) if &*kind.name == LOCKS && !kind.value.is_empty() => {
                Self::Locks(postcard::from_bytes(&kind.value)?)
            }
            Stored::Tagged(kind) => {
                kind.check("record kind", format::KNOWN).map(|()| Self::Tagged(kind))?
            }
            Stored::Fields(_) => return Err(Unreadable::Malformed),
        })
    }
}
