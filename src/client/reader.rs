//! Reading a topic with no group.

mod merge;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::connection::Pool;
use super::pull::{PAUSE, Source};
use super::route::Route;
use super::{Client, Error, ErrorKind, Filter, Queue, Received, Start};
use crate::message::names::TOOLS_GROUP;

type Batch = Result<Vec<Received>, Error>;

/// Reads a topic's queues, each in order. A reader joins no group and stores no offsets.
///
/// ```no_run
/// # async fn run(client: ringmq::client::Client) -> Result<(), ringmq::client::Error> {
/// let mut reader = client.reader("orders").until_end().build().await?;
/// while let Some(message) = reader.recv().await? {
///     println!("{} {}: {:?}", message.queue(), message.offset(), message.body()?);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Reader {
    batches: mpsc::Receiver<Batch>,
    batch: VecDeque<Received>,
    /// Dropping the task ends the reading.
    _task: JoinSet<()>,
}

/// The settings of a [`Reader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    client: Client,
    topic: String,
    start: Start,
    filter: Filter,
    queues: BTreeSet<Queue>,
    follows: bool,
    merges: bool,
    /// In place of the route and the start: each queue with its node's address and its offsets.
    spans: Option<BTreeMap<Queue, (String, Range<u64>)>>,
}

impl Client {
    /// Begins a reader of `topic`, which belongs to no group.
    pub fn reader(&self, topic: &str) -> ReaderBuilder {
        let (client, topic, start) = (self.clone(), self.namespace().add(topic), Start::First);
        let (filter, queues, spans) = Default::default();
        ReaderBuilder { client, topic, start, filter, queues, follows: true, merges: false, spans }
    }
}

impl ReaderBuilder {
    /// Where to begin. The default is [`Start::First`].
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Which messages to read. The default is all.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Adds a queue to read. The default is all, also those that appear later.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.insert(queue);
        self
    }

    /// Stops at the ends that the queues have now, and gives up on a queue at its first failure.
    /// The default is to wait for new messages, and for brokers that are down.
    pub fn until_end(self) -> Self {
        Self { follows: false, ..self }
    }

    /// What is stored already comes in the order in which it was stored, across the queues.
    #[cfg(feature = "server")]
    pub(crate) fn in_stored_order(self) -> Self {
        Self { merges: true, ..self }
    }

    /// Reads just these offsets, each queue from the node at its address.
    pub(crate) fn within(self, spans: BTreeMap<Queue, (String, Range<u64>)>) -> Self {
        Self { spans: Some(spans), ..self.until_end() }
    }

    /// Finds the start of each queue. The call fails if the topic or a chosen queue does not exist.
    pub async fn build(self) -> Result<Reader, Error> {
        self.filter.check()?;
        let began = SystemTime::now();
        let (route, mut queues) = match &self.spans {
            Some(spans) => {
                let route = Route::of(spans.iter().map(|(queue, (address, _))| (queue, address)));
                (route, spans.keys().cloned().collect())
            }
            None => {
                let route = self.client.route(&self.topic).await?;
                let queues = BTreeSet::from_iter(route.readable());
                (route, queues)
            }
        };
        if let Some(queue) = self.queues.difference(&queues).next().filter(|_| self.spans.is_none())
        {
            let text = format_args!("the topic {} has no readable queue {queue}", self.topic);
            return Err(Error::new(ErrorKind::NoRoute, text));
        }
        queues.retain(|queue| self.queues.is_empty() || self.queues.contains(queue));
        let pool = self.client.pool(None);
        if let Some((queue, check)) =
            queues.first().zip(self.filter.check_request(&self.topic, TOOLS_GROUP, TOOLS_GROUP))
        {
            pool.call(route.address(queue)?, &check).await?.ok()?;
        }
        let mut spans = Vec::new();
        for queue in &queues {
            let (source, address) = (self.source(queue), route.address(queue)?);
            if let Some((_, span)) = self.spans.as_ref().and_then(|it| it.get(queue)) {
                spans.push((source, span.clone()));
                continue;
            }
            let from = source.locate(&pool, address, self.start).await?;
            let end = match self.follows {
                true => u64::MAX,
                false => source.locate(&pool, address, Start::Last).await?,
            };
            spans.push((source, from..end));
        }

        let (out, batches) = mpsc::channel(1);
        let (route, has_failed) = (watch::Sender::new(route), Notify::new());
        let shared = Arc::new(Shared { settings: self, pool, route, has_failed, out });
        let (mut readers, mut task) = (JoinSet::new(), JoinSet::new());
        task.spawn(async move {
            if shared.settings.merges {
                shared.merge(&mut spans).await;
            }
            for (source, span) in spans {
                readers.spawn(shared.clone().read(source, span));
            }
            shared.supervise(readers, queues, began).await;
        });
        Ok(Reader { batches, batch: VecDeque::new(), _task: task })
    }

    fn source(&self, queue: &Queue) -> Source {
        let (client, topic, filter) =
            (self.client.clone(), self.topic.clone(), self.filter.clone());
        Source { client, group: TOOLS_GROUP.into(), topic, queue: queue.clone(), filter }
    }
}

impl Reader {
    /// The next message, or `None` at [the end](ReaderBuilder::until_end). After an error, the
    /// queue that it came from is not read any further. Cancelling the call loses nothing.
    pub async fn recv(&mut self) -> Result<Option<Received>, Error> {
        while self.batch.is_empty() {
            let Some(batch) = self.batches.recv().await else { return Ok(None) };
            self.batch = batch?.into();
        }
        Ok(self.batch.pop_front())
    }
}

struct Shared {
    settings: ReaderBuilder,
    pool: Pool,
    route: watch::Sender<Route>,
    /// A pull has failed, so the route may be out of date.
    has_failed: Notify,
    out: mpsc::Sender<Batch>,
}

impl Shared {
    /// Keeps the route fresh, and starts on queues that appear.
    async fn supervise(
        self: Arc<Self>,
        mut readers: JoinSet<()>,
        mut known: BTreeSet<Queue>,
        began: SystemTime,
    ) {
        let ReaderBuilder { client, topic, start, queues: chosen, follows, .. } = &self.settings;
        if !follows {
            while readers.join_next().await.is_some() {}
            return;
        }
        let start = if *start == Start::Last { Start::Time(began) } else { *start };
        loop {
            if timeout(client.refresh_interval(), self.has_failed.notified()).await.is_ok() {
                // The failures of all queues gather, and the name servers notice too.
                sleep(PAUSE / 2).await;
            }
            let Ok(route) = client.route(topic).await else { continue };
            self.route.send_replace(route.clone());
            for queue in route.readable() {
                if !chosen.is_empty() || known.contains(&queue) {
                    continue;
                }
                let (source, Ok(address)) = (self.settings.source(&queue), route.address(&queue))
                else {
                    continue;
                };
                if let Ok(from) = source.locate(&self.pool, address, start).await {
                    readers.spawn(self.clone().read(source, from..u64::MAX));
                    known.insert(queue);
                }
            }
        }
    }

    /// Waits until another replica serves `queue`.
    async fn moved(&self, queue: &Queue, from: Option<&str>) {
        let has_moved = |route: &Route| route.address(queue).is_ok_and(|it| Some(it) != from);
        _ = self.route.subscribe().wait_for(has_moved).await;
    }

    async fn read(self: Arc<Self>, source: Source, mut span: Range<u64>) {
        let follows = self.settings.follows;
        while !span.is_empty() {
            let address = self.route.borrow().address(&source.queue).map(String::from);
            let pull =
                async { source.pull(&self.pool, &address.clone()?, span.start, follows).await };
            let pulled = tokio::select! {
                biased;
                pulled = pull => pulled,
                () = self.moved(&source.queue, address.as_deref().ok()) => continue,
            };
            match pulled {
                Ok(mut pulled) => {
                    pulled.messages.retain(|message| message.offset() < span.end);
                    span.start = if pulled.is_at_end && !follows { span.end } else { pulled.next };
                    _ = self.out.send(Ok(pulled.messages)).await;
                }
                Err(error) if follows && error.is_transient() => {
                    tracing::debug!("cannot read {} of {}: {error}", source.queue, source.topic);
                    self.has_failed.notify_one();
                    sleep(PAUSE).await;
                }
                Err(error) => return self.out.send(Err(error)).await.unwrap_or_default(),
            }
        }
    }
}
