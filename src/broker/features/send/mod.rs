//! Admits a send: checks it, and encodes its records into the shard's batch.
//!
//! [`Admission`] is fed sends and the catalog. An admitted send adds exactly one append to the
//! batch, and any other outcome leaves the batch as it was. The usual send allocates nothing.

mod deferred;
mod limits;
mod rules;
mod scan;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fastrand::Rng;

pub use self::deferred::Receipt;
use self::deferred::defer;
pub use self::limits::SendLimits;
pub use self::rules::DEFERRED_ROOM_BYTES;
use self::rules::{check_size, unsupported};
use self::scan::{Scanned, rewrite, scan};
use super::deferred::{Delivery, Policy};
use super::retry;
use super::routing::Tables;
use crate::broker::api::{CreateRequest, Error, Send};
use crate::message::batch::next_entry;
use crate::message::record::{self, Draft, Host, TRANSACTION_BITS};
use crate::message::{Labels, QueueKey, Timestamp, names, perm, properties};
use crate::store::catalog::{Change, Topic};
use crate::store::commit_log::{Batch, max_append_bytes};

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

pub struct Settings {
    pub store_host: Host,
    pub max_body_bytes: usize,
    pub segment_bytes: u64,
    pub deferred: Policy,
}

pub struct Admission {
    settings: Settings,
    max_append_bytes: usize,
    /// The broker's own properties, after a separator for producers that end theirs without one.
    added: Vec<u8>,
    /// A producer's properties, when they cannot be stored as they came.
    rewritten: Vec<u8>,
    random: Rng,
}

impl Admission {
    /// `random` makes up missing unique keys, and chooses queues.
    pub fn new(settings: Settings, cluster: &str, random: Rng) -> Self {
        let max_append_bytes = max_append_bytes(settings.segment_bytes).min(record::MAX_BYTES);
        let mut added = properties::amended(&[], &own_properties(cluster));
        added.insert(0, properties::PAIR_END);
        Self { settings, max_append_bytes, added, rewritten: Vec::new(), random }
    }

    #[inline]
    pub fn submit(
        &mut self,
        send: &Send,
        tables: &Tables,
        born_host: &Host,
        batch: &mut Batch,
        now: Timestamp,
    ) -> Result<Submitted, Error> {
        if send.body.is_empty() {
            return Err(Error::EmptyBody);
        }
        send.check_body(self.settings.max_body_bytes)?;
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
        // Routes keep producers away. Only an ordered topic's producers would not go elsewhere.
        if topic.ordered && tables.catalog.permitted(perm::WRITE) == 0 {
            let why = "an ordered topic is not writable under this brokerPermission";
            return Err(Error::Forbidden(why.into()));
        }
        self.admit(send, topic, born_host, batch, now).map(Submitted::Admitted)
    }

    #[inline]
    fn delivery(&self, send: &Send, scanned: &Scanned, now: Timestamp) -> Result<Delivery, Error> {
        if let Some(feature) = scanned.unsupported.filter(|_| !send.is_retry()) {
            return Err(unsupported(feature));
        }
        if !scanned.may_be_deferred && send.sys_flag & TRANSACTION_BITS == 0 {
            return Ok(Delivery::AtOnce);
        }
        match self.settings.deferred.delivery(send.properties, send.reconsume_times, now)? {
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
        let mut scanned = scan(send.properties);
        let delivery = self.delivery(send, &scanned, now)?;
        let queue = send.queue_in(topic, scanned.priority(delivery), &mut self.random)?;
        let key = QueueKey { topic: topic.id, queue };
        let mut draft = send.draft(topic, queue, born_host, &self.settings.store_host);
        let mut admitted = Admitted { queue, unique_key: 0..0, receipt: None };
        if send.is_batch {
            self.push_entries(draft, topic, batch, now).inspect_err(|_| batch.abandon_append())?;
            batch.finish_append(key);
            return Ok(admitted);
        }
        let mut labels = scanned.labels(send.properties);
        if scanned.has_reserved || scanned.unique_key.is_empty() {
            scanned.unique_key = rewrite(send.properties, &mut self.rewritten, &mut self.random);
            draft.properties[0] = &self.rewritten;
            labels = Labels::of(&self.rewritten);
        }
        let terminated = draft.properties[0].last() == Some(&properties::PAIR_END);
        draft.properties[1] = &self.added[usize::from(terminated)..];
        if delivery != Delivery::AtOnce {
            let (deferral, receipt) =
                defer(draft, topic, delivery, send.is_retry(), self.max_append_bytes, now)?;
            batch.push_change(Change::Defer(deferral));
            return Ok(Admitted { receipt: Some(receipt.into()), ..admitted });
        }
        let fitted;
        if draft.properties_len() > properties::MAX_BYTES && send.is_retry() {
            fitted = properties::fitted(draft.properties.concat());
            draft.properties = [&fitted, &[]];
            (labels, scanned.unique_key) = (Labels::of(&fitted), 0..0);
        }
        check_size(&draft, 0, self.max_append_bytes)?;
        batch.push_message(topic.id, &draft, &labels);
        batch.finish_append(key);
        let at = batch.bytes().len() - draft.properties_len();
        admitted.unique_key = at + scanned.unique_key.start..at + scanned.unique_key.end;
        Ok(admitted)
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
            let scanned = scan(draft.properties[0]);
            if let Some(feature) = scanned.unsupported {
                return Err(unsupported(feature));
            }
            if scanned.may_be_deferred
                && self.settings.deferred.delivery(draft.properties[0], 0, now)? != Delivery::AtOnce
            {
                return Err(not_in_batch());
            }
            check_size(&draft, batch.bytes().len() - start, self.max_append_bytes)?;
            batch.push_message(topic.id, &draft, &scanned.labels(draft.properties[0]));
        }
        Ok(())
    }
}

fn not_in_batch() -> Error {
    Error::illegal("a delayed or transactional message cannot be sent in a batch")
}
