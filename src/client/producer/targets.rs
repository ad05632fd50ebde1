//! The queues that a producer can send to, and the choice among them.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::encoded::NEW_TOPIC_QUEUES;
use crate::client::message::Placement;
use crate::client::mutex::lock;
use crate::client::route::Route;
use crate::client::{Client, Error, ErrorKind, Queue};
use crate::message::names;

/// A route this young is not asked for again, so a thousand failed sends make one request.
const YOUNG: Duration = Duration::from_millis(100);

/// How messages with neither a sharding key nor a queue are spread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Balance {
    /// To each queue in turn.
    #[default]
    RoundRobin,
    /// To any queue, by chance.
    Random,
}

/// One topic's writable queues at one time.
#[derive(Debug)]
pub(crate) struct Targets {
    pub route: Route,
    pub queues: Vec<Queue>,
    turn: AtomicUsize,
    fetched: Instant,
    is_being_replaced: AtomicBool,
}

impl Targets {
    pub(super) fn pick(
        &self,
        topic: &str,
        placement: &Placement,
        balance: Balance,
    ) -> Result<Queue, Error> {
        let count = self.queues.len();
        let at = match (placement, balance) {
            _ if count == 0 => None,
            (Placement::Hash(hash), _) => Some(hash.unsigned_abs() as usize % count),
            (Placement::Queue(queue), _) => self.queues.binary_search(queue).ok(),
            (Placement::Any, Balance::RoundRobin) => Some(self.turn.fetch_add(1, Relaxed) % count),
            (Placement::Any, Balance::Random) => Some(fastrand::usize(..count)),
        };
        at.map(|at| self.queues[at].clone()).ok_or_else(|| {
            let (which, broker) = match placement {
                Placement::Queue(queue) => (format!(" {queue}"), Some(queue.broker())),
                _ => (String::new(), None),
            };
            let why = self.route.why_closed(broker);
            let text = format_args!("the topic {topic} has no writable queue{which}{why}");
            Error::new(ErrorKind::NoRoute, text)
        })
    }

    /// A queue on another broker if there is one, and else any.
    pub(super) fn instead_of(&self, failed: &Queue) -> Option<&Queue> {
        let (before, after) = self.queues.split_at(fastrand::usize(..=self.queues.len()));
        let mut all = after.iter().chain(before);
        all.clone().find(|queue| queue.broker() != failed.broker()).or(all.next())
    }
}

#[derive(Debug)]
pub(super) struct Directory {
    client: Client,
    topics: Mutex<FxHashMap<String, Arc<Targets>>>,
    /// Locked during a fetch. The value is the last failure to reach a name server, and its time.
    fetching: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Directory {
    pub(super) fn new(client: Client) -> Self {
        Self { client, topics: Mutex::default(), fetching: Default::default() }
    }

    /// What is known, however old: sends never wait for a refresh, which this starts when due.
    pub(super) fn cached(self: &Arc<Self>, topic: &str) -> Option<Arc<Targets>> {
        let targets = self.known(topic).filter(|it| !it.queues.is_empty())?;
        if targets.fetched.elapsed() >= self.client.refresh_interval() {
            self.refresh(topic, &targets);
        }
        Some(targets)
    }

    pub(super) fn known(&self, topic: &str) -> Option<Arc<Targets>> {
        lock(&self.topics).get(topic).cloned()
    }

    pub(super) fn refresh(self: &Arc<Self>, topic: &str, old: &Targets) {
        if old.fetched.elapsed() >= self.young() && !old.is_being_replaced.swap(true, Relaxed) {
            let (this, topic) = (self.clone(), topic.to_owned());
            tokio::spawn(async move { this.fetch(&topic).await });
        }
    }

    fn young(&self) -> Duration {
        YOUNG.min(self.client.refresh_interval())
    }

    /// Asks the name servers. While they have no answer, the last route stays in use.
    pub(super) async fn fetch(&self, topic: &str) -> Result<Arc<Targets>, Error> {
        let asked_at = Instant::now();
        let mut failure = self.fetching.lock().await;
        let old = self.known(topic);
        if let Some(old) = old.as_ref().filter(|it| it.fetched.elapsed() < self.young()) {
            return Ok(old.clone());
        }
        // The sends that waited for a fetch share its failure, or each would add a timeout of its
        // own.
        let answer = match &*failure {
            Some((failed_at, error)) if *failed_at >= asked_at => Err(error.clone()),
            _ => self.client.route(topic).await.inspect_err(|error| {
                *failure =
                    (error.kind() != ErrorKind::NoRoute).then(|| (Instant::now(), error.clone()));
            }),
        };
        let route = match (answer, &old) {
            (Ok(route), _) => route,
            (Err(_), Some(old)) => old.route.clone(),
            (Err(error), None) if error.kind() == ErrorKind::NoRoute => {
                self.template().await.ok_or(error)?
            }
            (Err(error), None) => return Err(error),
        };
        let turn = old.map_or_else(|| fastrand::u16(..).into(), |old| old.turn.load(Relaxed));
        let targets = Arc::new(Targets {
            queues: route.writable(),
            route,
            turn: AtomicUsize::new(turn),
            fetched: Instant::now(),
            is_being_replaced: AtomicBool::new(false),
        });
        lock(&self.topics).insert(topic.into(), targets.clone());
        Ok(targets)
    }

    /// The route that a topic will have on the brokers that create topics on demand.
    async fn template(&self) -> Option<Route> {
        let mut route = self.client.route(names::TEMPLATE_TOPIC).await.ok()?;
        for broker in &mut route.brokers {
            broker.write_queues = broker.write_queues.min(NEW_TOPIC_QUEUES);
        }
        Some(route)
    }
}
