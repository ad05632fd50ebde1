//! One group's consumers by POP, on one connection. Each has one POP in flight, which asks for 32
//! messages of all queues and waits. As with Apache's push consumer, each message gets its own ack.

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::sync::Arc;

use super::cluster::Queue;
use super::tally::Tally;
use crate::message::record::Record;
use crate::protocol::handle::{HandleText, list_entry};
use crate::protocol::{Command, FrameWriter, Head, RequestCode, Status};

/// No POP is sent while this many acks are unanswered.
const MAX_UNANSWERED: usize = 2048;
/// The `opaque` of an ack. That of a POP is the number of its topic.
const ACK_OF_NEW: i32 = -1;
const ACK_OF_OTHER: i32 = -2;

pub struct Popper {
    pub group: String,
    pub broker: String,
    pub topics: Vec<Arc<str>>,
    /// The topic of each consumer that has no POP in flight.
    idle: VecDeque<usize>,
    acks: Vec<u8>,
    unanswered: usize,
    /// The messages that count, and whose acks have been answered.
    pub done: u64,
}

pub enum Answered {
    /// A message that counts is acknowledged.
    Ack,
    /// A POP has brought so many bytes.
    Messages(usize),
    Other,
    /// A POP has waited in vain.
    Nothing,
    Refusal,
}

impl Popper {
    /// There are so many `consumers` for each topic.
    pub fn new(group: String, broker: String, queues: &[Queue], consumers: usize) -> Self {
        let topics = Vec::from_iter(BTreeSet::from_iter(queues.iter().map(|it| it.topic.clone())));
        let idle = (0..consumers).flat_map(|_| 0..topics.len()).collect();
        Self { group, broker, topics, idle, acks: Vec::new(), unanswered: 0, done: 0 }
    }

    pub fn write_acks(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.acks);
    }

    pub fn can_pop(&self) -> bool {
        !self.idle.is_empty() && self.unanswered < MAX_UNANSWERED
    }

    /// The number of the topic that the next POP is for.
    pub fn begin_pop(&mut self) -> Option<usize> {
        self.idle.pop_front_if(|_| self.unanswered < MAX_UNANSWERED)
    }

    pub fn end_pop(&mut self, topic: usize) {
        self.idle.push_back(topic);
    }

    pub fn begin_ack(&mut self) {
        self.unanswered += 1;
    }

    pub fn end_ack(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    pub fn write_pop(&self, topic: usize, out: &mut Vec<u8>) {
        FrameWriter::new(out, Head::request(RequestCode::POP, topic as i32))
            .plain("consumerGroup", self.group.as_bytes())
            .plain("topic", self.topics[topic].as_bytes())
            .plain("queueId", b"-1")
            .plain("maxMsgNums", b"32")
            .plain("invisibleTime", b"60000")
            .plain("pollTime", b"15000")
            .plain("bornTime", b"0")
            .plain("initMode", b"0")
            .plain("expType", b"TAG")
            .plain("exp", b"*")
            .plain("order", b"false")
            .finish(&[]);
    }

    /// `counts` is shown each message that has come, and says whether it counts.
    pub fn reply(
        &mut self,
        reply: &Command,
        tally: &mut Tally,
        mut counts: impl FnMut(&Record, &mut Tally) -> bool,
    ) -> Answered {
        let (opaque, status) = (reply.head.opaque, reply.status());
        let topic = usize::try_from(opaque).ok().filter(|it| *it < self.topics.len());
        match topic {
            Some(topic) => self.end_pop(topic),
            None => self.end_ack(),
        }
        match (topic, status) {
            (None, Status::SUCCESS) if opaque == ACK_OF_NEW => Answered::Ack,
            (None, Status::SUCCESS) => Answered::Other,
            (Some(_), Status::POLLING_TIMEOUT | Status::PULL_NOT_FOUND) => Answered::Nothing,
            (Some(topic), Status::SUCCESS) if let Some(mut handles) = Handles::of(reply) => {
                let mut rest = reply.body;
                while let Some(record) = Record::parse(rest) {
                    rest = &rest[record.as_bytes().len()..];
                    let opaque = if counts(&record, tally) { ACK_OF_NEW } else { ACK_OF_OTHER };
                    self.acknowledge(topic, &record, &mut handles, opaque);
                }
                Answered::Messages(reply.body.len())
            }
            _ => {
                let what = if topic.is_some() { "POP" } else { "message's ack" };
                tally.refused(what, reply.head.code, &reply.remark(), 1);
                Answered::Refusal
            }
        }
    }

    fn acknowledge(&mut self, topic: usize, record: &Record, handles: &mut Handles, opaque: i32) {
        let (queue, offset) = (record.queue(), record.stamps().queue_offset.0);
        if handles.queue.replace(queue) != Some(queue) {
            handles.begin(&self.broker, queue);
        }
        FrameWriter::new(&mut self.acks, Head::request(RequestCode::ACK, opaque))
            .plain("consumerGroup", self.group.as_bytes())
            .plain("topic", self.topics[topic].as_bytes())
            .int("queueId", queue)
            .int("offset", offset)
            .plain_with("extraInfo", |out| {
                out.extend_from_slice(&handles.start);
                out.extend_from_slice(itoa::Buffer::new().format(offset).as_bytes());
            })
            .finish(&[]);
        self.begin_ack();
    }
}

/// The handles of one reply. A run acknowledges long before a message would come again, so none
/// is of Apache's retry topic.
struct Handles<'a> {
    shared: HandleText<'a>,
    start_offsets: &'a str,
    queue: Option<u32>,
    /// The text of that queue's handles, up to the offset.
    start: Vec<u8>,
}

impl<'a> Handles<'a> {
    fn of(reply: &Command<'a>) -> Option<Self> {
        let shared = HandleText {
            pop_time: reply.int("popTime").ok()?,
            invisible_ms: reply.int("invisibleTime").ok()?,
            revive_queue: reply.int("reviveQid").ok()?,
            ..HandleText::default()
        };
        Some(Self {
            shared,
            start_offsets: reply.text("startOffsetInfo").ok()?,
            queue: None,
            start: Vec::new(),
        })
    }

    fn begin(&mut self, broker: &str, queue: u32) {
        let key = format!("0 {queue} ");
        let start_offset = list_entry(self.start_offsets, &key).unwrap_or(0);
        self.start.clear();
        _ = write!(
            self.start,
            "{}",
            HandleText { start_offset, broker, queue: queue.into(), ..self.shared }
        );
        self.start.pop();
    }
}
