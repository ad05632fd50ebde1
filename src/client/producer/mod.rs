//! Sending messages.

mod encoded;
mod presence;
mod recall;
mod request_reply;
mod sending;
mod targets;
mod transaction;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::{Semaphore, oneshot};

use self::encoded::{EncodedSend, Ids};
pub use self::request_reply::Requester;
use self::sending::Sending;
pub use self::targets::Balance;
use self::targets::Directory;
pub(crate) use self::targets::Targets;
pub use self::transaction::{Transaction, TransactionalProducer, Verdict};
use super::connection::{Listener, Pool, runtime_gone};
use super::{Client, Error, Message, Queue};
use crate::message::LogOffset;

/// The producer group of plain sends, which brokers make no use of.
const PLAIN_GROUP: &str = "DEFAULT_PRODUCER";
/// About what a message under way takes besides its body and properties.
const OVERHEAD_BYTES: usize = 512;
const MAX_BUFFER_BYTES: usize = 1 << 28;

/// Sends messages to any topic. Clones share connections and memory.
///
/// A topic that does not exist is created by the first send, if the brokers allow that. A send
/// that fails is tried on another broker, unless the message has a
/// [sharding key](Message::sharding_key) or a [queue](Message::queue): that one never moves.
/// As with Java's client, later messages of a key go to another queue once the topic's list of
/// queues has changed, as it does when a broker leaves the route.
#[derive(Clone, Debug)]
pub struct Producer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    settings: ProducerBuilder,
    group: String,
    pool: Pool,
    directory: Arc<Directory>,
    /// A permit for each byte of the buffer.
    room: Arc<Semaphore>,
    ids: Ids,
}

/// The settings of a [`Producer`], a [`TransactionalProducer`] or a [`Requester`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    balance: Balance,
    attempts: u32,
    buffer_bytes: u32,
    compress_above: Option<usize>,
}

impl Client {
    /// Begins a producer, which can send to any topic.
    pub fn producer(&self) -> ProducerBuilder {
        let (client, balance, compress_above) = (self.clone(), Balance::default(), Some(4 << 10));
        ProducerBuilder { client, balance, attempts: 3, buffer_bytes: 8 << 20, compress_above }
    }
}

impl ProducerBuilder {
    /// How to spread messages over queues.
    pub fn balance(self, balance: Balance) -> Self {
        Self { balance, ..self }
    }

    /// How often a failed send is tried again. The default is 2. A retry after a lost reply makes
    /// a duplicate with the same id; with 0 there are none.
    pub fn retries(self, retries: u32) -> Self {
        Self { attempts: retries.saturating_add(1), ..self }
    }

    /// How much may await its acknowledgement before sends wait for room. The default is 8 MiB,
    /// and the most 256 MiB. A message that is larger than the buffer goes alone.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: bytes.clamp(1, MAX_BUFFER_BYTES) as u32, ..self }
    }

    /// Bodies of more bytes than this are compressed with zlib, except in batches. The default is
    /// 4 KiB, and `None` turns it off.
    pub fn compress_above(self, bytes: Option<usize>) -> Self {
        Self { compress_above: bytes, ..self }
    }

    /// Makes the producer, which connects at its first send.
    pub fn build(self) -> Producer {
        Producer(Arc::new(self.into_inner(PLAIN_GROUP, None)))
    }

    fn into_inner(self, group: &str, listener: Option<Listener>) -> Inner {
        Inner {
            group: group.into(),
            pool: self.client.pool(listener),
            directory: Arc::new(Directory::new(self.client.clone())),
            room: Arc::new(Semaphore::new(self.buffer_bytes as usize)),
            ids: Ids::new(),
            settings: self,
        }
    }
}

impl Producer {
    /// Sends a message and waits until a broker has stored it. If the call is cancelled, the
    /// message may be stored or not.
    pub async fn send(&self, message: Message) -> Result<Receipt, Error> {
        self.submit(self.pack(message)?, Pace::Awaited).await?.await
    }

    /// Starts a send, and waits only for room in the [buffer](ProducerBuilder::buffer_bytes).
    ///
    /// RingMQ stores messages with the same sharding key or queue in the order in which these calls
    /// return. To keep that order, such a message is not tried again: its [`PendingSend`] fails,
    /// and later ones may succeed. Apache's broker keeps the order only if it has
    /// `sendMessageThreadPoolNums=1`; otherwise use [`send`](Self::send) where order matters.
    ///
    /// ```no_run
    /// # use ringmq::client::{Error, Message, Producer};
    /// # async fn run(producer: Producer) -> Result<(), Error> {
    /// let mut sends = Vec::new();
    /// for reading in 0..1000 {
    ///     sends.push(producer.enqueue(Message::new("readings", reading.to_string())).await?);
    /// }
    /// for send in sends {
    ///     send.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend, Error> {
        self.submit(self.pack(message)?, Pace::Pipelined).await
    }

    /// Stores all of these messages side by side in one queue, or none of them. The messages must
    /// agree in topic and in sharding key or queue, have no delay, and together fit the limit of
    /// one body.
    pub async fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Receipt>, Error> {
        let messages = messages.into_iter().map(|message| self.in_namespace(message));
        let Some((encoded, ids)) = EncodedSend::batch(messages, &self.0.ids)? else {
            return Ok(Vec::new());
        };
        let first = self.submit(encoded, Pace::Awaited).await?.await?;
        let receipt =
            |(id, at)| Receipt { id, offset: first.offset.saturating_add(at), ..first.clone() };
        Ok(ids.into_iter().zip(0..).map(receipt).collect())
    }

    /// Where a send to `topic` can go now, also if that send is to create the topic.
    pub(crate) async fn targets(&self, topic: &str) -> Result<Arc<Targets>, Error> {
        match self.0.directory.cached(topic) {
            Some(targets) => Ok(targets),
            None => self.0.directory.fetch(topic).await,
        }
    }

    fn pack(&self, message: Message) -> Result<EncodedSend, Error> {
        EncodedSend::single(self.in_namespace(message), &self.0.ids, self.0.settings.compress_above)
    }

    fn in_namespace(&self, message: Message) -> Message {
        Message { topic: self.0.settings.client.namespace().add(message.topic), ..message }
    }

    async fn submit(&self, encoded: EncodedSend, pace: Pace) -> Result<PendingSend, Error> {
        let Inner { settings, room, directory, .. } = &*self.0;
        let bytes = (encoded.len() + OVERHEAD_BYTES).min(settings.buffer_bytes as usize) as u32;
        let _room = room.clone().acquire_many_owned(bytes).await.expect("it is never closed");
        let targets = match directory.cached(&encoded.topic) {
            Some(targets) => targets,
            None => Box::pin(directory.fetch(&encoded.topic)).await?,
        };
        let queue = targets.pick(&encoded.topic, &encoded.placement, settings.balance)?;
        let (done, receipt) = oneshot::channel();
        let (producer, attempts, may_be_stored) = (self.clone(), 0, false);
        Box::new(Sending { producer, encoded, pace, queue, attempts, may_be_stored, _room, done })
            .start(&targets);
        Ok(PendingSend(receipt))
    }
}

/// Whether the caller may have sent more before it learns how a send went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Awaited,
    Pipelined,
}

/// A send that is under way. The send goes on if this is dropped, for as long as the runtime does.
#[derive(Debug)]
#[must_use = "only awaiting it tells whether the message was stored"]
pub struct PendingSend(oneshot::Receiver<Result<Receipt, Error>>);

impl Future for PendingSend {
    type Output = Result<Receipt, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or_else(|_| Err(runtime_gone())))
    }
}

/// A broker's word that it has stored a message.
#[derive(Clone, Debug)]
pub struct Receipt {
    id: encoded::Id,
    queue: Queue,
    offset: u64,
    server: Arc<str>,
    log_offset: LogOffset,
    recall_handle: Option<Arc<str>>,
}

impl Receipt {
    /// What consumers see as [`Received::id`](super::Received::id).
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The queue that the message is in.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The message's position in its queue. A delayed message has none yet, and the number then
    /// means nothing.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// What [`Producer::recall`] takes. Only a delayed message has one.
    pub fn recall_handle(&self) -> Option<&str> {
        self.recall_handle.as_deref()
    }
}
