//! `ringmq consume`.

mod member;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::{Args, value_parser};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::{Instant, sleep, sleep_until};

use super::session::{Common, Failure, Outcome, Session, fail, note};
use super::shown;
use super::table::{print, print_bytes};
use super::values::{self, Delimiter, QueueName};
use crate::client::{Filter, Queue, Reader, ReaderBuilder, Received, Start};
use crate::display::times;
use crate::message::Timestamp;

/// How long after `--until` a message from before that time may still arrive.
const LATECOMERS: Duration = Duration::from_secs(1);
/// How often a command that has nothing to print looks whether its reader is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
#[command(after_help = "\
Without --offset, --since, --last, --until, --no-wait or --group it prints only what arrives from now on.

Examples:
  ringmq consume orders
  ringmq consume orders --offset 0 --count 1
  ringmq consume orders --since 10m --tag paid --no-wait --json
  ringmq consume orders --last 10
  ringmq consume orders --since 2h --until 1h --key order-7
  ringmq consume orders --group audit --no-wait
  ringmq consume jobs --group workers --pop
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

    /// Stop before what is stored at this time. By itself, it starts at the oldest message
    #[arg(long, value_name = "TIME", value_parser = times::moment, conflicts_with = "group")]
    until: Option<Timestamp>,

    /// Print the last so many that are stored, and stop
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    #[arg(conflicts_with = "group")]
    last: Option<u32>,

    /// Stop when no message has been printed for this long, such as 10s
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    timeout: Option<Duration>,

    /// Stop after this many messages
    #[arg(long, short, value_name = "N", value_parser = values::count)]
    count: Option<u64>,

    /// Stop at the end of what is stored now. By itself, it starts at the oldest message. With
    /// --group, stop once the group is done with that
    #[arg(long)]
    no_wait: bool,

    /// Join this group, which is then done with what is printed or filtered out. It goes on where it
    /// left off; a new one starts at the oldest message, or at --since
    #[arg(long, short, value_parser = values::group)]
    group: Option<String>,

    /// Share the group's messages with its other members by POP, and acknowledge each once it is
    /// printed. One that is not printed within 30s goes to another member
    #[arg(long, requires = "group", conflicts_with = "since")]
    pop: bool,

    /// Only this queue, such as 2 or broker-a/2
    #[arg(long, short, value_parser = values::queue, conflicts_with = "group")]
    queue: Option<QueueName>,

    /// Only messages with this tag. May be repeated
    #[arg(long, short)]
    tag: Vec<String>,

    /// Only messages with this key. May be repeated. It reads all, where `message get` uses an index
    #[arg(long, short, conflicts_with = "group")]
    key: Vec<String>,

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

struct Progress {
    /// How many more may be printed.
    left: u64,
    /// For each queue that has given a message, the offset after it.
    next: BTreeMap<Queue, u64>,
}

impl ConsumeCommand {
    pub async fn run(self) -> Outcome {
        values::between(self.since, self.until)?;
        let (session, topic) = (self.common.connect().await?, &self.topic);
        let route = session.cluster.existing_route(topic).await?;
        let mut queues = route.readable();
        if queues.is_empty() {
            return Err(fail(format!(
                "{topic} may not be read; `ringmq topic update {topic} --access read-write` allows it"
            )));
        }
        let filter = self.condition.as_deref().map_or_else(|| Filter::tags(&self.tag), Filter::sql);
        let has_passed = |time| time <= Timestamp::now();
        let is_of_stored =
            self.no_wait || self.last.is_some() || self.until.is_some_and(has_passed);
        let start = match (self.offset, self.since) {
            (Some(offset), _) => Start::Offset(offset),
            (_, Some(time)) => Start::Time(time.into()),
            _ if self.group.is_some() || is_of_stored || self.until.is_some() => Start::First,
            _ => Start::Last,
        };
        if let Some(group) = &self.group {
            return self.join(&session, group, filter, start).await;
        }

        let mut reader = session.cluster.client.reader(topic).filter(filter).in_stored_order();
        let mut gaps = session.cluster.readers_of(&route).1;
        if let Some(name) = &self.queue {
            queues = session.queues_named(name, topic, queues)?;
            reader = queues.iter().fold(reader, |reader, queue| reader.queue(queue.clone()));
            gaps.keep(|broker| name.broker.as_ref().is_none_or(|named| named == broker));
        }
        let mut progress = Progress { left: self.count.unwrap_or(u64::MAX), next: BTreeMap::new() };
        if !is_of_stored {
            session.warn_of(&gaps);
            let follower = reader.clone().start(start).build().await?;
            if start == Start::Last && io::stderr().is_terminal() {
                note(&format!(
                    "Waiting for new messages in {topic}. --offset 0 shows the stored ones."
                ));
            }
            let to_go = |until| Duration::from_millis(until - Timestamp::now()) + LATECOMERS;
            tokio::select! {
                printed = self.print_all(follower, &mut progress) => {
                    printed?;
                    return if self.until.is_some() { session.own_up(&gaps) } else { Ok(()) };
                }
                // The follower may be behind by then, so what it lacks is read as stored messages.
                () = sleep(self.until.map_or(Duration::MAX, to_go)) => {}
            }
        }
        let reader = self.stored(&session, reader, &queues, start, &progress).await?;
        if !self.print_all(reader, &mut progress).await? {
            return Err(self.gave_up());
        }
        session.own_up(&gaps)
    }

    fn gave_up(&self) -> Failure {
        fail(format!(
            "--timeout has passed before the end of {}, so the output is partial",
            self.topic
        ))
    }

    /// A reader of what `queues` hold now, beyond what has been read.
    async fn stored(
        &self,
        session: &Session,
        reader: ReaderBuilder,
        queues: &[Queue],
        start: Start,
        progress: &Progress,
    ) -> Outcome<Reader> {
        let topic = session.cluster.topic(&self.topic).await?;
        let mut spans = session.cluster.spans(&topic, queues, start, self.until).await?;
        for (queue, (_, offsets)) in &mut spans.0 {
            offsets.start =
                progress.next.get(queue).map_or(offsets.start, |it| offsets.end.min(*it));
        }
        if let Some(count) = self.last {
            spans.keep_last(count as usize, &reader, |it| self.admits(it)).await?;
        }
        Ok(reader.within(spans.0).build().await?)
    }

    fn admits(&self, message: &Received) -> bool {
        (self.key.is_empty() || message.keys().any(|key| self.key.iter().any(|it| it == key)))
            && self.until.is_none_or(|until| Timestamp::from(message.stored_at()) < until)
    }

    /// False if `--timeout` has run out. Cancelling the call loses no message.
    async fn print_all(&self, mut reader: Reader, progress: &mut Progress) -> Outcome<bool> {
        let mut printed_at = Instant::now();
        while progress.left > 0 {
            let end = self.timeout.and_then(|it| printed_at.checked_add(it));
            let message = tokio::select! {
                biased;
                () = sleep_until(end.unwrap_or(printed_at)), if end.is_some() => return Ok(false),
                message = reader.recv() => message?,
                () = reader_left() => None,
            };
            let Some(message) = message else { break };
            progress.next.insert(message.queue().clone(), message.offset() + 1);
            if self.admits(&message) {
                self.print(&message)?;
                (progress.left, printed_at) = (progress.left - 1, Instant::now());
            }
        }
        Ok(true)
    }

    fn print(&self, message: &Received) -> Outcome {
        if self.common.json {
            return Ok(print(&message.to_json_line())?);
        }
        Ok(print_bytes(&[&shown::body(message)?[..], &self.delimiter.0].concat())?)
    }
}

/// Without this, `ringmq consume orders | head -1` would last until the next message came.
async fn reader_left() {
    loop {
        sleep(POLL_INTERVAL).await;
        let out = io::stdout();
        let mut polled = [PollFd::new(&out, PollFlags::empty())];
        if poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            return;
        }
    }
}
