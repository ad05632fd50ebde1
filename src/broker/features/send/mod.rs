//! Admits a send: checks it, and encodes its records into the shard's batch.

mod deferred;
mod known;

use std::ops::Range;

pub use self::deferred::Receipt;
use self::known::{Known, rewrite, scan};
use crate::broker::api::Error;
use crate::broker::api::{CreateRequest, Send};
use crate::broker::features::deferred::{Delivery, Policy};
use crate::broker::features::retry;
use crate::broker::features::routing::Tables;
use crate::broker::features::topics::check_queue;
use crate::message::batch::next_entry;
use crate::message::perm;
use crate::message::record::{self, Draft, Host, TRANSACTION_BITS};
use crate::message::{Labels, LogOffset, QueueKey, Timestamp, names, properties};
use crate::store::catalog::Topic;
use crate::store::commit_log::{Batch, ENVELOPE_BYTES, max_append_bytes};

/// A deferred message leaves room for what the broker may add when it ends.
pub const DEFERRED_ROOM_BYTES: usize = 400;
/// Every message leaves this much of the largest record for the topic name and the properties that
/// its retry gets, and for the room that the retry needs as a deferred message.
const RETRY_ROOM_BYTES: usize = 1024 + DEFERRED_ROOM_BYTES;

const MULTI_TAG: u32 = 0x2;
const INNER_BATCH_BITS: u32 = 0xC0;

impl<'a> Send<'a> {
    #[inline]
    pub fn check_body(&self, max_bytes: usize) -> Result<(), Error> {
        if self.body.len() > max_bytes {
            return Err(Error::BodyTooLarge { bytes: self.body.len(), limit: max_bytes });
        }
        if self.sys_flag & INNER_BATCH_BITS != 0 {
            return Err(Error::illegal(
                "batches that consumers unpack (BatchCQ) are not supported",
            ));
        }
        Ok(())
    }

    /// Whether a consumer sends a message that it has failed on. The broker has accepted that
    /// message once, so it does not refuse it now for its properties.
    fn is_retry(&self) -> bool {
        self.topic.starts_with(names::RETRY_PREFIX.as_bytes())
    }

    /// For other topics it is the route that keeps producers away, as with Apache's broker.
    #[inline]
    pub fn check_topic(&self, topic: &Topic) -> Result<(), Error> {
        if topic.perm & perm::WRITE == 0 { refuse_internal(&topic.name) } else { Ok(()) }
    }

    #[inline]
    pub fn draft(
        &self,
        topic: &'a Topic,
        queue: u32,
        born_host: &'a Host,
        store_host: &'a Host,
    ) -> Draft<'a> {
        Draft {
            topic: &topic.name,
            queue,
            flag: self.flag,
            sys_flag: self.sys_flag & !TRANSACTION_BITS
                | if topic.multi_tag { MULTI_TAG } else { 0 },
            born_at: self.born_at,
            born_host,
            store_host,
            reconsume_times: self.reconsume_times,
            half_offset: LogOffset(0),
            body: self.body,
            properties: [self.properties, &[]],
        }
    }
}

pub enum Submitted {
    Admitted(Admitted),
    /// The send can be submitted again once this exists.
    Create(CreateRequest),
    /// [`Tables::missing_topic`] says whether the topic may be created.
    UnknownTopic,
}

pub struct Admitted {
    pub queue: u32,
    /// Where the producer's id for the message lies in the batch's bytes. Empty without one.
    pub unique_key: Range<usize>,
    pub receipt: Option<Box<Receipt>>,
}

/// The properties that the broker gives each single message.
pub fn own_properties(cluster: &str) -> [(&'static str, &str); 3] {
    [("CLUSTER", cluster), ("MSG_REGION", "DefaultRegion"), ("TRACE_ON", "true")]
}

pub struct Settings<'a> {
    pub store_host: Host,
    pub cluster: &'a str,
    pub max_body_bytes: usize,
    pub segment_bytes: u64,
    pub deferred: Policy,
}

pub struct Admission {
    store_host: Host,
    max_body_bytes: usize,
    max_append_bytes: usize,
    deferred: Policy,
    /// The broker's own properties, after a separator for producers that end theirs without one.
    added: Vec<u8>,
    /// A producer's properties, when they cannot be stored as they came.
    rewritten: Vec<u8>,
    random: fastrand::Rng,
}

impl Admission {
    pub fn new(settings: Settings) -> Self {
        Self {
            store_host: settings.store_host,
            max_body_bytes: settings.max_body_bytes,
            max_append_bytes: max_append_bytes(settings.segment_bytes).min(record::MAX_BYTES),
            deferred: settings.deferred,
            added: [
                vec![properties::PAIR_END],
                properties::amended(&[], &own_properties(settings.cluster)),
            ]
            .concat(),
            rewritten: Vec::new(),
            random: fastrand::Rng::new(),
        }
    }

    /// The quick checks that need no topic.
    #[inline]
    fn check(&self, send: &Send) -> Result<(), Error> {
        if send.body.is_empty() {
            return Err(Error::EmptyBody);
        }
        send.check_body(self.max_body_bytes)
    }

    /// Finds the topic of `send`, and adds the send to `batch` as one append. On any other outcome
    /// the batch stays as it was.
    #[inline]
    pub fn submit(
        &mut self,
        send: &Send,
        tables: &Tables,
        born_host: &Host,
        batch: &mut Batch,
        now: Timestamp,
    ) -> Result<Submitted, Error> {
        self.check(send)?;
        if let Some(limit) = send.retry
            && let Some(group) = send.topic.strip_prefix(names::RETRY_PREFIX.as_bytes())
            && let Some(group) = tables.catalog.group(names::group(group)?)
            && !send.is_batch
            && retry::has_given_up(send.reconsume_times, limit, group)
        {
            let Some(topic) = tables.topic(names::dead_letter_topic(&group.name).as_bytes()) else {
                return Ok(Submitted::Create(CreateRequest::DeadLetters(group.name.clone())));
            };
            let text = properties::amended(send.properties, &[("DELAY", ""), ("TRAN_MSG", "")]);
            let sys_flag = send.sys_flag & !TRANSACTION_BITS;
            let send = Send { queue: -1, properties: &text, sys_flag, ..*send };
            return self.admit(&send, topic, born_host, batch, now).map(Submitted::Admitted);
        }
        let Some(topic) = tables.topic(send.topic) else {
            // A send that would fail creates no topic.
            self.delivery(send, &scan(send.properties), now)?;
            return Ok(Submitted::UnknownTopic);
        };
        // Routes keep producers away. Only those of an ordered topic would not go elsewhere.
        if topic.ordered && tables.catalog.permitted(perm::WRITE) == 0 {
            let why = "an ordered topic is not writable under this brokerPermission";
            return Err(Error::Forbidden(why.into()));
        }
        self.admit(send, topic, born_host, batch, now).map(Submitted::Admitted)
    }

    #[inline]
    fn delivery(&self, send: &Send, known: &Known, now: Timestamp) -> Result<Delivery, Error> {
        if let Some(feature) = known.unsupported.filter(|_| !send.is_retry()) {
            return Err(unsupported(feature));
        }
        if !known.may_be_deferred && send.sys_flag & TRANSACTION_BITS == 0 {
            return Ok(Delivery::AtOnce);
        }
        match self.deferred.delivery(send.properties, send.reconsume_times, now)? {
            Delivery::AtOnce if send.sys_flag & TRANSACTION_BITS == 0 => Ok(Delivery::AtOnce),
            Delivery::AtOnce => {
                Err(Error::illegal("a transactional message needs the property TRAN_MSG"))
            }
            _ if send.is_batch => Err(not_in_batch()),
            delivery => Ok(delivery),
        }
    }

    #[inline]
    fn admit(
        &mut self,
        send: &Send,
        topic: &Topic,
        born_host: &Host,
        batch: &mut Batch,
        now: Timestamp,
    ) -> Result<Admitted, Error> {
        send.check_topic(topic)?;
        let mut known = scan(send.properties);
        let delivery = self.delivery(send, &known, now)?;
        let queue = self.choose_queue(send, topic, known.priority(delivery))?;
        let mut draft = send.draft(topic, queue, born_host, &self.store_host);
        let mut unique_key = 0..0;
        if send.is_batch {
            self.push_entries(draft, topic, batch, now).inspect_err(|_| batch.abandon_append())?;
        } else {
            let mut labels = known.labels(send.properties);
            if known.has_reserved || known.unique_key.is_empty() {
                known.unique_key = rewrite(send.properties, &mut self.rewritten, &mut self.random);
                draft.properties[0] = &self.rewritten;
                labels = Labels::of(&self.rewritten);
            }
            let terminated = draft.properties[0].last() == Some(&properties::PAIR_END);
            draft.properties[1] = &self.added[usize::from(terminated)..];
            if delivery != Delivery::AtOnce {
                return self.hold(draft, topic, (delivery, send.is_retry()), batch, now);
            }
            if draft.properties_len() > properties::MAX_BYTES && send.is_retry() {
                return self.push_fitted(draft, topic, batch);
            }
            self.check_size(&draft, 0)?;
            batch.push_message(topic.id, &draft, &labels);
            let at = batch.bytes().len() - draft.properties_len();
            unique_key = at + known.unique_key.start..at + known.unique_key.end;
        }
        batch.finish_append(QueueKey { topic: topic.id, queue });
        Ok(Admitted { queue, unique_key, receipt: None })
    }

    #[cold]
    fn push_fitted(
        &self,
        draft: Draft,
        topic: &Topic,
        batch: &mut Batch,
    ) -> Result<Admitted, Error> {
        let text = properties::fitted(draft.properties.concat());
        let draft = Draft { properties: [&text, &[]], ..draft };
        self.check_size(&draft, 0)?;
        batch.push_whole_message(topic.id, &draft);
        batch.finish_append(QueueKey { topic: topic.id, queue: draft.queue });
        Ok(Admitted { queue: draft.queue, unique_key: 0..0, receipt: None })
    }

    #[inline]
    fn choose_queue(
        &mut self,
        send: &Send,
        topic: &Topic,
        priority: Option<u32>,
    ) -> Result<u32, Error> {
        let chosen = u32::try_from(send.queue);
        if let Ok(queue) = chosen {
            check_queue(topic, queue, topic.read_queues.max(topic.write_queues))?;
        }
        match (priority, chosen) {
            (None, Ok(queue)) => Ok(queue),
            _ if topic.write_queues == 0 => {
                Err(Error::invalid(format_args!("topic {} has no write queue", topic.name)))
            }
            (Some(priority), _) => Ok(priority.min(topic.write_queues - 1)),
            (None, Err(_)) => Ok(self.random.u32(..topic.write_queues)),
        }
    }

    /// Each entry of a batch body becomes an ordinary record.
    fn push_entries(
        &self,
        shared: Draft,
        topic: &Topic,
        batch: &mut Batch,
        now: Timestamp,
    ) -> Result<(), Error> {
        if topic.name.starts_with(names::RETRY_PREFIX) {
            return Err(Error::illegal("a batch cannot be sent to a retry topic"));
        }
        let (mut rest, start) = (shared.body, batch.bytes().len());
        while !rest.is_empty() {
            let at = shared.body.len() - rest.len();
            let draft = next_entry(&mut rest, shared).ok_or_else(|| {
                Error::illegal(format_args!("the batch entry at byte {at} is malformed"))
            })?;
            let known = scan(draft.properties[0]);
            if let Some(feature) = known.unsupported {
                return Err(unsupported(feature));
            }
            if known.may_be_deferred
                && self.deferred.delivery(draft.properties[0], 0, now)? != Delivery::AtOnce
            {
                return Err(not_in_batch());
            }
            self.check_size(&draft, batch.bytes().len() - start)?;
            batch.push_message(topic.id, &draft, &known.labels(draft.properties[0]));
        }
        Ok(())
    }

    /// `earlier_bytes` is what the same append already holds.
    #[inline]
    fn check_size(&self, draft: &Draft, earlier_bytes: usize) -> Result<(), Error> {
        draft.check()?;
        let (limit, length) = (self.max_append_bytes, ENVELOPE_BYTES + draft.encoded_len());
        if length + earlier_bytes.max(room_to_leave(draft.topic)) > limit {
            return Err(Error::illegal(format_args!(
                "it does not fit, with room for a retry, in the {limit} bytes that one write to a log segment can hold"
            )));
        }
        Ok(())
    }
}

pub fn refuse_internal(topic: &str) -> Result<(), Error> {
    if names::is_internal(topic) {
        return Err(Error::Forbidden(format!(
            "{topic} is a system topic, which clients cannot send to"
        )));
    }
    Ok(())
}

/// A retry or a dead letter has used the room that its original left.
#[inline]
fn room_to_leave(topic: &str) -> usize {
    match topic {
        _ if topic.starts_with(names::RETRY_PREFIX) => DEFERRED_ROOM_BYTES,
        _ if topic.starts_with(names::DEAD_LETTER_PREFIX) => 0,
        _ => RETRY_ROOM_BYTES,
    }
}

/// A message that asks for what the broker cannot do is refused, not delivered as an ordinary one.
#[cold]
fn unsupported(feature: &str) -> Error {
    Error::illegal(format_args!("{feature} are not supported"))
}

fn not_in_batch() -> Error {
    Error::illegal("a delayed or transactional message cannot be sent in a batch")
}
