//! `ringmq consume --group`: printing as a member of a group.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{ConsumeCommand, reader_left};
use crate::cli::session::{Outcome, Session, fail, interruption, note};
use crate::client::admin::{Extent, Node, terms};
use crate::client::{
    Consumer, Delivery, Error, ErrorKind, Filter, Popped, Queue, SimpleConsumer, Start,
};
use crate::message::names::{RETRY_PREFIX, retry_topic};

/// How often a drain looks at the group's offsets.
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A message that has been popped and not printed within this time goes to another member.
const INVISIBLE: Duration = Duration::from_secs(30);
/// Ctrl-C waits for the acks that are under way, but no longer than this.
const SETTLE_WITHIN: Duration = Duration::from_secs(5);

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
        let (client, topic) = (&session.cluster.client, &self.topic);
        let mut member = match self.pop {
            true => Member::Popping(
                client.simple_consumer(group).subscribe_with(topic, filter).build().await?,
            ),
            false => Member::Pulling(
                client.consumer(group).subscribe_with(topic, filter).start(start).build().await?,
            ),
        };
        if !self.no_wait {
            session.warn_of(&gaps);
        }
        let result = tokio::select! {
            result = self.take_part(&mut member) => result,
            result = drained(group, ends), if self.no_wait => result,
        };
        if let Member::Pulling(consumer) = member {
            consumer.shutdown().await?;
        }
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

    async fn take_part(&self, member: &mut Member) -> Outcome {
        let (mut stop, mut left) = (interruption()?, self.count.unwrap_or(u64::MAX));
        while left > 0 {
            let taken = tokio::select! {
                biased;
                _ = &mut stop => break,
                taken = member.next(left) => taken?,
                () = sleep(self.timeout.unwrap_or(Duration::MAX)) => {
                    return if self.no_wait { Err(self.gave_up()) } else { Ok(()) };
                }
                () = reader_left() => break,
            };
            left -= self.print_and_acknowledge(taken).await?;
            // A steady flow must not keep a drain from seeing that it is done.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Returns the number of messages.
    async fn print_and_acknowledge(&self, taken: Taken) -> Outcome<u64> {
        let mut messages = match taken {
            Taken::Pulled(delivery) => {
                return self.print(&delivery).map(|()| delivery.ack()).map(|()| 1);
            }
            Taken::Popped(messages) => messages,
        };
        let mut outcome = Ok(());
        let settling = messages.iter_mut().map(|message| {
            if outcome.is_ok() {
                outcome = self.print(message);
            }
            settle(message, outcome.is_ok())
        });
        if let Some(error) = join_all(settling).await.into_iter().find_map(Result::err) {
            if !error.is_transient() {
                return Err(error.into());
            }
            note(&format!("warning: {error}; some messages may come again"));
        }
        outcome.map(|()| messages.len() as u64)
    }
}

/// A message that has not been printed goes back to the group at once.
async fn settle(message: &mut Popped, is_printed: bool) -> Result<(), Error> {
    let call = async {
        if is_printed { message.ack().await } else { message.extend(Duration::ZERO).await }
    };
    match timeout(SETTLE_WITHIN, call).await {
        // After a reset the group gets the message again, if it should.
        Ok(Err(error)) if error.kind() == ErrorKind::Stale => Ok(()),
        Ok(outcome) => outcome,
        Err(_) => Err(Error::new(ErrorKind::Timeout, "the broker does not answer an ack")),
    }
}

enum Member {
    Pulling(Consumer),
    Popping(SimpleConsumer),
}

enum Taken {
    Pulled(Delivery),
    Popped(Vec<Popped>),
}

impl Member {
    /// Waits for 1 to `most` messages. Either kind rides out an outage.
    async fn next(&mut self, most: u64) -> Result<Taken, Error> {
        let consumer = match self {
            Self::Pulling(consumer) => return consumer.recv().await.map(Taken::Pulled),
            Self::Popping(consumer) => consumer,
        };
        loop {
            match consumer.receive(most.min(32) as usize, INVISIBLE).await {
                Ok(messages) if messages.is_empty() => {}
                Err(error) if error.is_transient() => {
                    note(&format!("warning: {error}; trying again"))
                }
                outcome => return outcome.map(Taken::Popped),
            }
        }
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
