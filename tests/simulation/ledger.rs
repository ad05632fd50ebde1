//! What a sequence of appends adds up to, worked out with none of the store's logic.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use ringmq::message::record::{Record, Stamps};
use ringmq::message::{GroupId, LogOffset, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Group, Topic};
use ringmq::store::deferred::{Deferral, DeferredId, DeferredStore, EncodedMessage, Kind};
use ringmq::store::{OffsetTable, Opened};

use crate::verdict::{Verdict, ensure};

pub struct Message {
    /// The record with its stamps blank.
    pub record: Vec<u8>,
    pub tag: TagHash,
    /// Set when the store first shows the message, and fixed from then on.
    pub stamps: OnceCell<Stamps>,
}

impl Message {
    pub fn of(record: &Record) -> Rc<Self> {
        let (tag, stamps) = (record.tag_hash(), OnceCell::new());
        Rc::new(Self { record: record.as_bytes().into(), tag, stamps })
    }
}

/// A timer or a half message that has not ended.
#[derive(Clone, PartialEq)]
pub struct Waiting {
    pub encoded: EncodedMessage,
    pub checks: u32,
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:08x} after {} checks", crc32fast::hash(&self.encoded.record), self.checks)
    }
}

/// How one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    Dropped,
    Abandoned,
}

/// The store keeps an append whole or not at all.
pub enum Append {
    Messages(QueueKey, Vec<Rc<Message>>),
    Change(Change),
    /// The id gets its log offset when the log takes it.
    Defer(DeferredId, EncodedMessage),
    /// A message, and the end of the held one that it was. The scheduler knew all holds before `told`.
    Release {
        deferred_id: DeferredId,
        fate: Fate,
        told: LogOffset,
        queue: QueueKey,
        message: Rc<Message>,
    },
}

impl Append {
    pub fn hold(hold: Deferral) -> Self {
        Self::Defer(hold.deferred_id(LogOffset(0)), hold.encoded)
    }

    pub fn messages(&self) -> Option<(QueueKey, &[Rc<Message>])> {
        match self {
            Self::Messages(queue, messages) => Some((*queue, messages)),
            Self::Release { queue, message, .. } => Some((*queue, std::slice::from_ref(message))),
            Self::Change(_) | Self::Defer(..) => None,
        }
    }
}

/// All that a store holds but the messages themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub topics: BTreeMap<TopicId, Arc<Topic>>,
    pub groups: BTreeMap<GroupId, Arc<Group>>,
    pub last_topic_id: u32,
    pub last_group_id: u32,
    pub offsets: OffsetTable,
    pub ends: BTreeMap<QueueKey, QueueOffset>,
    pub held: BTreeMap<DeferredId, Waiting>,
    pub is_format_2: bool,
}

impl Summary {
    pub fn of(Opened { catalog, offsets, queues, deferred, .. }: &Opened) -> Verdict<Self> {
        Ok(Self {
            topics: catalog.topics().map(|topic| (topic.id, topic.clone())).collect(),
            groups: catalog.groups().map(|group| (group.id, group.clone())).collect(),
            last_topic_id: catalog.next_topic_id().0 - 1,
            last_group_id: catalog.next_group_id().0 - 1,
            offsets: offsets.clone(),
            ends: queues.iter().map(|(queue, bounds)| (*queue, bounds.end)).collect(),
            held: all_waiting(deferred)?,
            is_format_2: !catalog.needed.is_empty(),
        })
    }
}

fn all_waiting(held: &DeferredStore) -> Verdict<BTreeMap<DeferredId, Waiting>> {
    let mut all = BTreeMap::new();
    for kind in [Kind::Timer, Kind::Half] {
        let mut from = DeferredId::first(kind);
        while from < DeferredId::end(kind) {
            let listing = held.list(from)?;
            for deferred_id in listing.deferred_ids {
                let encoded =
                    held.get(deferred_id)?.ok_or("an id is listed, and has no message")?;
                let earlier =
                    all.insert(deferred_id, Waiting { encoded, checks: held.checks(deferred_id) });
                ensure!(earlier.is_none(), "{deferred_id:?} is held twice");
            }
            from = listing.end;
        }
    }
    Ok(all)
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub summary: Summary,
    /// Every message of every live queue, expired or not, by queue offset.
    pub queues: BTreeMap<QueueKey, Vec<Rc<Message>>>,
    /// The store time of the last of its messages that is known to have had one.
    pub newest: Timestamp,
    pub fates: BTreeMap<DeferredId, Fate>,
}

impl Ledger {
    /// The queue offset that the append gets, which is 0 for a change. `None` if it is refused.
    pub fn apply(&mut self, append: &Append) -> Option<QueueOffset> {
        let mut first = QueueOffset(0);
        if let Some((key, messages)) = append.messages() {
            self.summary.topics.get(&key.topic)?;
            let queue = self.queues.entry(key).or_default();
            first = QueueOffset(queue.len() as u64);
            queue.extend_from_slice(messages);
            let mut stamps = messages.iter().filter_map(|message| message.stamps.get());
            self.newest = stamps.next_back().map_or(self.newest, |stamps| stamps.stored_at);
            self.summary.ends.insert(key, first + messages.len() as u64);
        }
        match append {
            Append::Messages(..) => {}
            Append::Change(change) => self.change(change),
            Append::Defer(deferred_id, encoded) => {
                self.summary
                    .held
                    .insert(*deferred_id, Waiting { encoded: encoded.clone(), checks: 0 });
            }
            Append::Release { deferred_id, fate, .. } => self.end(*deferred_id, *fate),
        }
        Some(first)
    }

    pub fn held(&self, deferred_id: DeferredId) -> Verdict<&Waiting> {
        let gone = || {
            format!("{deferred_id:?} is not held, but {:?}", self.fates.get(&deferred_id)).into()
        };
        self.summary.held.get(&deferred_id).ok_or_else(gone)
    }

    /// Checks that the log may take `append` next: a deferred message ends once, and a topic's
    /// timers in order.
    pub fn allows(&self, append: &Append) -> Verdict {
        match *append {
            Append::Change(Change::Finish(deferred_id) | Change::Checked(deferred_id)) => {
                self.held(deferred_id).map(drop)
            }
            Append::Release { deferred_id, told, .. } if deferred_id.kind == Kind::Timer => {
                let Summary { held, topics, .. } = &self.summary;
                let topic = self.held(deferred_id)?.encoded.topic;
                let overtaken = held.range(..deferred_id).find(|(earlier, waiting)| {
                    earlier.log_offset < told
                        && waiting.encoded.topic == topic
                        && topics.contains_key(&topic)
                });
                ensure!(overtaken.is_none(), "{deferred_id:?} is delivered before {overtaken:?}");
                Ok(())
            }
            Append::Release { deferred_id, .. } => self.held(deferred_id).map(drop),
            _ => Ok(()),
        }
    }

    fn end(&mut self, deferred_id: DeferredId, fate: Fate) {
        self.summary.held.remove(&deferred_id);
        self.fates.insert(deferred_id, fate);
    }

    fn change(&mut self, change: &Change) {
        let Summary {
            topics,
            groups,
            last_topic_id,
            last_group_id,
            offsets,
            ends,
            held,
            is_format_2,
        } = &mut self.summary;
        match change {
            Change::PutTopic(topic) => {
                *last_topic_id = topic.id.0.max(*last_topic_id);
                *is_format_2 |= !topic.extensions.is_empty();
                topics.insert(topic.id, topic.clone());
            }
            Change::DeleteTopic { id, .. } => {
                topics.remove(id);
                offsets.retain(|(queue, _), _| queue.topic != *id);
                ends.retain(|queue, _| queue.topic != *id);
                self.queues.retain(|queue, _| queue.topic != *id);
            }
            Change::DeleteGroup { .. }
            | Change::Withhold(_)
            | Change::Roster(_)
            | Change::Pop(_) => {
                unreachable!("the workload has no such change")
            }
            Change::Locks(_) | Change::Archive(_) | Change::Account(..) | Change::Tagged(_) => {
                *is_format_2 = true
            }
            Change::Defer(_) => unreachable!("it is an append of its own kind"),
            Change::Finish(deferred_id) => self.end(*deferred_id, Fate::Dropped),
            Change::Checked(deferred_id) => {
                _ = held.entry(*deferred_id).and_modify(|it| it.checks += 1)
            }
            Change::PutGroup(group) => {
                *last_group_id = group.id.0.max(*last_group_id);
                *is_format_2 |= !group.extensions.is_empty();
                groups.insert(group.id, group.clone());
            }
            Change::Offsets(changed) => {
                for new in changed.iter().filter(|new| topics.contains_key(&new.queue.topic)) {
                    offsets.insert((new.queue, new.group), new.offset);
                }
            }
        }
    }
}
