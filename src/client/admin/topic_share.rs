//! A topic's retention and limit as people choose them, and what a change of a topic can lose.

use super::cluster::Cluster;
use super::node::Result;
use super::topic::{AttributeEdit, TopicState};
use crate::display::format::counted;
use crate::limit::Rate;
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
            let is_shorter = old.split(", ").any(|it| new < it.parse().ok());
            let (name, new) = (&topic.name, new.map_or("the log's".into(), |it| it.to_string()));
            losses.extend(is_shorter.then(|| {
                format!("shorten {name}'s retention from {old} to {new}, and drop what is older")
            }));
        }
        Ok((!losses.is_empty()).then(|| losses.join(", and ")))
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
