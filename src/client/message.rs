//! A message on its way to a broker.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::{Error, Queue};
use crate::message::{TagHash, properties};

/// Whether a property steers brokers and clients. Methods set those that a producer may.
pub(crate) fn is_reserved(name: &str) -> bool {
    matches!(name, "TAGS" | "KEYS" | "UNIQ_KEY" | "WAIT" | "RETRY_TOPIC")
        || properties::DEFERRING.contains(&name)
}

/// A message to send. A part that breaks a rule makes the send fail with
/// [`ErrorKind::Invalid`](super::ErrorKind::Invalid).
///
/// ```
/// # use ringmq::client::Message;
/// let message = Message::new("orders", "paid in full")
///     .sharding_key("order-17")
///     .tag("paid")
///     .property("region", "eu");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    pub(super) topic: String,
    pub(super) body: Bytes,
    pub(super) properties: Vec<u8>,
    pub(super) placement: Placement,
    pub(super) is_delayed: bool,
    pub(super) flaw: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    Any,
    /// Java's `hashCode` of the sharding key.
    Hash(i32),
    Queue(Queue),
}

impl Message {
    /// The body may not be empty. Brokers take up to 4 MiB by default, counted after compression.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            body: body.into(),
            properties: Vec::new(),
            placement: Placement::Any,
            is_delayed: false,
            flaw: None,
        }
    }

    /// Sets the one tag, by which consumers can [filter](super::Filter::tags).
    pub fn tag(self, tag: &str) -> Self {
        self.set("TAGS", tag)
    }

    /// Adds a key by which the message can be looked up. The key may contain no space, and has no
    /// bearing on the choice of a queue.
    pub fn key(self, key: &str) -> Self {
        if key.is_empty() || key.contains(' ') {
            return self.flawed(format_args!("the key {key:?} is empty or holds a space"));
        }
        match properties::get(&self.properties, "KEYS") {
            Some(keys) => {
                let keys = format!("{} {key}", String::from_utf8_lossy(keys));
                self.set("KEYS", &keys)
            }
            None => self.set("KEYS", key),
        }
    }

    /// Sets a property, by which consumers can [filter](super::Filter::sql). Neither name nor value
    /// may be empty, and the names that RocketMQ itself uses, such as `TAGS`, are refused.
    pub fn property(self, name: &str, value: &str) -> Self {
        if is_reserved(name) {
            return self.flawed(format_args!("the property name {name} is reserved"));
        }
        self.set(name, value)
    }

    /// Sends the message to the queue that Java's `SelectMessageQueueByHash` picks for this string.
    /// Messages with one key stay in order for as long as the topic's list of queues stays the
    /// same.
    pub fn sharding_key(self, key: &str) -> Self {
        Self { placement: Placement::Hash(TagHash::of(key.as_bytes()).0), ..self }
    }

    /// Sends the message to this queue, in place of any that a sharding key picks.
    pub fn queue(self, queue: Queue) -> Self {
        Self { placement: Placement::Queue(queue), ..self }
    }

    /// Hides the message from consumers for this long after the broker has received it.
    pub fn delay(self, delay: Duration) -> Self {
        self.timer("TIMER_DELAY_MS", delay)
    }

    /// Hides the message from consumers until this time.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.timer("TIMER_DELIVER_MS", since_epoch)
    }

    /// The bytes of its body and its properties.
    #[cfg(feature = "server")]
    pub(crate) fn len(&self) -> usize {
        self.body.len() + self.properties.len()
    }

    /// The first rule that one of its parts breaks.
    #[cfg(feature = "server")]
    pub(crate) fn flaw(&self) -> Option<&Error> {
        self.flaw.as_ref()
    }

    fn timer(mut self, name: &str, time: Duration) -> Self {
        let cleared = [("TIMER_DELAY_MS", ""), ("TIMER_DELIVER_MS", "")];
        self.properties = properties::amended(&self.properties, &cleared);
        self.is_delayed = true;
        self.set(name, &time.as_millis().to_string())
    }

    pub(super) fn set(mut self, name: &str, value: &str) -> Self {
        if [name, value].iter().any(|text| text.is_empty() || text.contains(['\u{1}', '\u{2}'])) {
            return self.flawed(format_args!(
                "the property {name:?} has a name or value that is empty or holds U+0001 or U+0002"
            ));
        }
        if properties::get(&self.properties, name).is_some() {
            self.properties = properties::amended(&self.properties, &[(name, "")]);
        }
        self.properties.reserve(name.len() + value.len() + 2);
        properties::push(&mut self.properties, name.as_bytes(), value.as_bytes());
        self
    }

    fn flawed(mut self, flaw: std::fmt::Arguments) -> Self {
        self.flaw.get_or_insert_with(|| Error::invalid(flaw));
        self
    }
}
