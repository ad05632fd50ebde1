//! `ringmq produce`.

mod copied;
mod input;
mod sender;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use self::copied::Copied;
use self::input::{Item, Lines};
use self::sender::Sender;
use super::session::{Common, Outcome, Session, fail, note};
use super::table::counted;
use super::values::{self, Delimiter, QueueName};
use crate::client::producer::Targets;
use crate::client::{ErrorKind, Message, Queue};
use crate::message::TagHash;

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
  ringmq produce orders --key-separator '\t' < orders.tsv
  ringmq consume orders --no-wait --json | ringmq produce copy --from-json"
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

    /// Read lines as `ringmq consume --json` prints them. Each keeps its body, tag, keys and
    /// properties, and those of one queue stay in one queue
    #[arg(long, conflicts_with_all = ["bodies", "file", "delimiter", "key", "key_separator", "tag"])]
    from_json: bool,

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
        let (session, topic) = (self.common.connect_within(START_UP).await?, &self.topic);
        let route = session.cluster.route(topic).await?;
        let (is_new, gaps) = (route.brokers.is_empty(), session.cluster.readers_of(&route).1);
        let has_keys = self.key.is_some() || self.key_separator.is_some() || self.from_json;
        if has_keys && self.queue.is_none() && !self.spread {
            for name in gaps.missing.iter().chain(&gaps.from_slaves) {
                note(&format!(
                    "warning: {name} has no master, so messages go to other queues than usual"
                ));
            }
        }
        let producer = session.cluster.client.producer().retries(0).build();
        let mut sender = Sender::new(producer, self.delay.is_some(), session.json);
        sender.has_priority = self.property.iter().any(|(name, _)| name == "_SYS_MSG_PRIORITY_");
        let mut run =
            Run { flags: &self, session: &session, sender, turn: 0, copies: BTreeMap::new() };
        // A topic that takes no sends is found before anybody types a message.
        run.queue(None, None).await?;
        run.turn = 0;
        let read = run.send_input().await;
        // What came before a bad line is sent, wherever a round happened to end.
        let (result, count) = (run.sender.flush().await.and(read), run.sender.stored);
        if is_new && count > 0 {
            note(&format!("Created the topic {topic}, which did not exist."));
        }
        let stored = counted(count, "message");
        let skipped = match (result, count) {
            (Ok(0), _) => String::new(),
            (Ok(empty), _) => format!(", and skipped {}", counted(empty, "empty line")),
            (Err(failure), 0) => return Err(failure),
            (Err(failure), count) => {
                let verb = if count == 1 { "was" } else { "were" };
                let when = if run.uses_several_queues() { "In all" } else { "Before that" };
                return Err(fail(format!("{failure}. {when}, {stored} {verb} stored")));
            }
        };
        if !session.json {
            note(&format!("Sent {stored} to {topic}{skipped}."));
        }
        Ok(())
    }
}

struct Run<'a> {
    flags: &'a ProduceCommand,
    session: &'a Session,
    sender: Sender,
    /// Counts the messages, for `--spread`.
    turn: usize,
    /// Where the copies of each queue go, whatever becomes of the route.
    copies: BTreeMap<Queue, Queue>,
}

impl Run<'_> {
    /// Returns the number of empty lines.
    async fn send_input(&mut self) -> Outcome<u64> {
        let ProduceCommand { bodies, file, delimiter, from_json, .. } = self.flags;
        // Mistakes on the command line are found before anything is sent.
        let item = |(body, number): (&OsString, u64)| {
            Item::whole(format!("body {number}"), body.as_bytes().into())
        };
        let bodies = bodies.iter().zip(1..).map(item).collect::<Outcome<Vec<_>>>()?;
        if !bodies.is_empty() || !file.is_empty() {
            for item in bodies.into_iter().map(Ok).chain(file.iter().map(|path| Item::file(path))) {
                let (source, message, queue) = self.place(item?).await?;
                // These are few, and so are stored in their order across the queues too.
                if self.sender.has_others(&queue) {
                    self.sender.flush().await?;
                }
                self.sender.push(source, message, queue).await?;
            }
            return Ok(0);
        }
        if io::stdin().is_terminal() {
            note("Type a message on each line. Ctrl-D ends.");
        }
        let mut lines = match from_json {
            true => Lines::of_json(io::stdin()),
            false => Lines::new(io::stdin(), delimiter.clone().map(|it| it.0)),
        };
        while let Some(item) = lines.next_item()? {
            let (source, message, queue) = self.place(item).await?;
            self.sender.push(source, message, queue).await?;
            if lines.may_wait() {
                self.sender.flush().await?;
            }
        }
        Ok(lines.empty)
    }

    /// An item's source, its message and its queue.
    async fn place(&mut self, item: Item) -> Outcome<(String, Message, Queue)> {
        let ProduceCommand { topic, key, key_separator, tag, property, delay, from_json, .. } =
            self.flags;
        let Item { source, key, body } = match key_separator {
            Some(separator) => item.split_key(&separator.0)?,
            None => Item { key: key.clone(), ..item },
        };
        let (message, queue) = if *from_json {
            let bad = |why| fail(format!("{source}: {why}"));
            let copied = Copied::parse(&body).map_err(bad)?;
            let queue = self.queue(copied.first_key(), copied.origin()).await?;
            (copied.into_message(topic).map_err(bad)?, queue)
        } else {
            let message = tag.iter().fold(Message::new(topic, body), |it, tag| it.tag(tag));
            let queue = self.queue(key.as_deref(), None).await?;
            (key.iter().fold(message, |it, key| it.key(key)), queue)
        };
        let message = property.iter().fold(message, |it, (name, value)| it.property(name, value));
        Ok((source, delay.iter().fold(message, |it, delay| it.delay(*delay)), queue))
    }

    /// The queue for a message with this key, or for the copy of one in the queue `origin`.
    async fn queue(&mut self, key: Option<&str>, origin: Option<Queue>) -> Outcome<Queue> {
        let ProduceCommand { topic, queue: named, spread, .. } = self.flags;
        let targets = match self.sender.producer.targets(topic).await {
            Err(error) if error.kind() == ErrorKind::NoRoute => {
                self.session.cluster.existing_route(topic).await?;
                Err(error)
            }
            targets => targets,
        }?;
        let Targets { queues, route, .. } = &*targets;
        let broker = named.as_ref().and_then(|it| it.broker.as_deref());
        if queues.is_empty()
            || broker.is_some_and(|name| queues.iter().all(|it| it.broker() != name))
        {
            let why = route.why_closed(broker);
            if !why.is_empty() || queues.is_empty() {
                return Err(fail(format!(
                    "cannot send to {topic}{why}. See `ringmq status`, or allow sends with `ringmq \
                     topic update {topic} --access read-write`"
                )));
            }
        }
        // As Java's hash selector has it.
        let hash = |text: &str| TagHash::of(text.as_bytes()).0.unsigned_abs() as usize;
        self.turn += 1;
        let at = match (named, origin, key) {
            (Some(name), ..) => {
                let fits = |it: &&Queue| {
                    it.id() == name.id && broker.is_none_or(|name| name == it.broker())
                };
                let found = Vec::from_iter(queues.iter().find(fits).cloned());
                return Ok(self.session.queues_named(name, topic, found)?.remove(0));
            }
            _ if *spread => self.turn - 1,
            (_, Some(origin), _) => {
                let at = queues
                    .binary_search(&origin)
                    .unwrap_or(hash(origin.broker()) + origin.id() as usize);
                return Ok(self
                    .copies
                    .entry(origin)
                    .or_insert(queues[at % queues.len()].clone())
                    .clone());
            }
            (.., key) => key.map_or(0, hash),
        };
        Ok(queues[at % queues.len()].clone())
    }

    fn uses_several_queues(&self) -> bool {
        let ProduceCommand { queue, spread, key_separator, from_json, .. } = self.flags;
        queue.is_none() && (*spread || *from_json || key_separator.is_some())
    }
}
