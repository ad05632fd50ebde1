//! The requests of `mqadmin`, the Dashboard and other tools.

mod clients;
mod config;
mod counters;
mod definitions;
mod progress;
mod reset;
mod scrape;
mod shards;

use std::cell::Cell;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use super::Control;
use super::lookups::check_room;
use crate::broker::caller::{Answer, Peer};
use crate::broker::refusals::failure;
use crate::message::{LogOffset, Timestamp, record};
use crate::protocol::bodies::MessageQueue;
use crate::protocol::{Command, Refusal, RequestCode as Code};

/// Each may hold a row for every queue, and keeps the shards and the disk from other work.
const SURVEYS_AT_ONCE: usize = 2;
/// A reply up to this size is given even to a peer that has others to read.
const SMALL_REPLY_BYTES: usize = 64 << 10;

type Served = Result<Answer, Refusal>;

pub struct Admin {
    started_at: Timestamp,
    surveys: Semaphore,
    /// These wait for the log, and a stalled disk must not keep figures from being read.
    resets: Semaphore,
    /// Held while a scrape reads the disk.
    scrape: Arc<Mutex<()>>,
    /// When the oldest message was stored, for as long as the log starts at this offset.
    earliest: Cell<Option<(LogOffset, Timestamp)>>,
}

impl Admin {
    pub fn new() -> Self {
        let surveys = Semaphore::new(SURVEYS_AT_ONCE);
        Self {
            started_at: Timestamp::now(),
            surveys,
            resets: Semaphore::new(1),
            scrape: Arc::default(),
            earliest: Cell::new(None),
        }
    }
}

impl Control {
    pub(super) async fn serve_tool(&self, peer: &Peer, command: &Command<'_>) -> Served {
        let answer = match command.code() {
            Code::TOPIC_CONFIG => self.topic_config(command),
            Code::ALL_TOPIC_CONFIGS => Ok(self.all_topic_configs()),
            Code::BROKER_SYSTEM_TOPICS => Ok(self.system_topics()),
            Code::GROUP_CONFIG => self.group_config(command).await,
            Code::ALL_GROUP_CONFIGS => Ok(self.all_group_configs()),
            Code::DELETE_GROUP => self.delete_group(command).await,
            Code::BROKER_CONFIG => Ok(self.broker_config()),
            Code::SET_BROKER_CONFIG => self.set_broker_config(command).await,
            Code::DELAY_OFFSETS => Ok(self.delay_offsets()),
            Code::SUBSCRIPTION => self.subscription(command),
            Code::PRODUCER_CONNECTIONS => self.producer_connections(command),
            Code::ALL_PRODUCERS => Ok(self.all_producers()),
            Code::RUNNING_INFO => self.running_info(command).await,
            Code::CONSUME_DIRECTLY => self.consume_directly(command).await,
            Code::MEMBER_OFFSETS => self.member_offsets(command).await,
            // Boxed, or the task of every heartbeat would have room for the largest of these.
            _ => Box::pin(self.serve_from_shards(command)).await,
        }?;
        match &answer {
            Answer::Body(body) if body.len() > record::MAX_BYTES => return Err(too_long()),
            Answer::Body(body) if body.len() > SMALL_REPLY_BYTES => check_room(peer)?,
            _ => {}
        }
        Ok(answer)
    }

    async fn serve_from_shards(&self, command: &Command<'_>) -> Served {
        let writes = matches!(command.code(), Code::RESET_OFFSETS | Code::CLONE_OFFSETS);
        let _turn = if writes { &self.admin.resets } else { &self.admin.surveys }.acquire().await;
        match command.code() {
            Code::TOPIC_STATS => self.topic_stats(command).await,
            Code::CONSUME_STATS => self.consume_stats(command).await,
            Code::ALL_CONSUME_STATS => self.all_consume_stats(command).await,
            Code::TIME_SPANS => self.time_spans(command).await,
            Code::GROUPS_OF_TOPIC => self.groups_of_topic(command).await,
            Code::TOPICS_OF_GROUP => self.topics_of_group(command).await,
            Code::ALL_OFFSETS => Ok(self.all_offsets().await),
            Code::CONSUMER_CONNECTIONS => self.consumer_connections(command).await,
            Code::RESET_OFFSETS => self.reset_offsets(command).await,
            Code::CLONE_OFFSETS => self.clone_offsets(command).await,
            Code::COUNTER => self.counter(command).await,
            Code::HELD_COUNTS => self.held_counts().await,
            Code::RUNTIME_INFO => self.runtime_info().await,
            code => Err(Refusal::unsupported(code)),
        }
    }

    fn message_queue(&self, topic: &str, queue: u32) -> MessageQueue {
        let broker_name = self.config.name.clone();
        MessageQueue { broker_name, queue_id: queue.into(), topic: topic.into() }
    }
}

fn too_long() -> Refusal {
    failure("the reply would exceed the frame limit of 16 MiB")
}

fn join(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(",")
}
