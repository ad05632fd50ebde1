//! What clients and operators ask of the store.

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use ringmq::message::record::{Draft, Host};
use ringmq::message::{GroupId, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Group, GroupOffset, Topic};
use ringmq::store::commit_log::{Batch, ENVELOPE_BYTES};

use crate::ledger::{Append, Message, Summary};

const TOPICS: [&str; 4] = ["orders", "payments", "audit", "%RETRY%billing"];
const GROUPS: [&str; 3] = ["billing", "search", "mail"];
const TAGS: [&str; 3] = ["", "TagA", "TagB"];

/// The habits of one seed's clients. Seeds differ widely, since an even mix reaches no extreme.
pub struct Workload {
    random: Rng,
    max_append_bytes: usize,
    max_queues: u32,
    max_appends: usize,
    large_percent: u32,
    change_percent: u32,
    same_body: Option<Vec<u8>>,
    serial: i64,
}

impl Workload {
    pub fn new(mut random: Rng, max_append_bytes: usize) -> Self {
        let wide = random.u8(..8) == 0;
        Self {
            max_append_bytes,
            max_queues: if wide { 100 } else { random.u32(1..=4) },
            max_appends: if wide { 40 } else { random.usize(1..=5) },
            large_percent: if wide { 0 } else { [0, 3, 10, 40][random.usize(..4)] },
            change_percent: if wide { 2 } else { [3, 10, 30][random.usize(..3)] },
            same_body: None,
            serial: 0,
            random,
        }
    }

    /// From now on each body is the same, as when a producer retries. The sectors of one torn
    /// write can then fill the holes of another.
    pub fn repeat_one_body(&mut self) {
        self.same_body = Some(vec![b'x'; self.random.usize(1000..2000)]);
        self.max_appends = 1;
    }

    /// One turn's appends, both as the store and as the model take them.
    pub fn batch(&mut self, known: &Summary, is_editing: bool) -> (Batch, Vec<Append>) {
        let mut batch = Batch::default();
        let mut appends = Vec::new();
        for _ in 0..self.random.usize(1..=self.max_appends) {
            let topic = self.random.choice(known.topics.values());
            let changing = self.random.u32(..100) < self.change_percent;
            // The catalog has one editor, which makes a change at a time. Senders lag behind it,
            // so the rest of this batch may go to a topic that has just been deleted.
            let edited =
                is_editing || appends.iter().any(|append| matches!(append, Append::Change(_)));
            if !edited && (changing || topic.is_none()) {
                let change = self.change(known);
                batch.push_change(change.clone());
                appends.push(Append::Change(change));
            } else if let Some(topic) = topic {
                appends.push(self.send(topic, &mut batch));
            }
        }
        (batch, appends)
    }

    fn send(&mut self, topic: &Topic, batch: &mut Batch) -> Append {
        let queue = self.queue_of(topic);
        let count = if self.random.u8(..4) == 0 { self.random.usize(2..=12) } else { 1 };
        let body_bytes = match self.random.u32(..100) {
            roll if roll < self.large_percent => self.random.usize(8 << 10..80 << 10) / count,
            roll if roll % 4 == 0 => self.random.usize(..3000 / count),
            _ => self.random.usize(..64),
        };
        let room = self.max_append_bytes / count - ENVELOPE_BYTES;
        let messages = (0..count).map(|_| self.message(topic, queue, body_bytes, room, batch));
        let messages = messages.collect();
        batch.finish_append(queue);
        Append::Messages(queue, messages)
    }

    /// A body is cut to fit in `room`, so some appends are exactly as large as one can be.
    fn message(
        &mut self,
        topic: &Topic,
        queue: QueueKey,
        body_bytes: usize,
        room: usize,
        batch: &mut Batch,
    ) -> Rc<Message> {
        self.serial += 1;
        let tag = TAGS[self.random.usize(..TAGS.len())];
        let properties = if tag.is_empty() { String::new() } else { format!("TAGS\x01{tag}\x02") };
        let properties = format!("{properties}KEYS\x01{:02x}\x02", self.serial % 32);
        let host = Host::from(SocketAddr::from(([10, 0, 0, 1], 10911)));
        let empty = Draft {
            topic: &topic.name,
            queue: queue.queue,
            flag: 0,
            sys_flag: 0,
            born_at: self.serial,
            born_host: &host,
            store_host: &host,
            reconsume_times: 0,
            half_offset: Default::default(),
            body: &[],
            properties: [properties.as_bytes(), &[]],
        };
        let mut body = self.same_body.clone().unwrap_or_else(|| {
            let mut body = vec![0; body_bytes];
            self.random.fill(&mut body);
            body
        });
        body.truncate(room - empty.encoded_len());
        let (draft, tag) = (Draft { body: &body, ..empty }, TagHash::of(tag.as_bytes()));
        batch.push_whole_message(topic.id, &draft);
        let mut record = Vec::new();
        draft.encode(&mut record);
        Rc::new(Message { record, tag, stamps: OnceCell::new() })
    }

    fn queue_of(&mut self, topic: &Topic) -> QueueKey {
        QueueKey { topic: topic.id, queue: self.random.u32(..topic.write_queues) }
    }

    fn change(&mut self, known: &Summary) -> Change {
        let topic = self.random.choice(known.topics.values());
        let group = self.random.choice(known.groups.keys());
        match (self.random.u8(..10), topic, group) {
            (0, Some(topic), _) => Change::DeleteTopic { id: topic.id, name: topic.name.clone() },
            (1..=4, Some(topic), Some(&group)) => {
                let offsets = (0..self.random.u8(1..5)).map(|_| GroupOffset {
                    queue: self.queue_of(topic),
                    group,
                    offset: QueueOffset(self.random.u64(..1000)),
                });
                Change::Offsets(offsets.collect())
            }
            (5..=6, Some(_), _) => self.put_group(known),
            _ => self.put_topic(known),
        }
    }

    /// Creates a topic, perhaps under the name of a deleted one, or changes one that exists.
    fn put_topic(&mut self, known: &Summary) -> Change {
        let name = TOPICS[self.random.usize(..TOPICS.len())];
        let existing = known.topics.values().find(|topic| &*topic.name == name);
        let queues = self.random.u32(self.max_queues.div_ceil(2)..=self.max_queues);
        Change::PutTopic(Arc::new(Topic {
            id: existing.map_or(TopicId(known.last_topic_id + 1), |topic| topic.id),
            name: name.into(),
            read_queues: queues,
            write_queues: queues,
            ..Topic::default()
        }))
    }

    fn put_group(&mut self, known: &Summary) -> Change {
        let name = GROUPS[self.random.usize(..GROUPS.len())];
        let existing = known.groups.values().find(|group| &*group.name == name);
        Change::PutGroup(Arc::new(Group {
            id: existing.map_or(GroupId(known.last_group_id + 1), |group| group.id),
            name: name.into(),
            created_at: Timestamp(0),
            may_consume: true,
            may_broadcast: true,
            notify_members: true,
            retry_queues: 1,
            max_retries: self.random.i32(..),
            notes: Default::default(),
        }))
    }
}
