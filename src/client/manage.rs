//! What an application needs of administration: its topics, and its groups' lag.

use std::time::Duration;

use super::admin::{Cluster, NewTopic};
use super::{Client, Error, Queue};
use crate::message::names;

/// How far a group is behind in one queue.
#[derive(Clone, Debug)]
pub struct Lag {
    topic: String,
    queue: Queue,
    offset: u64,
    messages: u64,
    age: Option<Duration>,
}

impl Lag {
    /// The queue's topic. A group's retries are in `%RETRY%<group>`.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The queue.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The group's committed offset, which is that of the next message to consume.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many messages wait, before any filter.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// How long the oldest of them has waited. `None` if the topic may not be read.
    pub fn age(&self) -> Option<Duration> {
        self.age
    }
}

impl Client {
    /// Creates a topic with `queues` on each broker that lacks it. A broker that has the topic
    /// keeps it as it is, so an application can call this at every start.
    ///
    /// It fails, and changes nothing, if such a broker has no master, or if the name servers know
    /// several clusters.
    pub async fn create_topic(&self, topic: &str, queues: u32) -> Result<(), Error> {
        let topic = &self.namespace().add(topic);
        names::topic(topic.as_bytes()).map_err(Error::invalid)?;
        if queues == 0 {
            return Err(Error::invalid("a topic needs at least one queue"));
        }
        let new = NewTopic { queues: Some(queues), ..NewTopic::default() };
        Cluster::survey(self).await?.create_topic(topic, new).await.map(drop)
    }

    /// A group's lag in each of its queues. A broadcasting group stores no offsets, and has none.
    ///
    /// A slave answers for a master that is down. The call fails if a broker has no node that
    /// answers, so the result is never a part of the lag.
    pub async fn lag(&self, group: &str) -> Result<Vec<Lag>, Error> {
        let group = &self.namespace().add(group);
        names::group(group.as_bytes()).map_err(Error::invalid)?;
        let state = Cluster::survey(self).await?.group(group).await?;
        state.gaps.check_whole()?;
        let lags = state.queues.into_iter().map(|it| Lag {
            age: it.age(),
            messages: it.lag,
            topic: self.namespace().remove(&it.position.topic).unwrap_or(it.position.topic),
            queue: it.position.queue,
            offset: it.position.offset,
        });
        Ok(lags.collect())
    }
}
