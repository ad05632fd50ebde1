//! Requests as Apache's Java client writes them. Codes are literal, to check the server's own.

use std::fmt::Display;

use bytes::BufMut;
use ringmq::protocol::{Encoding, FrameWriter, Head, RequestCode};
use serde_json::{Value, json};

pub const BORN_AT: u64 = 1_700_000_000_000;

// Bits of a pull's `sysFlag`.
pub const COMMITS: u32 = 1;
pub const MAY_WAIT: u32 = 2;
pub const HAS_SUBSCRIPTION: u32 = 4;

#[derive(Clone, Debug)]
pub struct Request {
    head: Head,
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self { head: Head::request(RequestCode(code), 0), fields: Vec::new(), body: Vec::new() }
    }

    pub fn code(self, code: i32) -> Self {
        Self { head: Head { code, ..self.head }, ..self }
    }

    pub fn version(self, version: i32) -> Self {
        Self { head: Head { version, ..self.head }, ..self }
    }

    pub fn marked_as_reply(self) -> Self {
        Self { head: Head { flag: 1, ..self.head }, ..self }
    }

    pub fn one_way(self) -> Self {
        Self { head: Head { flag: 2, ..self.head }, ..self }
    }

    pub fn binary(self) -> Self {
        Self { head: Head { encoding: Encoding::Binary, ..self.head }, ..self }
    }

    pub fn with(self, name: &'static str, value: impl Display) -> Self {
        let mut request = self.without(name);
        request.fields.push((name, value.to_string()));
        request
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(other, _)| *other != name);
        self
    }

    pub fn field(&self, name: &str) -> &str {
        &self.fields.iter().find(|(other, _)| *other == name).unwrap().1
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Gives a send these properties.
    pub fn properties(self, pairs: &[(&str, &str)]) -> Self {
        self.with("i", properties(pairs))
    }

    pub fn tagged(self, tag: &str) -> Self {
        self.properties(&[("TAGS", tag)])
    }

    /// Lets a pull wait this long for a message.
    pub fn waiting(self, milliseconds: u64) -> Self {
        self.with("sysFlag", MAY_WAIT | HAS_SUBSCRIPTION).with("suspendTimeoutMillis", milliseconds)
    }

    pub fn by_sql(self, expression: &str) -> Self {
        self.with("expressionType", "SQL92").with("subscription", expression)
    }

    /// Makes a pull rely on the subscription in its connection's heartbeat.
    pub fn by_heartbeat(self) -> Self {
        self.with("sysFlag", 0).without("subscription")
    }

    pub fn write(&self, opaque: i32, out: &mut Vec<u8>) {
        let frame = FrameWriter::new(out, Head { opaque, ..self.head });
        let frame = self.fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value));
        frame.finish(&self.body);
    }
}

/// A frame with a header that a test has written out by hand.
pub fn literal(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32((4 + header.len() + body.len()) as u32);
    frame.put_u32(u32::from(encoding) << 24 | header.len() as u32);
    [&frame, header, body].concat()
}

fn properties(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect()
}

pub fn send(topic: &str, queue: impl Display, body: impl Into<Vec<u8>>) -> Request {
    let request = Request::new(310).with("a", "P").with("b", topic).with("c", "TBW102");
    request.with("d", 4).with("e", queue).with("f", 0).with("g", BORN_AT).with("h", 0).body(body)
}

/// One message of a batch. A batch's body is its entries, one after another.
pub fn batch_entry(flag: i32, body: &[u8], pairs: &[(&str, &str)]) -> Vec<u8> {
    let (properties, mut entry) = (properties(pairs), Vec::new());
    entry.put_u32((22 + body.len() + properties.len()) as u32);
    entry.put_u64(0);
    entry.put_i32(flag);
    entry.put_u32(body.len() as u32);
    entry.put_slice(body);
    entry.put_u16(properties.len() as u16);
    entry.put_slice(properties.as_bytes());
    entry
}

pub fn send_batch(topic: &str, queue: u32, entries: &[Vec<u8>]) -> Request {
    send(topic, queue, entries.concat()).code(320).with("m", true)
}

fn about_queue(code: i32, topic: &str, queue: u32) -> Request {
    Request::new(code).with("topic", topic).with("queueId", queue)
}

/// A pull by the group `G` that matches every message and does not wait.
pub fn pull(topic: &str, queue: u32, offset: u64) -> Request {
    about_queue(11, topic, queue)
        .with("consumerGroup", "G")
        .with("queueOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", HAS_SUBSCRIPTION)
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 0)
        .with("subscription", "*")
        .with("subVersion", 0)
}

pub fn query_offset(group: &str, topic: &str, queue: u32) -> Request {
    about_queue(14, topic, queue).with("consumerGroup", group)
}

pub fn commit_offset(group: &str, topic: &str, queue: u32, offset: i64) -> Request {
    query_offset(group, topic, queue).code(15).with("commitOffset", offset)
}

pub fn search_offset(topic: &str, queue: u32, time: u64) -> Request {
    about_queue(29, topic, queue).with("timestamp", time)
}

pub fn max_offset(topic: &str, queue: u32) -> Request {
    about_queue(30, topic, queue)
}

pub fn min_offset(topic: &str, queue: u32) -> Request {
    about_queue(31, topic, queue)
}

pub fn earliest_time(topic: &str, queue: u32) -> Request {
    about_queue(32, topic, queue)
}

pub fn put_topic(topic: &str, queues: u32) -> Request {
    Request::new(17)
        .with("topic", topic)
        .with("defaultTopic", "TBW102")
        .with("readQueueNums", queues)
        .with("writeQueueNums", queues)
        .with("perm", 6)
        .with("topicFilterType", "SINGLE_TAG")
}

pub fn delete_topic(topic: &str) -> Request {
    Request::new(215).with("topic", topic)
}

pub fn put_group(config: Value) -> Request {
    Request::new(200).body(config.to_string())
}

pub fn subscription(topic: &str, expression: &str) -> Value {
    json!({ "topic": topic, "subString": expression, "expressionType": "TAG", "subVersion": 1 })
}

pub fn heartbeat_as(client: &str, group: &str, model: &str, subscription: Value) -> Request {
    let consumer = json!({
        "groupName": group,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": model,
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "subscriptionDataSet": [subscription],
    });
    let body = json!({ "clientID": client, "producerDataSet": [], "consumerDataSet": [consumer] });
    Request::new(34).body(body.to_string())
}

/// The heartbeat of a clustering consumer of all of the topic `T`.
pub fn heartbeat(client: &str, group: &str) -> Request {
    heartbeat_as(client, group, "CLUSTERING", subscription("T", "*"))
}

pub fn producer_heartbeat(client: &str, group: &str) -> Request {
    let body = json!({ "clientID": client, "producerDataSet": [{ "groupName": group }] });
    Request::new(34).body(body.to_string())
}

pub fn members(group: &str) -> Request {
    Request::new(38).with("consumerGroup", group)
}

pub fn route(topic: &str) -> Request {
    Request::new(105).with("topic", topic)
}

pub fn delete_route(topic: &str) -> Request {
    Request::new(216).with("topic", topic)
}

pub fn view(offset: u64) -> Request {
    Request::new(33).with("offset", offset.cast_signed())
}

pub fn by_key(key: &str) -> Request {
    let request = Request::new(12).with("topic", "T").with("key", key).with("maxNum", 64);
    request.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

pub fn by_unique_key(key: &str) -> Request {
    by_key(key).with("_UNIQUE_KEY_QUERY", true).with("maxNum", 1)
}
