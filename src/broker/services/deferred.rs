//! Passes commands about timers and transactions to the scheduler, and makes the retries of
//! messages that consumers send back.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::catalog::CatalogService;
use super::lookups::{LookupService, no_message};
use crate::broker::Config;
use crate::broker::api::{CreateRequest, Error, SendBack};
use crate::broker::features::deferred::{DeferredCommand, Page, TimerStats};
use crate::broker::features::retry::{self, Destination, Fate};
use crate::broker::features::send::DEFERRED_ROOM_BYTES;
use crate::broker::inboxes::{RoleWatch, SchedulerEvent, SchedulerInbox};
use crate::message::record::Record;
use crate::message::{Timestamp, TopicId, names};
use crate::store::Located;
use crate::store::commit_log::{Placed, Refused, max_append_bytes};
use crate::store::deferred::DeferredId;

/// A request to send a message back is tiny, and its message may be large. So only this much of
/// such messages waits for the log, and one that has not been read yet counts as a quarter of that.
const COPIES_BYTES: usize = 16 << 20;
const UNREAD_BYTES: usize = COPIES_BYTES / 4;

pub struct DeferredService {
    config: Arc<Config>,
    scheduler: SchedulerInbox,
    /// The scheduler writes these.
    timer_stats: Arc<Mutex<TimerStats>>,
    role: RoleWatch,
    /// A permit for each byte of the messages that are being sent back.
    copies: Semaphore,
}

impl DeferredService {
    pub fn new(
        config: Arc<Config>,
        scheduler: SchedulerInbox,
        timer_stats: Arc<Mutex<TimerStats>>,
        role: RoleWatch,
    ) -> Rc<Self> {
        Rc::new(Self { config, scheduler, timer_stats, role, copies: Semaphore::new(COPIES_BYTES) })
    }

    pub async fn submit(&self, command: DeferredCommand) -> Result<Placed, Error> {
        self.scheduler.submit(&self.role, command).await
    }

    /// The pending timers and half messages. This waits for the scheduler, which may be reading.
    pub async fn counts(&self) -> Result<[u64; 2], Error> {
        let counts = self.scheduler.ask(SchedulerEvent::Count).await;
        let counts = counts.ok_or_else(|| Error::failed("this broker is not delivering timers"))?;
        counts.map_err(Error::failed)
    }

    pub async fn page(&self, from: DeferredId, read: Option<TopicId>) -> Result<Page, Error> {
        let page = self.scheduler.ask(|to| SchedulerEvent::Page(from, read, to)).await;
        page.ok_or_else(Error::shutting_down)?.map_err(Error::failed)
    }

    /// What the scheduler has last reported of timers.
    pub fn timer_stats(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter(
            self.timer_stats.lock().expect("a panic ends the process").table(Timestamp::now()),
        )
    }

    /// Stores a copy of a message that a consumer has failed on, as a retry or a dead letter.
    pub async fn send_back(
        &self,
        command: SendBack<'_>,
        catalog: &CatalogService,
        lookups: &LookupService,
    ) -> Result<(), Error> {
        let SendBack { group: name, offset, level, max_retries, is_always_kept, by } = command;
        let mut room = self.copies.acquire_many(UNREAD_BYTES as u32).await.expect("it is open");
        let bytes = match lookups.message_at(offset, by.as_deref()).await? {
            Located { record, is_deferred: false, .. } => record,
            Located { .. } => return Err(no_message(offset)),
        };
        drop(room.split(UNREAD_BYTES.saturating_sub(bytes.len())));
        let record = Record::parse(&bytes).ok_or_else(|| no_message(offset))?;
        let group = catalog.group_or_new(name).await?;
        if group.retry_queues == 0 && !is_always_kept {
            // The group is set to have no retries.
            return Ok(());
        }
        let most = max_retries.unwrap_or(group.max_retries);
        let fate = retry::fate(record.reconsume_times(), most, level);
        let (create, topic) = match fate {
            Fate::Retry { .. } => (CreateRequest::Retries(name.into()), names::retry_topic(name)),
            Fate::DeadLetter => {
                (CreateRequest::DeadLetters(name.into()), names::dead_letter_topic(name))
            }
        };
        if catalog.topic(&topic).is_err() {
            catalog.create(&create).await?;
        }
        let topic = catalog.topic(&topic)?;
        let queue = fastrand::u32(..topic.write_queues.min(topic.read_queues).max(1));
        let destination =
            Destination { fate, topic: &topic, queue, store_host: &self.config.advertise.into() };
        let (encoded, due) =
            destination.copy(&record, &self.config.deferred.levels, Timestamp::now())?;
        drop(bytes);
        // The log might take the timer, and then have no room for its delivery.
        let most_bytes = max_append_bytes(self.config.store.segment_bytes);
        if due.is_some() && encoded.record.len() + DEFERRED_ROOM_BYTES > most_bytes {
            return Err(Refused::TooLarge.into());
        }
        self.submit(DeferredCommand::Store { encoded, due }).await.map(drop)
    }
}
