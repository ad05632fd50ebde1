//! Consuming as a member of a group.
//!
//! A coordinator keeps the member known to the brokers and works out its share of the queues. Each
//! queue in that share has a worker, which pulls, offers messages, and commits what is settled.

pub(crate) mod coordinator;
mod delivery;
mod member;
mod paused;
mod window;
mod worker;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use self::coordinator::Coordinator;
pub use self::delivery::Delivery;
use self::delivery::Offer;
use self::member::Seek;
use self::paused::Paused;
use super::connection::runtime_gone;
use super::namespace::Namespace;
use super::pull::check_subscriptions;
use super::{Client, Error, Filter, Queue, Start};

/// How a group's members divide its messages. All members must use the same mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Each message goes to one member, and many can be in hand at once. The broker brings a
    /// failed one back after a growing delay, which is 10 s at first by default.
    #[default]
    Clustering,
    /// Each queue is locked by one member, which gets its next message only when the last is
    /// acknowledged. A failed one comes back after a second, and the queue waits for it.
    Ordered,
    /// Each message goes to every member. No offsets are stored, so a member begins at its
    /// [start](ConsumerBuilder::start) each time. A failed message comes back after a second.
    Broadcasting,
}

/// A member of a consumer group, which receives each message at least once.
///
/// A consumer is also a `Stream` of what [`recv`](Self::recv) returns. Dropping it starts a
/// [`shutdown`](Self::shutdown) that nobody waits for.
///
/// ```no_run
/// # use ringmq::client::{Client, Error, Filter};
/// # async fn bill(order: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn run(client: Client) -> Result<(), Error> {
/// let paid = Filter::tags(["paid"]);
/// let mut consumer = client.consumer("billing").subscribe_with("orders", paid).build().await?;
/// loop {
///     let delivery = consumer.recv().await?;
///     match bill(&delivery.body()?).await {
///         Ok(()) => delivery.ack(),
///         Err(_) => delivery.retry(),
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Consumer {
    /// Bounded by the workers' windows.
    offers: mpsc::UnboundedReceiver<Result<Offer, Error>>,
    /// An error that came behind the messages of a batch.
    failure: Option<Error>,
    paused: Paused,
    namespace: Namespace,
    seeks: mpsc::UnboundedSender<Seek>,
    /// Dropping this sender tells the coordinator to leave the group.
    stay: oneshot::Sender<()>,
    coordinator: JoinHandle<Result<(), Error>>,
}

/// The settings of a [`Consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    group: String,
    topics: BTreeMap<String, Filter>,
    mode: Mode,
    start: Option<Start>,
    max_retries: Option<u32>,
}

impl Client {
    /// Begins a member of the consumer group `group`.
    pub fn consumer(&self, group: &str) -> ConsumerBuilder {
        let (client, (topics, mode, start, max_retries)) = (self.clone(), Default::default());
        ConsumerBuilder {
            client,
            group: self.namespace().add(group),
            topics,
            mode,
            start,
            max_retries,
        }
    }
}

impl ConsumerBuilder {
    /// Adds a topic. All members of a group must have the same topics and filters.
    pub fn subscribe(self, topic: &str) -> Self {
        self.subscribe_with(topic, Filter::default())
    }

    /// Adds some of a topic's messages. The group passes over the others for good.
    pub fn subscribe_with(mut self, topic: &str, filter: Filter) -> Self {
        self.topics.insert(self.client.namespace().add(topic), filter);
        self
    }

    /// How the members divide the messages.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Where to begin in a queue for which the group has no offset. The default is
    /// [`Start::First`], or [`Start::Last`] when broadcasting.
    pub fn start(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// How often a message comes back before it is moved to the topic `%DLQ%<group>`, or, when
    /// broadcasting, passed over. The default is 16, or no limit in [`Mode::Ordered`].
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// Joins the group. Joining fails if no name server answers, or a broker refuses the member or
    /// a filter. A topic that does not exist yet is waited for.
    pub async fn build(self) -> Result<Consumer, Error> {
        check_subscriptions(&self.group, &self.topics)?;
        let namespace = self.client.namespace().clone();
        let ((out, offers), (stay, leave)) = (mpsc::unbounded_channel(), oneshot::channel());
        let ((seeks, asked), (failure, paused)) = (mpsc::unbounded_channel(), Default::default());
        let coordinator = tokio::spawn(Coordinator::join(self, out).await?.run(leave, asked));
        Ok(Consumer { offers, failure, paused, namespace, seeks, stay, coordinator })
    }
}

impl Consumer {
    /// Waits for the next message. Cancelling the call loses nothing.
    ///
    /// Outages are ridden out in silence. An error is something that needs an operator, such as a
    /// group that may not consume. The consumer goes on trying, so this can be called again.
    pub async fn recv(&mut self) -> Result<Delivery, Error> {
        std::future::poll_fn(|context| self.poll(context))
            .await
            .unwrap_or_else(|| Err(runtime_gone()))
    }

    /// Waits for a message, and returns it with the others that have arrived, up to `most` in all.
    /// In [`Mode::Ordered`] that is one of each queue. Otherwise it is as [`recv`](Self::recv).
    pub async fn recv_batch(&mut self, most: usize) -> Result<Vec<Delivery>, Error> {
        if most == 0 {
            return Err(Error::invalid("a batch has at least one message"));
        }
        let (mut batch, mut context) =
            (vec![self.recv().await?], Context::from_waker(Waker::noop()));
        while batch.len() < most
            && self.failure.is_none()
            && let Poll::Ready(Some(next)) = self.poll(&mut context)
        {
            match next {
                Ok(delivery) => batch.push(delivery),
                Err(error) => self.failure = Some(error),
            }
        }
        Ok(batch)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Delivery, Error>>> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        loop {
            let offer = match self.paused.next_resumed() {
                Some(offer) => offer,
                None => match ready!(self.offers.poll_recv(context)) {
                    Some(offer) => offer?,
                    None => return Poll::Ready(None),
                },
            };
            if let Some(delivery) = self.paused.let_through(offer).and_then(Offer::take) {
                return Poll::Ready(Some(Ok(delivery)));
            }
        }
    }

    /// Holds back the messages of one queue until [`resume`](Self::resume), from now on and
    /// whenever this member has the queue. The member stays in the group, and keeps the queue.
    ///
    /// To pause all queues, just do not call [`recv`](Self::recv). A group's retries are in the
    /// queues of `%RETRY%<group>`.
    pub fn pause(&mut self, topic: &str, queue: &Queue) {
        self.paused.pause((self.namespace.add(topic), queue.clone()));
    }

    /// Goes on with a paused queue, where it was.
    pub fn resume(&mut self, topic: &str, queue: &Queue) {
        self.paused.resume(&(self.namespace.add(topic), queue.clone()));
    }

    /// Moves the group in one of this member's queues, and returns the offset, which is committed.
    /// [`Start::Last`] is where the queue ends now.
    ///
    /// The queue's next message comes from there, and settling one from before has no effect. For
    /// a queue that another member has, the error is [`NoRoute`](super::ErrorKind::NoRoute).
    pub async fn seek(&mut self, topic: &str, queue: &Queue, to: Start) -> Result<u64, Error> {
        let (done, moved) = oneshot::channel();
        _ = self.seeks.send(Seek { queue: (self.namespace.add(topic), queue.clone()), to, done });
        moved.await.unwrap_or_else(|_| Err(runtime_gone()))
    }

    /// Commits what is acknowledged, and hands its queues to the other members.
    ///
    /// Deliveries that are still in hand get 5 s to be settled, or 30 s in [`Mode::Ordered`]. After
    /// an error the consumer is gone all the same, and the group may see some messages again.
    pub async fn shutdown(self) -> Result<(), Error> {
        drop(self.stay);
        self.coordinator.await.unwrap_or_else(|_| Err(runtime_gone()))
    }
}

impl futures_util::Stream for Consumer {
    type Item = Result<Delivery, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll(context)
    }
}
