//! The scheduler's one batch for the log, and who waits for each of its appends.

use tokio::sync::oneshot;

use super::pending::Pending;
use super::quota::TURN_BYTES;
use crate::broker::api::Error;
use crate::message::record::{Draft, Host, Record};
use crate::message::{QueueKey, TopicId};
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::{Batch, Outcome, Placed};
use crate::store::deferred::DeferredId;

/// Hears of a command's outcome once that is committed.
pub type Asker = oneshot::Sender<Result<Placed, Error>>;

pub struct Outbox {
    /// The broker's address, for the records.
    pub host: Host,
    batch: Batch,
    /// For each append, what it ends and who waits for it.
    appends: Vec<(Option<DeferredId>, Option<Asker>)>,
}

impl Outbox {
    pub fn new(host: Host) -> Self {
        Self { host, batch: Batch::default(), appends: Vec::new() }
    }

    /// False from a batch's first append until it is back from the log.
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty()
    }

    pub fn message(&mut self, topic: TopicId, draft: &Draft, asker: Option<Asker>) {
        self.batch.push_whole_message(topic, draft);
        self.batch.finish_append(QueueKey { topic, queue: draft.queue });
        self.appends.push((None, asker));
    }

    pub fn change(&mut self, change: Change, asker: Option<Asker>) {
        self.batch.push_change(change);
        self.appends.push((None, asker));
    }

    /// Ends a deferred message by delivering `draft`.
    pub fn release(
        &mut self,
        pending: &mut Pending,
        deferred_id: DeferredId,
        topic: TopicId,
        draft: &Draft,
        asker: Option<Asker>,
    ) {
        self.batch.push_whole_message(topic, draft);
        self.batch.finish_release(QueueKey { topic, queue: draft.queue }, deferred_id);
        pending.submit_end(deferred_id);
        self.appends.push((Some(deferred_id), asker));
    }

    pub fn deliver_timer(
        &mut self,
        pending: &mut Pending,
        catalog: &Catalog,
        (deferred_id, topic, record): (DeferredId, TopicId, &Record),
    ) {
        let (born_host, host) = (record.born_host(), self.host);
        let draft = record.draft(&born_host, &host);
        let draft = Draft { queue: readable_queue(catalog, &draft), ..draft };
        self.release(pending, deferred_id, topic, &draft, None);
    }

    /// Ends a deferred message without a delivery.
    pub fn discard(
        &mut self,
        pending: &mut Pending,
        deferred_id: DeferredId,
        asker: Option<Asker>,
    ) {
        self.batch.push_change(Change::Finish(deferred_id));
        pending.submit_end(deferred_id);
        self.appends.push((Some(deferred_id), asker));
    }

    pub fn take(&mut self) -> Option<Batch> {
        (!self.batch.is_empty()).then(|| std::mem::take(&mut self.batch))
    }

    /// Answers the askers, and returns the outcome of each append that was to end a message.
    pub fn take_back(&mut self, mut batch: Batch) -> Vec<(DeferredId, Outcome)> {
        let mut ends = Vec::new();
        for ((deferred_id, asker), outcome) in self.appends.drain(..).zip(batch.outcomes()) {
            ends.extend(deferred_id.map(|deferred_id| (deferred_id, outcome.clone())));
            let shortfall = batch.shortfall.map_or(Ok(()), |it| Err(Error::from(it)));
            let outcome = outcome.as_ref().map_err(|refused| Error::from(refused.clone()));
            answer(asker, outcome.and_then(|placed| shortfall.map(|()| *placed)));
        }
        batch.clear(4 * TURN_BYTES);
        self.batch = batch;
        ends
    }
}

/// The queue that a deferred message is delivered to. That is the queue that it was sent to, unless
/// the topic has shrunk since, and consumers no longer read there.
pub fn readable_queue(catalog: &Catalog, draft: &Draft) -> u32 {
    match catalog.topic(draft.topic) {
        Some(topic) if (1..=draft.queue).contains(&topic.read_queues) => {
            draft.queue % topic.read_queues
        }
        _ => draft.queue,
    }
}

pub fn answer(asker: Option<Asker>, outcome: Result<Placed, Error>) {
    // An asker that has gone needs no answer.
    let _ = asker.map(|asker| asker.send(outcome));
}
