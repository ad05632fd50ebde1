//! The scheduler's one batch for the log, and the ways in which a job's turn adds to that batch.

use super::pending::Pending;
use crate::message::record::{Draft, Host, Record};
use crate::message::{QueueKey, Timestamp, TopicId};
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::Batch;
use crate::store::deferred::{DeferredId, EncodedMessage};

#[derive(Default)]
pub struct Outbox {
    pub batch: Batch,
    /// For each append, the message that it ends. These stay until the batch is back from the log.
    pub ends: Vec<Option<DeferredId>>,
}

/// A pending message whose record has been read.
pub struct Message<'a> {
    pub id: DeferredId,
    pub topic: TopicId,
    pub record: Record<'a>,
}

impl<'a> Message<'a> {
    pub fn parse(id: DeferredId, encoded: &'a Option<EncodedMessage>) -> Option<Self> {
        encoded.as_ref().and_then(|it| Some(Self { id, topic: it.topic, record: it.record()? }))
    }
}

/// What timers, commands and checks work with.
pub struct Turn<'a> {
    pub pending: &'a mut Pending,
    pub outbox: &'a mut Outbox,
    pub catalog: &'a Catalog,
    /// The broker's address, for the records.
    pub host: Host,
    pub now: Timestamp,
}

impl Turn<'_> {
    pub fn change(&mut self, change: Change) {
        self.outbox.batch.push_change(change);
        self.outbox.ends.push(None);
    }

    /// Appends a message that was never deferred.
    pub fn append(&mut self, topic: TopicId, record: &Record) {
        let born_host = record.born_host();
        self.outbox.batch.push_whole_message(topic, &record.draft(&born_host, &self.host));
        self.outbox.batch.finish_append(QueueKey { topic, queue: record.queue() });
        self.outbox.ends.push(None);
    }

    /// Ends a deferred message by delivering `draft`.
    pub fn release(&mut self, id: DeferredId, topic: TopicId, draft: &Draft) {
        self.outbox.batch.push_whole_message(topic, draft);
        self.outbox.batch.finish_release(QueueKey { topic, queue: draft.queue }, id);
        self.end(id);
    }

    pub fn deliver_timer(&mut self, Message { id, topic, record }: &Message) {
        let (born_host, host, queue) = (record.born_host(), self.host, self.readable_queue(record));
        self.release(*id, *topic, &Draft { queue, ..record.draft(&born_host, &host) });
    }

    /// Ends a deferred message without a delivery.
    pub fn discard(&mut self, id: DeferredId) {
        self.outbox.batch.push_change(Change::Finish(id));
        self.end(id);
    }

    fn end(&mut self, id: DeferredId) {
        self.pending.submit_end(id);
        self.outbox.ends.push(Some(id));
    }

    /// A deferred message is delivered to the queue that it was sent to, unless the topic has
    /// shrunk since, and consumers do not read that queue.
    pub fn readable_queue(&self, record: &Record) -> u32 {
        let queues = self.catalog.topic(record.topic_name()).map_or(0, |it| it.read_queues);
        record.queue().checked_rem(queues).unwrap_or(record.queue())
    }
}
