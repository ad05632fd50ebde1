//! Consuming by POP: the broker keeps the group's position, and each message is settled by itself.
//!
//! Each topic on each broker is a *source*. With one source, a POP waits there. With several, a
//! request that takes nothing waits at each, so that no message is taken that nobody has asked for.

mod member;
mod pop;
mod popped;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use self::member::{Masters, Member, Settings, Source};
use self::pop::Ask;
pub use self::popped::Popped;
use super::pull::{MAX_MESSAGES, PAUSE, check_subscriptions};
use super::{Client, Error, Filter, Start};

/// Brokers end a longer wait early.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Apache's broker answers a little before the end of a wait, so less than this is not waited for.
const LEAST_WAIT: Duration = Duration::from_millis(100);

/// A member of a consumer group that shares all queues with the others. A message that it has
/// received is hidden from the group for a time, and comes again unless it is acknowledged.
///
/// ```no_run
/// # use std::time::Duration;
/// # use ringmq::client::{Client, Error};
/// # async fn resize(photo: &[u8]) {}
/// # async fn run(client: Client) -> Result<(), Error> {
/// let mut consumer = client.simple_consumer("resizers").subscribe("photos").build().await?;
/// loop {
///     for message in consumer.receive(16, Duration::from_secs(30)).await? {
///         resize(&message.body()?).await;
///         message.ack().await?;
///     }
/// }
/// # }
/// ```
pub struct SimpleConsumer {
    member: Arc<Member>,
    masters: watch::Receiver<Masters>,
    wait: Duration,
    /// Each source is in `unasked`, or has one request or pause in `open`.
    sources: BTreeSet<Source>,
    unasked: VecDeque<Source>,
    /// The lock only makes the consumer `Sync`.
    open: Mutex<FuturesUnordered<BoxFuture<'static, (Source, Event)>>>,
    /// The sources that have a POP in `open`, and whether it may wait.
    popping: BTreeMap<Source, bool>,
    received: VecDeque<Popped>,
    /// Dropping the task ends the heartbeats, and closes the connections on which POPs wait.
    _task: JoinSet<()>,
}

enum Event {
    Popped(Result<Vec<Popped>, Error>),
    /// Whether the source has a message.
    Notified(Result<bool, Error>),
    Rested,
}

/// The settings of a [`SimpleConsumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SimpleConsumerBuilder {
    settings: Settings,
    wait: Duration,
}

impl Client {
    /// Begins a member of the consumer group `group` that consumes by POP.
    pub fn simple_consumer(&self, group: &str) -> SimpleConsumerBuilder {
        let (client, group) = (self.clone(), self.namespace().add(group));
        let settings = Settings {
            client,
            group,
            topics: BTreeMap::new(),
            start: Start::First,
            is_ordered: false,
        };
        SimpleConsumerBuilder { settings, wait: Duration::from_secs(15) }
    }
}

impl SimpleConsumerBuilder {
    /// Adds a topic. All members of a group must have the same filter for it.
    pub fn subscribe(self, topic: &str) -> Self {
        self.subscribe_with(topic, Filter::default())
    }

    /// Adds some of a topic's messages. The group passes over the others for good.
    pub fn subscribe_with(mut self, topic: &str, filter: Filter) -> Self {
        self.settings.topics.insert(self.settings.client.namespace().add(topic), filter);
        self
    }

    /// Where to begin in a queue for which the group has no offset: [`Start::First`], which is the
    /// default, or [`Start::Last`]. The broker may begin a young queue at its first message anyway.
    pub fn start(mut self, start: Start) -> Self {
        self.settings.start = start;
        self
    }

    /// Keeps each queue's order: the group gets no more from a queue while a message of it is hidden.
    pub fn ordered(mut self) -> Self {
        self.settings.is_ordered = true;
        self
    }

    /// How long [`receive`](SimpleConsumer::receive) waits for a message. The default is 15 s, and
    /// the most a minute.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Joins the group. Joining fails if no name server answers, or a broker refuses the member. A
    /// topic that does not exist yet is waited for.
    pub async fn build(self) -> Result<SimpleConsumer, Error> {
        let Self { settings, wait } = self;
        check_subscriptions(&settings.group, &settings.topics)?;
        if !matches!(settings.start, Start::First | Start::Last) {
            return Err(Error::invalid("a simple consumer starts at Start::First or Start::Last"));
        } else if wait > MAX_WAIT {
            return Err(Error::invalid("a simple consumer waits for a minute at most"));
        }
        let (member, _task) = Member::join(settings).await?;
        let mut masters = member.acks.masters.clone();
        masters.mark_changed();
        let (sources, unasked, open, popping, received) = Default::default();
        Ok(SimpleConsumer {
            member,
            masters,
            wait,
            sources,
            unasked,
            open,
            popping,
            received,
            _task,
        })
    }
}

impl SimpleConsumer {
    /// Returns up to `most` messages, from 1 to 32, as soon as there is one. They stay hidden from
    /// the group for the time `invisible`. The result is empty if the
    /// [wait](SimpleConsumerBuilder::wait) has run out.
    ///
    /// A broker that is away is tried again, and is an error only if the wait ends with no message.
    /// What a cancelled call was about to get goes to the next call, or back to the group in time.
    pub async fn receive(
        &mut self,
        most: usize,
        invisible: Duration,
    ) -> Result<Vec<Popped>, Error> {
        if !(1..=MAX_MESSAGES as usize).contains(&most) {
            return Err(Error::invalid(format_args!(
                "a receive takes 1 to {MAX_MESSAGES} messages"
            )));
        }
        let (until, mut failures) = (Instant::now() + self.wait, BTreeMap::new());
        let mut has_asked = BTreeSet::new();
        self.take_leftovers()?;
        while self.received.is_empty() {
            self.follow_masters();
            let wait = Some(until - Instant::now()).filter(|it| *it >= LEAST_WAIT);
            self.ask(Ask { most, invisible, wait: wait.unwrap_or_default() }, &mut has_asked);
            let open = self.open.get_mut().expect("it is never locked");
            let (source, event) = tokio::select! {
                biased;
                Some(next) = open.next() => next,
                Ok(()) = self.masters.changed() => {
                    self.masters.mark_changed();
                    continue;
                }
                () = sleep_until(until), if self.popping.is_empty() => {
                    return failures.into_values().next().map_or(Ok(Vec::new()), Err);
                }
            };
            match self.take(source.clone(), event) {
                Ok(true) => _ = failures.remove(&source),
                Ok(false) => {}
                Err(error) if error.is_transient() => _ = failures.insert(source, error),
                Err(error) => return Err(error),
            }
        }
        Ok(self.received.drain(..most.min(self.received.len())).collect())
    }

    /// Takes the replies that have come since the last call, but not what other members may have by now.
    fn take_leftovers(&mut self) -> Result<(), Error> {
        while let Some(Some((source, event))) =
            self.open.get_mut().expect("it is never locked").next().now_or_never()
        {
            self.take(source, event)
                .or_else(|it| if it.is_transient() { Ok(false) } else { Err(it) })?;
        }
        self.received.retain(|message| !message.has_returned());
        Ok(())
    }

    fn follow_masters(&mut self) {
        if self.masters.has_changed().unwrap_or(false) {
            let all = Vec::from_iter(self.masters.borrow_and_update().keys().cloned());
            self.unasked.extend(all.into_iter().filter(|it| self.sources.insert(it.clone())));
        }
    }

    /// The group's retries are few, and do not count.
    fn is_only_source(&self, source: &Source) -> bool {
        let mut own = self.sources.iter().filter(|it| !it.is_for_retries());
        own.next() == Some(source) && own.next().is_none()
    }

    /// Starts a POP, unless one is about to be answered. Once the wait is over, only the sources are
    /// asked that this call has not asked yet.
    fn ask(&mut self, ask: Ask, has_asked: &mut BTreeSet<Source>) {
        while !self.popping.values().any(|waits| !waits)
            && let Some(at) =
                self.unasked.iter().position(|it| !ask.wait.is_zero() || !has_asked.contains(it))
            && let Some(source) = self.unasked.remove(at)
        {
            let waits = self.is_only_source(&source) && !ask.wait.is_zero();
            let ask = Ask { wait: if waits { ask.wait } else { Duration::ZERO }, ..ask };
            let Some(popping) = source.pop(&self.member, ask) else {
                self.sources.remove(&source);
                continue;
            };
            self.popping.insert(source.clone(), waits);
            has_asked.insert(source.clone());
            self.open(source, popping.map(Event::Popped));
        }
    }

    fn open(&mut self, source: Source, event: impl Future<Output = Event> + Send + 'static) {
        self.open.get_mut().expect("it is never locked").push(event.map(|it| (source, it)).boxed());
    }

    /// True if the source has answered.
    fn take(&mut self, source: Source, event: Event) -> Result<bool, Error> {
        self.popping.remove(&source);
        let has_more = match event {
            Event::Rested => {
                self.unasked.push_back(source);
                return Ok(false);
            }
            Event::Popped(Err(error)) | Event::Notified(Err(error)) => {
                self.member.acks.has_failed.notify_one();
                self.open(source, sleep(PAUSE).map(|()| Event::Rested));
                return Err(error);
            }
            Event::Popped(Ok(messages)) => {
                let has_more = !messages.is_empty();
                self.received.extend(messages);
                has_more
            }
            Event::Notified(Ok(has_message)) => has_message,
        };
        let is_quiet = !has_more && !self.is_only_source(&source);
        match is_quiet.then(|| source.await_message(&self.member)).flatten() {
            Some(notified) => self.open(source, notified.map(Event::Notified)),
            None => self.unasked.push_back(source),
        }
        Ok(true)
    }
}

impl fmt::Debug for SimpleConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimpleConsumer").field("sources", &self.sources).finish_non_exhaustive()
    }
}
