//! A topic's retention and limit as people choose them, and what a change of a topic can lose.

use super::cluster::Cluster;
use super::node::Result;
use super::topic::{AttributeEdit, TopicState};
use crate::display::format::counted;
use crate::limit::Rate;
use crate::message::Timestamp;
use crate::message::names::attribute;
use crate::store::catalog::Retention;

/// What is `None` stays as it is, and `Some(None)` goes back to the default.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TopicShare {
    pub retention: Option<Option<Retention>>,
    pub send_limit: Option<Option<Rate>>,
}

impl TopicShare {
    pub(crate) fn edits(self) -> Vec<AttributeEdit> {
        let retention =
            self.retention.map(|it| (attribute::RETENTION, it.map(|it| it.to_string())));
        let send_limit = self.send_limit.map(|it| (attribute::SEND_LIMIT, it.map(String::from)));
        retention.into_iter().chain(send_limit).collect()
    }
}

impl Cluster {
    /// What so many `queues` and this `retention` take away, if anything. The words go on from "this will".
    pub(crate) async fn loss_by(
        &self,
        topic: &TopicState,
        queues: Option<u32>,
        retention: Option<Option<Retention>>,
    ) -> Result<Option<String>> {
        let mut losses = Vec::from_iter(queues.and_then(|kept| topic.loss_at(kept)));
        if let Some(new) = retention.filter(|_| topic.messages() > 0) {
            let old = self.topic_traits(&topic.name, &topic.route).await?.retention;
            // The log's own retention is not known here, and may be any.
            let is_shorter = |old: &str| old.parse().map_or(new.is_some(), |old| new < Some(old));
            let is_shorter = old.split(", ").any(is_shorter) && self.has_older(topic, new).await;
            let (name, new) = (&topic.name, new.map_or("the log's".into(), |it| it.to_string()));
            losses.extend(is_shorter.then(|| {
                format!("shorten {name}'s retention from {old} to {new}, and drop what is older")
            }));
        }
        Ok((!losses.is_empty()).then(|| losses.join(", and ")))
    }

    /// Whether the topic may have a message that is past this retention.
    async fn has_older(&self, topic: &TopicState, retention: Option<Retention>) -> bool {
        let horizon = match retention {
            Some(Retention::For(time)) => Timestamp::now().before(time),
            other => return other.is_none(),
        };
        for (queue, _) in topic.extents.iter().filter(|it| it.1.messages() > 0) {
            let earliest = async {
                self.reader_of(queue.broker())?.earliest_time(&topic.name, queue.id()).await
            };
            if !earliest.await.is_ok_and(|time| time >= horizon) {
                return true;
            }
        }
        false
    }
}

impl TopicState {
    /// What going down to `kept` queues on each broker does, if it takes any away.
    fn loss_at(&self, kept: u32) -> Option<String> {
        let gone = Vec::from_iter(self.extents.iter().filter(|(queue, _)| queue.id() >= kept));
        let messages = gone.iter().map(|(_, it)| it.messages()).fold(0, u64::saturating_add);
        let (queues, messages) =
            (counted(gone.len() as u64, "queue"), counted(messages, "message"));
        let shrinks = self.route.brokers.iter().any(|it| it.read_queues > kept);
        shrinks
            .then(|| format!("take {queues} with {messages} away from {}'s consumers", self.name))
    }
}
