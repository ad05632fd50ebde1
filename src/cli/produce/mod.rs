//! `ringmq produce`.
//!
//! One request is under way at a time. So any broker stores the messages in the order given, and
//! a failure has nothing after it. Batches make up for the waiting.

mod input;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use self::input::{Item, Lines};
use super::escape::json_line;
use super::session::{self, Common, Failure, Outcome, Session, explain, fail, note};
use super::table::{counted, print, unless_reader_left};
use super::values::{self, Delimiter, QueueName};
use crate::client::{Message, Producer, Queue, Receipt};
use crate::message::names::TEMPLATE_TOPIC;

/// Well below any broker's limit for a body, which a batch must fit as a whole.
const BATCH_BYTES: usize = 48 << 10;
/// What an entry of a batch takes besides its body and the user's labels.
const ENTRY_BYTES: usize = 96;
/// A server that was started on the line before needs a moment.
const START_UP: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
#[command(
    after_help = r"Messages without a key go to the topic's first queue, so they are read in the order sent. A topic
that does not exist is created, if the broker allows that.

Examples:
  ringmq produce orders hello
  ringmq produce orders 'paid in full' --key order-7 --tag paid --delay 10s
  ringmq produce photos --file cat.jpg
  seq 1000 | ringmq produce numbers
  ringmq produce orders --key-separator '\t' < orders.tsv"
)]
pub struct ProduceCommand {
    /// Letters, digits and the signs % | _ -
    #[arg(value_parser = values::topic)]
    topic: String,

    /// A message for each [default: one for each line of standard input]
    #[arg(value_name = "BODY", allow_negative_numbers = true)]
    bodies: Vec<OsString>,

    /// Send this whole file as one message; `-` is standard input. May be repeated
    #[arg(long, short, value_name = "PATH", conflicts_with = "bodies")]
    file: Vec<PathBuf>,

    /// What ends a line, such as '\r\n' or '\0' [default: '\n']
    #[arg(long, short, value_name = "TEXT", value_parser = separator)]
    #[arg(conflicts_with_all = ["bodies", "file"])]
    delimiter: Option<Delimiter>,

    /// Picks the queue, so that one key's messages stay in order, and finds them again
    #[arg(long, short, value_parser = |text: &str| input::word(text.as_bytes()))]
    key: Option<String>,

    /// Take what comes before this in each body as its key
    #[arg(long, value_name = "TEXT", value_parser = separator, conflicts_with = "key")]
    key_separator: Option<Delimiter>,

    /// A label by which consumers filter
    #[arg(long, short)]
    tag: Option<String>,

    /// A property, for SQL92 filters. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,

    /// Hide the messages from consumers for this long, such as 10s or 2h
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    delay: Option<Duration>,

    /// Send to this queue, such as 2 or broker-a/2
    #[arg(long, short, value_parser = values::queue)]
    queue: Option<QueueName>,

    /// Send to each queue in turn, whatever the keys, so that a group's members share the work
    #[arg(long, conflicts_with = "queue")]
    spread: bool,

    #[command(flatten)]
    common: Common,
}

fn separator(text: &str) -> Result<Delimiter, String> {
    Some(values::delimiter(text)?).filter(|it| !it.0.is_empty()).ok_or("it cannot be empty".into())
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(name, value)| (name.into(), value.into()));
    pair.ok_or("write NAME=VALUE")
}

impl ProduceCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect_within(START_UP).await?;
        let mut sender = Sender {
            queue: self.queue(&session).await?,
            producer: session.client.producer().retries(0).build(),
            flags: &self,
            batch: Vec::new(),
            batch_bytes: 0,
            stored: 0,
        };
        let read = sender.send_input().await;
        // What came before a bad line is sent, wherever a batch happened to end.
        let result = sender.flush().await.and(read);
        let (topic, stored) = (&self.topic, counted(sender.stored, "message"));
        let skipped = match (result, sender.stored) {
            (Ok(0), _) => String::new(),
            (Ok(empty), _) => format!(", and skipped {}", counted(empty, "empty line")),
            (Err(failure), 0) => return Err(failure),
            (Err(failure), count) => {
                let verb = if count == 1 { "was" } else { "were" };
                return Err(fail(format!("{failure}. Before that, {stored} {verb} stored")));
            }
        };
        if !session.json {
            note(&format!("Sent {stored} to {topic}{skipped}."));
        }
        Ok(())
    }

    /// The queue that was named, or else the first.
    async fn queue(&self, session: &Session) -> Outcome<Queue> {
        let topic = &self.topic;
        let route = match session.find_route(topic).await? {
            Some(route) => route,
            None => match session.find_route(TEMPLATE_TOPIC).await? {
                Some(template) => template,
                None => session.route(topic).await?,
            },
        };
        let queues = route.writable();
        match &self.queue {
            Some(name) if !queues.is_empty() => Ok(session::named(name, topic, queues)?.remove(0)),
            _ => queues.into_iter().next().ok_or_else(|| {
                fail(format!(
                    "no master takes messages for {topic}; see `ringmq cluster`, or allow them with \
                     `ringmq topic update {topic} --access read-write`"
                ))
            }),
        }
    }
}

struct Sender<'a> {
    flags: &'a ProduceCommand,
    producer: Producer,
    queue: Queue,
    /// All items of a batch have the same key.
    batch: Vec<Item>,
    batch_bytes: usize,
    stored: u64,
}

impl Sender<'_> {
    /// Returns the number of empty lines.
    async fn send_input(&mut self) -> Outcome<u64> {
        let ProduceCommand { bodies, file, delimiter, .. } = self.flags;
        // Mistakes on the command line are found before anything is sent.
        let item = |(body, number): (&OsString, u64)| {
            Item::whole(format!("body {number}"), body.as_bytes().into())
        };
        for item in bodies.iter().zip(1..).map(item).collect::<Outcome<Vec<_>>>()? {
            self.push(item).await?;
        }
        for path in file {
            self.push(Item::file(path)?).await?;
        }
        if !bodies.is_empty() || !file.is_empty() {
            return Ok(0);
        }
        if io::stdin().is_terminal() {
            note("Type a message on each line. Ctrl-D ends.");
        }
        let mut lines = Lines::new(io::stdin(), delimiter.clone().map(|it| it.0));
        while let Some(item) = lines.next_item()? {
            self.push(item).await?;
            if lines.may_wait() {
                self.flush().await?;
            }
        }
        Ok(lines.empty)
    }

    async fn push(&mut self, item: Item) -> Outcome {
        let ProduceCommand { key, key_separator, tag, property, delay, spread, .. } = self.flags;
        let item = match key_separator {
            Some(separator) => item.split_key(&separator.0)?,
            None => Item { key: key.clone(), ..item },
        };
        let pairs = property.iter().flat_map(|(name, value)| [name, value]);
        let labels = pairs.chain(tag).chain(&item.key).map(|text| text.len() + 1).sum::<usize>();
        let bytes = item.body.len() + labels + ENTRY_BYTES;
        let may_join = delay.is_none()
            && !spread
            && self.batch_bytes + bytes <= BATCH_BYTES
            && self.batch.last().is_some_and(|last| last.key == item.key);
        if !may_join {
            self.flush().await?;
        }
        self.batch.push(item);
        self.batch_bytes += bytes;
        Ok(())
    }

    async fn flush(&mut self) -> Outcome {
        let batch = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        let sources = match &batch[..] {
            [] => return Ok(()),
            [only] => only.source.clone(),
            [first, .., last] => format!("{} to {}", first.source, last.source),
        };
        let mut messages = Vec::from_iter(batch.into_iter().map(|item| self.message(item)));
        let sent = match messages.len() {
            1 => self.producer.send(messages.remove(0)).await.map(|receipt| vec![receipt]),
            _ => self.producer.send_batch(messages).await,
        };
        let receipts = sent.map_err(|error| {
            let fate = if error.may_be_stored() { "may or may not be" } else { "could not be" };
            fail(format!("{sources} {fate} stored: {}", explain(&error)))
        })?;
        self.stored += receipts.len() as u64;
        self.show(&receipts).map_err(Failure::from)
    }

    fn message(&self, Item { key, body, .. }: Item) -> Message {
        let ProduceCommand { topic, tag, property, delay, queue, spread, .. } = self.flags;
        let message = Message::new(topic, body);
        let message = property.iter().fold(message, |it, (name, value)| it.property(name, value));
        let message = tag.iter().fold(message, |it, tag| it.tag(tag));
        let message = key.iter().fold(message, |it, key| it.key(key));
        let message = delay.iter().fold(message, |it, delay| it.delay(*delay));
        match &key {
            _ if *spread => message,
            Some(key) if queue.is_none() => message.sharding_key(key),
            _ => message.queue(self.queue.clone()),
        }
    }

    /// A reader of receipts that has left does not stop the sending.
    fn show(&self, receipts: &[Receipt]) -> io::Result<()> {
        let line = |it: &Receipt| {
            let (broker, queue) = (it.queue().broker(), it.queue().id());
            let offset = self.flags.delay.is_none().then(|| it.offset());
            json_line(&json!({ "id": it.id(), "broker": broker, "queue": queue, "offset": offset }))
        };
        let receipts = receipts.iter().filter(|_| self.flags.common.json);
        unless_reader_left(print(&receipts.map(line).collect::<String>()))
    }
}
