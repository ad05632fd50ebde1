//! The layouts of format 1. A type in memory with the same name says what the fields mean, and is
//! free to grow, since [`stored_as`] ties it to its layout here. A type parameter stands for such a
//! type, and so for its layout.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::deferral::{Deferral, DeferredId, EncodedMessage};
use super::places::Entry;
use super::v2::Tagged;
use crate::message::{GroupId, LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};

/// Encodes a type in memory as a layout of this file. The fields after the semicolon are not stored,
/// and are decoded as their defaults. A new field does not compile until it is listed there.
macro_rules! stored_as {
    ($layout:ty, $memory:ident { $($stored:ident),+; $($other:ident),+ }) => {
        impl serde::Serialize for $memory {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                type Layout = $layout;
                serde::Serialize::serialize(&Layout { $($stored: self.$stored.clone()),+ }, output)
            }
        }

        impl<'de> serde::Deserialize<'de> for $memory {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let layout: $layout = serde::Deserialize::deserialize(input)?;
                Ok(Self { $($stored: layout.$stored),+, $($other: Default::default()),+ })
            }
        }
    };
}
pub(in crate::store) use stored_as;

#[derive(Serialize, Deserialize)]
pub enum Change<Topic, Group> {
    PutTopic(Topic),
    DeleteTopic(TopicId, Arc<str>),
    PutGroup(Group),
    Offsets(Vec<GroupOffset>),
    Defer(Deferral),
    Finish(DeferredId),
    Checked(DeferredId),
    DeleteGroup(GroupId, Arc<str>, bool),
    Withhold(u8),
    Roster(Roster),
    /// Format 2: any further kind of change.
    Tagged(Tagged),
    /// Format 2: further fields of the change that follows in the same record.
    Fields(Vec<Tagged>),
}

#[derive(Serialize, Deserialize)]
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
}

#[derive(Serialize, Deserialize)]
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
    pub resets: u32,
}

/// Settings that tools write and read back, and that change nothing in this broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupNotes {
    pub from_min: bool,
    pub orderly: bool,
    pub timeout_minutes: i32,
    pub usual_replica: i64,
    pub backlog_replica: i64,
    pub sys_flag: i32,
    /// JSON, unless it is the default.
    pub retry_policy: Option<String>,
}

/// The next offset that a group will consume from a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupOffset {
    pub queue: QueueKey,
    pub group: GroupId,
    pub offset: QueueOffset,
}

/// A master, and the slaves that have followed it in its term. Empty if it has never had one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub term: u32,
    /// Whether a slave has each message before it is acknowledged.
    pub is_sync: bool,
    /// By broker id. The master's is 0.
    pub addresses: BTreeMap<u32, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Catalog<Topics, Groups> {
    pub topics: Topics,
    pub groups: Groups,
    pub retired: Groups,
    pub withheld: u8,
    pub roster: Roster,
    pub last_topic_id: u32,
    pub last_group_id: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    pub min: QueueOffset,
    pub oldest: LogOffset,
    pub written: QueueOffset,
    pub unwritten: Vec<Entry>,
}

/// The key index: its files, and the entries of a small last run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct KeyRuns {
    pub sealed: Vec<Sealed>,
    pub inline: Option<(Span, Vec<[u8; 8]>)>,
}

/// A file of the key index.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub span: Span,
    pub buckets: u16,
    pub entries: u32,
}

/// The part of the log that a run of the key index covers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub first: LogOffset,
    pub last: LogOffset,
    /// The store time of the last message. None in a later run is older, up to the next step back.
    pub newest: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Ages {
    pub segments: BTreeMap<LogOffset, Timestamp>,
    pub last_stored_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct DeferredTable<Run> {
    pub position: LogOffset,
    pub delivered_until: Timestamp,
    pub recent: BTreeMap<DeferredId, EncodedMessage>,
    pub runs: Vec<Run>,
    pub next_run: u64,
    pub finished: BTreeSet<DeferredId>,
    pub checks: BTreeMap<DeferredId, u32>,
}

#[derive(Serialize, Deserialize)]
pub struct DeferredRun {
    pub number: u64,
    pub bytes: u64,
    pub written: u64,
    pub ids: RangeInclusive<LogOffset>,
    pub pages: Vec<Page>,
}

/// Checked bytes in a file of deferred messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub position: u64,
    pub length: u32,
    pub checksum: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub id: DeferredId,
    pub topic: TopicId,
    pub record: Extent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub first: DeferredId,
    pub slots: Extent,
    /// A bit for each slot.
    pub pending: u128,
}

/// The stretch of a log that one start of a master has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    pub start: LogOffset,
}

/// The runs of a log, back beyond the segments that are retained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub runs: Vec<Run>,
    /// The end of the last frame that has a message, or decides the fate of one.
    pub messages_end: LogOffset,
}
