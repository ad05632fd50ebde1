//! What a member's coordinator and workers share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio::sync::{mpsc, oneshot};

use super::delivery::Offer;
use super::{ConsumerBuilder, Mode};
use crate::client::connection::Pool;
use crate::client::mutex::lock;
use crate::client::pull::Source;
use crate::client::route::Route;
use crate::client::{Error, ErrorKind, Queue, Start};

pub(super) type TopicQueue = (String, Queue);

/// The application asks for a queue's position to be moved.
#[derive(Debug)]
pub(super) struct Seek {
    pub queue: TopicQueue,
    pub to: Start,
    pub done: oneshot::Sender<Result<u64, Error>>,
}

impl Seek {
    pub(super) fn refuse(self) {
        let (topic, queue) = &self.queue;
        let text = format_args!("this member does not have the queue {queue} of {topic}");
        _ = self.done.send(Err(Error::new(ErrorKind::NoRoute, text)));
    }
}

pub(super) struct Member {
    /// The topics include the group's retry topic, unless the member is broadcasting.
    pub settings: ConsumerBuilder,
    pub id: String,
    pub pool: Pool,
    pub began: SystemTime,
    /// The last route that each topic had.
    pub routes: Mutex<BTreeMap<String, Arc<Route>>>,
    pub out: mpsc::UnboundedSender<Result<Offer, Error>>,
}

impl Member {
    pub(super) fn route(&self, topic: &str) -> Option<Arc<Route>> {
        lock(&self.routes).get(topic).cloned()
    }

    pub(super) fn source(&self, topic: &str, queue: &Queue) -> Source {
        let ConsumerBuilder { client, group, topics, .. } = &self.settings;
        Source {
            client: client.clone(),
            group: group.clone(),
            topic: topic.into(),
            queue: queue.clone(),
            filter: topics.get(topic).cloned().unwrap_or_default(),
        }
    }

    pub(super) fn start(&self) -> Start {
        let is_broadcasting = self.settings.mode == Mode::Broadcasting;
        self.settings.start.unwrap_or(if is_broadcasting { Start::Last } else { Start::First })
    }

    pub(super) fn max_retries(&self) -> u32 {
        let usual = if self.settings.mode == Mode::Ordered { u32::MAX } else { 16 };
        self.settings.max_retries.unwrap_or(usual)
    }

    /// Logs a failure, and tells the application of one that will not pass, once in a row.
    pub(super) fn report(&self, error: Error, is_lasting: bool, was_told: &mut bool) {
        tracing::debug!("a consumer of the group {} will try again: {error}", self.settings.group);
        if is_lasting && !std::mem::replace(was_told, true) {
            _ = self.out.send(Err(error));
        }
    }
}
