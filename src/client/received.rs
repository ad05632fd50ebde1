//! A message as a broker has stored it.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use super::namespace::Namespace;
use super::{Error, Queue, compression};
use crate::message::record::{Record, offset_id};
use crate::message::{LogOffset, Timestamp, names, properties};

/// A message read from a queue. Clones share its bytes.
#[derive(Clone)]
pub struct Received {
    /// One whole, valid record.
    bytes: Bytes,
    queue: Queue,
    id: String,
    /// The topic without the client's namespace, if it is in that.
    own_topic: Option<Box<str>>,
    /// Deliveries that this process has repeated without the broker.
    pub(super) local_retries: u32,
    max_inflated_bytes: usize,
}

impl Received {
    pub(super) fn decode_all(
        broker: &str,
        body: &Bytes,
        limit: usize,
        namespace: &Namespace,
    ) -> Result<Vec<Self>, Error> {
        let (mut messages, mut rest) = (Vec::<Self>::new(), &body[..]);
        while !rest.is_empty() {
            let record = Record::parse(rest).ok_or_else(|| {
                Error::malformed(format_args!("the broker {broker} sent a malformed record"))
            })?;
            let queue = match messages.last() {
                Some(last) if last.queue.id() == record.queue() => last.queue.clone(),
                _ => Queue::new(broker, record.queue()),
            };
            let id = match record.property("UNIQ_KEY") {
                Some(id) => String::from_utf8_lossy(id).into(),
                None => offset_id(&record.store_host(), record.stamps().log_offset),
            };
            let bytes = body.slice_ref(record.as_bytes());
            rest = &rest[bytes.len()..];
            let mut message = Self {
                bytes,
                queue,
                id,
                own_topic: None,
                local_retries: 0,
                max_inflated_bytes: limit,
            };
            if namespace.is_set() {
                message.own_topic = namespace.remove(message.full_topic()).map(Box::from);
            }
            messages.push(message);
        }
        Ok(messages)
    }

    pub(crate) fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("it was parsed when it arrived")
    }

    /// The topic that has the message, which for a retry is not the one that it was sent to.
    pub(crate) fn stored_topic(&self) -> &str {
        self.record().topic_name()
    }

    /// The address that the message was sent from.
    pub(crate) fn producer_host(&self) -> String {
        self.record().born_host().address().to_string()
    }

    pub(crate) fn log_offset(&self) -> LogOffset {
        self.record().stamps().log_offset
    }

    /// The body as its producer gave it. A compressed one is inflated by each call, which fails if
    /// it is corrupt or [too large](super::ClientBuilder::max_inflated_bytes).
    pub fn body(&self) -> Result<Bytes, Error> {
        self.body_within(self.max_inflated_bytes)
    }

    /// As [`body`](Self::body), with another limit on what it inflates to.
    pub(crate) fn body_within(&self, limit: usize) -> Result<Bytes, Error> {
        let record = self.record();
        compression::inflate(self.bytes.slice_ref(record.body()), record.sys_flag(), limit)
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_compressed(&self) -> bool {
        self.record().sys_flag() & compression::COMPRESSED != 0
    }

    /// The topic that the message was sent to, also when it comes back through the group's retry
    /// topic.
    pub fn topic(&self) -> &str {
        self.own_topic.as_deref().unwrap_or_else(|| self.full_topic())
    }

    /// The same with any namespace, as brokers know it.
    pub(super) fn full_topic(&self) -> &str {
        let stored = self.record().topic_name();
        let original =
            stored.starts_with(names::RETRY_PREFIX).then(|| self.property("RETRY_TOPIC"));
        original.flatten().unwrap_or(stored)
    }

    /// The id that the producer gave the message. Retries and duplicates have the same.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The queue that the message was read from.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The message's position in its queue, counted from 0.
    pub fn offset(&self) -> u64 {
        self.record().stamps().queue_offset.0
    }

    /// The message's tag, if it has one.
    pub fn tag(&self) -> Option<&str> {
        self.property("TAGS")
    }

    /// The keys by which the message can be looked up.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property("KEYS").unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.record().property(name)?).ok()
    }

    /// All names and values, those that clients and brokers add included.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        properties::pairs(self.record().properties())
            .filter_map(|it| Some((str::from_utf8(it.name).ok()?, str::from_utf8(it.value).ok()?)))
    }

    /// When the message was sent, by the producer's clock.
    pub fn sent_at(&self) -> SystemTime {
        Timestamp(self.record().born_at().try_into().unwrap_or(0)).into()
    }

    /// When the message entered its queue, by the broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        self.record().stamps().stored_at.into()
    }

    /// How often the group has failed the message before.
    pub fn retries(&self) -> u32 {
        let by_broker = u32::try_from(self.record().reconsume_times()).unwrap_or(0);
        by_broker.saturating_add(self.local_retries)
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("topic", &self.topic())
            .field("queue", &self.queue)
            .field("offset", &self.offset())
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
