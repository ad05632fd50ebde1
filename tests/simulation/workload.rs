//! What clients and operators ask of the store.

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use ringmq::message::names::ABANDONED_TOPIC;
use ringmq::message::record::{Draft, Host};
use ringmq::message::{GroupId, QueueKey, QueueOffset, TagHash, Timestamp, TopicId};
use ringmq::store::catalog::{Change, Group, GroupOffset, Topic};
use ringmq::store::commit_log::{Batch, ENVELOPE_BYTES};
use ringmq::store::deferred::{Deferral, EncodedMessage, Kind};
use ringmq::store::format::Tagged;

use crate::ledger::{Append, Message, Summary};

const TOPICS: [&str; 4] = ["orders", "payments", ABANDONED_TOPIC, "%RETRY%billing"];
const GROUPS: [&str; 3] = ["billing", "search", "mail"];
const TAGS: [&str; 3] = ["", "TagA", "TagB"];
pub const PRODUCERS: &str = "checkout";
/// What a deferred message leaves for its envelope, and for all that the scheduler may add.
const DEFERRED_ROOM_BYTES: usize = 600;

pub fn host() -> Host {
    Host::from(SocketAddr::from(([10, 0, 0, 1], 10911)))
}

/// The habits of one seed's clients. Seeds differ widely, since an even mix reaches no extreme.
pub struct Workload {
    random: Rng,
    max_append_bytes: usize,
    max_queues: u32,
    max_appends: usize,
    large_percent: u32,
    change_percent: u32,
    pub held_percent: u32,
    /// Whether topics, groups and changes may have parts that format 1 cannot store.
    pub uses_format_2: bool,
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
            held_percent: [0, 10, 30, 70][random.usize(..4)],
            uses_format_2: false,
            same_body: None,
            serial: 0,
            random,
        }
    }

    /// From now on each body is the same, as when a producer retries. The sectors of one torn
    /// write can then fill the holes of another.
    pub fn repeat_one_body(&mut self) {
        self.same_body = Some(vec![b'x'; self.random.usize(1000..2000)]);
        (self.max_appends, self.held_percent) = (1, 0);
    }

    /// One turn's appends, both as the store and as the model take them.
    pub fn batch(
        &mut self,
        known: &Summary,
        is_editing: bool,
        wall: Timestamp,
    ) -> (Batch, Vec<Append>) {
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
            } else if let Some(topic) = topic.filter(|_| self.random.u32(..100) < self.held_percent)
            {
                let kind = if self.random.u8(..3) == 0 { Kind::Half } else { Kind::Timer };
                let hold = self.hold(topic, kind, wall);
                batch.push_change(Change::Defer(hold.clone()));
                appends.push(Append::hold(hold));
            } else if let Some(topic) = topic {
                appends.push(self.send(topic, &mut batch));
            }
        }
        (batch, appends)
    }

    /// Its unique key is its due time. Some are due at the same time, and some only in the end.
    pub fn hold(&mut self, topic: &Topic, kind: Kind, wall: Timestamp) -> Deferral {
        let due = wall + (1 << self.random.u32(..18));
        let properties = format!("UNIQ_KEY\x01{due}\x02PGROUP\x01{PRODUCERS}\x02TAGS\x01TagA\x02");
        let mut body = vec![0; self.body_bytes(1).min(self.max_append_bytes - DEFERRED_ROOM_BYTES)];
        self.random.fill(&mut body);
        let (queue, host) = (self.queue_of(topic), host());
        let draft = Draft { body: &body, ..self.draft(topic, queue, &host, &properties) };
        Deferral { kind, due, encoded: EncodedMessage::of(topic.id, &draft, wall) }
    }

    /// For each of `count` messages that are sent together.
    fn body_bytes(&mut self, count: usize) -> usize {
        match self.random.u32(..100) {
            roll if roll < self.large_percent => self.random.usize(8 << 10..80 << 10) / count,
            roll if roll % 4 == 0 => self.random.usize(..3000 / count),
            _ => self.random.usize(..64),
        }
    }

    /// It has no body yet, and is like no other.
    fn draft<'a>(
        &mut self,
        topic: &'a Topic,
        queue: QueueKey,
        host: &'a Host,
        properties: &'a str,
    ) -> Draft<'a> {
        self.serial += 1;
        Draft {
            topic: &topic.name,
            queue: queue.queue,
            flag: 0,
            sys_flag: 0,
            born_at: self.serial,
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            half_offset: Default::default(),
            body: &[],
            properties: [properties.as_bytes(), &[]],
        }
    }

    fn send(&mut self, topic: &Topic, batch: &mut Batch) -> Append {
        let queue = self.queue_of(topic);
        let count = if self.random.u8(..4) == 0 { self.random.usize(2..=12) } else { 1 };
        let body_bytes = self.body_bytes(count);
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
        let tag = TAGS[self.random.usize(..TAGS.len())];
        let properties = if tag.is_empty() { String::new() } else { format!("TAGS\x01{tag}\x02") };
        let properties = format!("{properties}KEYS\x01{:02x}\x02", (self.serial + 1) % 32);
        let host = host();
        let empty = self.draft(topic, queue, &host, &properties);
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

    /// What a later release might add, and this build must skip.
    fn extension(&mut self) -> Option<Tagged> {
        let is_added = self.uses_format_2 && self.random.u8(..3) == 0;
        is_added.then(|| Tagged::optional("later", &self.random.u64(..)))
    }

    fn change(&mut self, known: &Summary) -> Change {
        if let Some(kind) = self.extension() {
            return Change::Tagged(kind);
        }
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
            extensions: Vec::from_iter(self.extension()),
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
            resets: 0,
            extensions: Vec::from_iter(self.extension()),
        }))
    }
}
