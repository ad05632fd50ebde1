//! What a sequence of appends adds up to, worked out with none of the store's logic.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ringmq::message::record::Stamps;
use ringmq::message::{GroupId, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Group, Topic};
use ringmq::store::{OffsetTable, Opened};

pub struct Message {
    /// The record with its stamps blank.
    pub record: Vec<u8>,
    pub tag: TagHash,
    /// Set when the store first shows the message, and fixed from then on.
    pub stamps: OnceCell<Stamps>,
}

/// The store keeps an append whole or not at all.
pub enum Append {
    Messages(QueueKey, Vec<Rc<Message>>),
    Change(Change),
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
}

impl Summary {
    pub fn of(Opened { catalog, offsets, queues, .. }: &Opened) -> Self {
        Self {
            topics: catalog.topics().map(|topic| (topic.id, topic.clone())).collect(),
            groups: catalog.groups().map(|group| (group.id, group.clone())).collect(),
            last_topic_id: catalog.next_topic_id().0 - 1,
            last_group_id: catalog.next_group_id().0 - 1,
            offsets: offsets.clone(),
            ends: queues.iter().map(|(queue, bounds)| (*queue, bounds.end)).collect(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub summary: Summary,
    /// Every message of every live queue, expired or not, by queue offset.
    pub queues: BTreeMap<QueueKey, Vec<Rc<Message>>>,
    /// The latest store time that any of its messages is known to have had.
    pub newest: Timestamp,
}

impl Ledger {
    /// The queue offset that the append gets, which is 0 for a change. `None` if it is refused.
    pub fn apply(&mut self, append: &Append) -> Option<QueueOffset> {
        match append {
            Append::Messages(key, messages) => {
                self.summary.topics.get(&key.topic)?;
                let queue = self.queues.entry(*key).or_default();
                let first = QueueOffset(queue.len() as u64);
                queue.extend_from_slice(messages);
                let stamps = messages.iter().filter_map(|message| message.stamps.get());
                self.newest = stamps.map(|stamps| stamps.stored_at).fold(self.newest, Ord::max);
                self.summary.ends.insert(*key, first + messages.len() as u64);
                Some(first)
            }
            Append::Change(change) => {
                self.change(change);
                Some(QueueOffset(0))
            }
        }
    }

    fn change(&mut self, change: &Change) {
        let Summary { topics, groups, last_topic_id, last_group_id, offsets, ends } =
            &mut self.summary;
        match change {
            Change::PutTopic(topic) => {
                *last_topic_id = topic.id.0.max(*last_topic_id);
                topics.insert(topic.id, topic.clone());
            }
            Change::DeleteTopic { id, .. } => {
                topics.remove(id);
                offsets.retain(|(queue, _), _| queue.topic != *id);
                ends.retain(|queue, _| queue.topic != *id);
                self.queues.retain(|queue, _| queue.topic != *id);
            }
            Change::Hold(_) | Change::Finish(_) | Change::Checked(_) => {}
            Change::DeleteGroup { .. } | Change::Withhold(_) => {
                unreachable!("the workload has no such change")
            }
            Change::PutGroup(group) => {
                *last_group_id = group.id.0.max(*last_group_id);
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
