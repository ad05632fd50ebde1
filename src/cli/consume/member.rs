//! `ringmq consume --group`: printing as a member of a group.

use std::time::Duration;

use tokio::time::sleep;

use super::{ConsumeCommand, reader_left};
use crate::cli::session::{Outcome, Session, fail, interruption};
use crate::client::admin::{Extent, Node, terms};
use crate::client::{Consumer, Filter, Queue, Start};
use crate::message::names::{RETRY_PREFIX, retry_topic};

/// How often a drain looks at the group's offsets.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// The queues of one topic on one node, as they were when the command began.
type Ends<'a> = (&'a Node, String, Vec<(Queue, Extent)>);

impl ConsumeCommand {
    pub(super) async fn join(
        &self,
        session: &Session,
        group: &str,
        filter: Filter,
        start: Start,
    ) -> Outcome {
        self.check_fit(session, group).await?;
        let (nodes, gaps) = session.cluster.readers_of(&session.cluster.route(&self.topic).await?);
        let mut ends = Vec::new();
        for node in nodes.into_iter().filter(|_| self.no_wait) {
            for topic in [self.topic.clone(), retry_topic(group)] {
                let extents =
                    node.extents(&topic).await?.into_iter().filter(|it| it.1.messages() > 0);
                ends.push((node, topic, extents.collect()));
            }
        }
        let consumer = session.cluster.client.consumer(group).subscribe_with(&self.topic, filter);
        let mut consumer = consumer.start(start).build().await?;
        if !self.no_wait {
            session.warn_of(&gaps);
        }
        let result = tokio::select! {
            result = self.take_part(&mut consumer) => result,
            result = drained(group, ends), if self.no_wait => result,
        };
        consumer.shutdown().await?;
        result.and_then(|()| if self.no_wait { session.own_up(&gaps) } else { Ok(()) })
    }

    /// A member that wants other messages than the rest would take queues, and pass over theirs.
    async fn check_fit(&self, session: &Session, group: &str) -> Outcome {
        let own = self.condition.clone().unwrap_or_else(|| self.tag.join("||"));
        for node in session.cluster.readers().0 {
            let subscriptions = node.connections(group).await?.subscription_table.into_values();
            let mut theirs = subscriptions.filter(|it| !it.topic.starts_with(RETRY_PREFIX));
            if let Some(other) =
                theirs.find(|it| it.topic != self.topic || terms(&it.filter) != terms(&own))
            {
                return Err(fail(format!(
                    "the members of {group} subscribe to {} ({}), and would miss what a different \
                     one took; use another --group, or none",
                    other.topic, other.filter
                )));
            }
        }
        Ok(())
    }

    async fn take_part(&self, consumer: &mut Consumer) -> Outcome {
        let mut stop = interruption()?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let delivery = tokio::select! {
                biased;
                _ = &mut stop => break,
                delivery = consumer.recv() => delivery?,
                () = sleep(self.timeout.unwrap_or(Duration::MAX)) => {
                    return if self.no_wait { Err(self.gave_up()) } else { Ok(()) };
                }
                () = reader_left() => break,
            };
            self.print(&delivery)?;
            delivery.ack();
            // A steady flow must not keep a drain from seeing that it is done.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

/// Completes once the group's offsets have reached all these ends, by this member's work or another's.
async fn drained(group: &str, ends: Vec<Ends<'_>>) -> Outcome {
    for (node, topic, extents) in ends.iter().filter(|(.., extents)| !extents.is_empty()) {
        loop {
            let positions = node.positions(group, Some(topic)).await?;
            let is_short = |(queue, extent): &(Queue, Extent)| {
                let position = positions.iter().find(|it| it.queue == *queue);
                // A queue that the topic's consumers do not read has no position.
                position.map_or(positions.is_empty(), |it| it.offset < extent.max_offset)
            };
            if !extents.iter().any(is_short) {
                break;
            }
            sleep(LOOK_EVERY).await;
        }
    }
    Ok(())
}
