//! `ringmq consume`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::session::{self, Common, Outcome, Session, fail, interruption, note};
use super::table::{print, print_bytes};
use super::values::{self, Delimiter, QueueName};
use super::{shown, times};
use crate::client::{Consumer, Filter, Received, Start};
use crate::message::Timestamp;
use crate::message::names::RETRY_PREFIX;

/// How often a command that has nothing to print looks whether its reader is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
#[command(after_help = "\
Without --offset, --since or --group it prints only what arrives from now on.

Examples:
  ringmq consume orders
  ringmq consume orders --offset 0 --count 1
  ringmq consume orders --since 10m --tag paid --no-wait --json
  ringmq consume orders --group audit
  ringmq consume photos --offset 0 --count 1 --delimiter '' > cat.jpg")]
pub struct ConsumeCommand {
    /// The topic to read
    #[arg(value_parser = values::topic)]
    topic: String,

    /// Start at this offset in each queue; 0 is the oldest message
    #[arg(long, short, value_name = "N", conflicts_with_all = ["since", "group"])]
    offset: Option<u64>,

    /// Start at this time, such as 10m (ago) or 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    since: Option<Timestamp>,

    /// Stop after this many messages
    #[arg(long, short, value_name = "N", value_parser = values::count)]
    count: Option<u64>,

    /// Stop at the end of what is stored now. By itself, it starts at the oldest message
    #[arg(long, conflicts_with = "group")]
    no_wait: bool,

    /// Join this group, which is then done with what is printed or filtered out. It goes on where it
    /// left off; a new one starts at the oldest message, or at --since
    #[arg(long, short, value_parser = values::group)]
    group: Option<String>,

    /// Only this queue, such as 2 or broker-a/2
    #[arg(long, short, value_parser = values::queue, conflicts_with = "group")]
    queue: Option<QueueName>,

    /// Only messages with this tag. May be repeated
    #[arg(long, short)]
    tag: Vec<String>,

    /// Only messages whose properties satisfy this SQL92 condition
    #[arg(long = "where", value_name = "CONDITION", conflicts_with = "tag")]
    condition: Option<String>,

    /// What follows each body, such as '\0', or '' for nothing
    #[arg(long, short, value_name = "TEXT", default_value = r"\n", value_parser = values::delimiter)]
    #[arg(conflicts_with = "json")]
    delimiter: Delimiter,

    #[command(flatten)]
    common: Common,
}

impl ConsumeCommand {
    pub async fn run(self) -> Outcome {
        let (session, topic) = (self.common.connect().await?, &self.topic);
        let queues = session.route(topic).await?.readable();
        if queues.is_empty() {
            return Err(fail(format!(
                "{topic} may not be read; `ringmq topic update {topic} --access read-write` allows it"
            )));
        }
        let filter = self.condition.as_deref().map_or_else(|| Filter::tags(&self.tag), Filter::sql);
        let start = match (self.offset, self.since) {
            (Some(offset), _) => Start::Offset(offset),
            (_, Some(time)) => Start::Time(time.into()),
            _ if self.group.is_some() || self.no_wait => Start::First,
            _ => Start::Last,
        };
        if let Some(group) = &self.group {
            return self.join(&session, group, filter, start).await;
        }

        let mut reader = session.client.reader(topic).filter(filter).start(start).in_stored_order();
        if let Some(name) = &self.queue {
            let queues = session::named(name, topic, queues)?;
            reader = queues.into_iter().fold(reader, |reader, queue| reader.queue(queue));
        }
        let mut reader = if self.no_wait { reader.until_end() } else { reader }.build().await?;
        if start == Start::Last && io::stderr().is_terminal() {
            note(&format!(
                "Waiting for new messages in {topic}. --offset 0 shows the stored ones."
            ));
        }
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let message = tokio::select! {
                biased;
                message = reader.recv() => message?,
                () = reader_left() => None,
            };
            let Some(message) = message else { break };
            self.print(&message)?;
        }
        Ok(())
    }

    async fn join(&self, session: &Session, group: &str, filter: Filter, start: Start) -> Outcome {
        self.check_fit(session, group).await?;
        let consumer = session.client.consumer(group).subscribe_with(&self.topic, filter);
        let mut consumer = consumer.start(start).build().await?;
        let result = self.take_part(&mut consumer).await;
        consumer.shutdown().await?;
        result
    }

    /// A member that wants other messages than the rest would take queues, and pass over theirs.
    async fn check_fit(&self, session: &Session, group: &str) -> Outcome {
        let own = self.condition.clone().unwrap_or_else(|| self.tag.join("||"));
        for broker in session.masters() {
            let subscriptions = broker.connections(group).await?.subscription_table.into_values();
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
                () = reader_left() => break,
            };
            self.print(&delivery)?;
            delivery.ack();
        }
        Ok(())
    }

    fn print(&self, message: &Received) -> Outcome {
        if self.common.json {
            return Ok(print(&shown::json_line(message))?);
        }
        Ok(print_bytes(&[&shown::body(message)?[..], &self.delimiter.0].concat())?)
    }
}

/// The tags of an expression, in no order. An SQL92 condition is one term.
fn terms(expression: &str) -> BTreeSet<&str> {
    expression.split("||").map(str::trim).filter(|term| !matches!(*term, "" | "*")).collect()
}

/// Without this, `ringmq consume orders | head -1` would last until the next message came.
async fn reader_left() {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let out = io::stdout();
        let mut polled = [PollFd::new(&out, PollFlags::empty())];
        if poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            return;
        }
    }
}
