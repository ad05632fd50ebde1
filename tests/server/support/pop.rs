//! POPs, and the handles that Apache's Java client builds from their replies.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::{Client, Record, Reply, Request};

/// A POP of all queues that matches every message, hides it for an hour, and does not wait.
pub fn pop(group: &str, topic: &str) -> Request {
    Request::new(200_050)
        .with("consumerGroup", group)
        .with("topic", topic)
        .with("queueId", -1)
        .with("maxMsgNums", 32)
        .with("invisibleTime", 3_600_000)
        .with("pollTime", 0)
        .with("bornTime", 0)
        .with("initMode", 0)
}

impl Request {
    pub fn most(self, messages: u32) -> Self {
        self.with("maxMsgNums", messages)
    }

    pub fn hiding(self, milliseconds: u64) -> Self {
        self.with("invisibleTime", milliseconds)
    }

    /// Lets a POP wait for longer than any test does.
    pub fn parking(self) -> Self {
        self.with("pollTime", 60_000)
    }

    pub fn ordered(self) -> Self {
        self.with("order", true)
    }
}

/// A message in a consumer's hands.
#[derive(Clone, Debug)]
pub struct Held {
    pub record: Record,
    pub group: String,
    pub broker: String,
    /// The reply's `popTime`, `invisibleTime` and `reviveQid`.
    pub numbers: [u64; 3],
}

impl Held {
    pub fn all(group: &str, reply: &Reply) -> Vec<Self> {
        let (group, broker) = (group.to_owned(), "broker-a".to_owned());
        let held = |record| Self {
            record,
            group: group.clone(),
            broker: broker.clone(),
            numbers: numbers(reply),
        };
        reply.records().into_iter().map(held).collect()
    }

    pub fn text(&self) -> &str {
        self.record.text()
    }

    pub fn handle(&self) -> String {
        let (Record { topic, queue, queue_offset: offset, .. }, broker) =
            (&self.record, &self.broker);
        let ([popped, invisible, revive], source) =
            (self.numbers, u8::from(topic.starts_with("%RETRY%")));
        format!("{offset} {popped} {invisible} {revive} {source} {broker} {queue} {offset}")
    }

    pub fn ack(&self) -> Request {
        Request::new(200_051)
            .with("consumerGroup", &self.group)
            .with("topic", &self.record.topic)
            .with("queueId", self.record.queue)
            .with("offset", self.record.queue_offset)
            .with("extraInfo", self.handle())
    }

    pub fn extend(&self, milliseconds: u64) -> Request {
        self.ack().code(200_053).hiding(milliseconds)
    }

    /// The message with the handle in the reply to a change of its invisible time.
    pub fn renewed(&self, reply: &Reply) -> Self {
        Self { numbers: numbers(reply), ..self.clone() }
    }
}

fn numbers(reply: &Reply) -> [u64; 3] {
    ["popTime", "invisibleTime", "reviveQid"].map(|name| reply.number(name))
}

/// Each entry starts nine offsets before its message, if the queue has room for that.
pub fn batch_ack<'a>(all: impl IntoIterator<Item = &'a Held>) -> Request {
    let entry = |Held { record, group, numbers: [popped, invisible, revive], .. }: &Held| {
        let start = record.queue_offset.saturating_sub(9);
        let bits = BASE64_STANDARD.encode((1u16 << (record.queue_offset - start)).to_le_bytes());
        json!({
            "b": bits, "c": group, "it": invisible, "pt": popped, "q": record.queue, "r": "0",
            "rq": revive, "so": start, "t": record.topic,
        })
    };
    let acks = Vec::from_iter(all.into_iter().map(entry));
    Request::new(200_151).body(json!({ "acks": acks }).to_string())
}

pub fn set_mode(group: &str, topic: &str, mode: &str, shares: i32) -> Request {
    let body =
        json!({ "consumerGroup": group, "topic": topic, "mode": mode, "popShareQueueNum": shares });
    Request::new(401).body(body.to_string())
}

pub fn texts(all: &[Held]) -> Vec<&str> {
    all.iter().map(Held::text).collect()
}

/// The bodies, which are numbers. None may be there twice.
#[track_caller]
pub fn serials<'a>(all: impl IntoIterator<Item = &'a Held>) -> BTreeSet<u32> {
    let mut serials = BTreeSet::new();
    all.into_iter().for_each(|it| assert!(serials.insert(it.text().parse().unwrap()), "{it:?}"));
    serials
}

impl Client {
    /// What a POP gets, which may be nothing.
    #[track_caller]
    pub fn take(&mut self, request: Request) -> Vec<Held> {
        let group = request.field("consumerGroup").to_owned();
        match self.call(request) {
            reply if reply.head.code == 210 => Vec::new(),
            reply => Held::all(&group, &reply.expect(0)),
        }
    }

    /// Repeats a POP until it gets nothing.
    #[track_caller]
    pub fn take_all(&mut self, request: &Request) -> Vec<Held> {
        let batches = std::iter::repeat_with(|| self.take(request.clone()));
        batches.take_while(|batch| !batch.is_empty()).flatten().collect()
    }

    /// Repeats a POP that waits, until it has got so many messages.
    #[track_caller]
    pub fn await_popped(&mut self, request: &Request, count: usize) -> Vec<Held> {
        let mut all = Vec::new();
        while all.len() < count {
            all.extend(self.take(request.clone().parking()));
        }
        all
    }
}
