//! Membership of a group, and this member's share of its queues.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::delivery::Offer;
use super::member::{Member, Seek, TopicQueue};
use super::worker::Worker;
use super::{ConsumerBuilder, Mode};
use crate::client::cluster::member_id;
use crate::client::connection::{Listener, Notice};
use crate::client::heartbeat::{self, HEARTBEAT_INTERVAL};
use crate::client::mutex::lock;
use crate::client::pull::PAUSE;
use crate::client::request::{Reply, Request};
use crate::client::route::{BrokerRoute, Route};
use crate::client::{Error, ErrorKind, Filter, Queue, Start};
use crate::message::names;
use crate::protocol::RequestCode;

/// The least time between rounds, in which notices gather.
const ROUND_GAP: Duration = Duration::from_millis(50);

pub(super) struct Coordinator {
    member: Arc<Member>,
    heartbeat: Request,
    retry_topic: String,
    /// The members have changed, or a connection has closed.
    has_news: Arc<Notify>,
    /// Topics whose filters no broker has accepted yet.
    filter_checks: BTreeMap<String, Request>,
    /// For [`Start::Last`], where the queues ended when the member joined.
    origins: BTreeMap<TopicQueue, u64>,
    shares: BTreeMap<String, Vec<Queue>>,
    /// Each worker's inbox. `None` for one that has been told to stop, by the closing of that. Its
    /// queue gets no other worker until that one has ended.
    inboxes: BTreeMap<TopicQueue, Option<mpsc::UnboundedSender<Seek>>>,
    workers: JoinSet<(TopicQueue, Result<(), Error>)>,
    was_told: bool,
}

/// What went wrong in a round.
#[derive(Default)]
struct Failures {
    transient: Option<Error>,
    lasting: Option<Error>,
    no_name_server: Option<Error>,
}

impl Failures {
    fn note(&mut self, error: Error) {
        let slot = if error.is_transient() { &mut self.transient } else { &mut self.lasting };
        *slot = Some(error);
    }
}

impl Coordinator {
    pub(super) async fn join(
        mut settings: ConsumerBuilder,
        out: mpsc::UnboundedSender<Result<Offer, Error>>,
    ) -> Result<Self, Error> {
        let (id, retry_topic) = (member_id(), names::retry_topic(&settings.group));
        if settings.mode != Mode::Broadcasting {
            settings.topics.insert(retry_topic.clone(), Filter::default());
        }
        let check = |(topic, filter): (&String, &Filter)| {
            Some((topic.clone(), filter.check_request(topic, &settings.group, &id)?))
        };
        let filter_checks = settings.topics.iter().filter_map(check).collect();
        let has_news = Arc::new(Notify::new());
        let wake = has_news.clone();
        let listener: Listener = Arc::new(move |notice| match notice {
            Notice::Call { command, .. } if command.code() != RequestCode::MEMBERS_CHANGED => {}
            _ => wake.notify_one(),
        });
        let pool = settings.client.pool(Some(listener));
        let (began, routes) = (SystemTime::now(), Default::default());
        let member = Arc::new(Member { settings, id, pool, began, routes, out });
        let mut this = Self {
            heartbeat: heartbeat(&member),
            member,
            retry_topic,
            has_news,
            filter_checks,
            origins: BTreeMap::new(),
            shares: BTreeMap::new(),
            inboxes: BTreeMap::new(),
            workers: JoinSet::new(),
            was_told: false,
        };
        let failures = this.round().await;
        if let Some(error) = failures.no_name_server.or(failures.lasting) {
            return Err(error);
        }
        if failures.transient.is_some() {
            this.has_news.notify_one();
        }
        if this.member.start() == Start::Last {
            this.note_origins().await;
        }
        Ok(this)
    }

    pub(super) async fn run(
        mut self,
        mut leave: oneshot::Receiver<()>,
        seeks: mpsc::UnboundedReceiver<Seek>,
    ) -> Result<(), Error> {
        tokio::select! {
            // Even a member that leaves at once has its workers record where the group starts.
            biased;
            () = self.serve(seeks) => {}
            _ = &mut leave => {}
        }
        self.leave().await
    }

    async fn serve(&mut self, mut seeks: mpsc::UnboundedReceiver<Seek>) {
        let usual = self.member.settings.client.refresh_interval().min(HEARTBEAT_INTERVAL);
        let mut round_at = Instant::now() + usual;
        loop {
            self.match_workers_to_shares();
            tokio::select! {
                _ = timeout_at(round_at, self.has_news.notified()) => {}
                Some(seek) = seeks.recv() => {
                    match self.inboxes.get(&seek.queue).and_then(Option::as_ref) {
                        Some(inbox) => _ = inbox.send(seek),
                        None => seek.refuse(),
                    }
                    continue;
                }
                Some(Ok((key, _))) = self.workers.join_next() => {
                    self.inboxes.remove(&key);
                    continue;
                }
            }
            sleep(ROUND_GAP).await;
            let Failures { transient, lasting, no_name_server } = self.round().await;
            let is_lasting = lasting.is_some();
            self.was_told &= is_lasting;
            round_at = Instant::now() + usual;
            if let Some(error) = lasting.or(no_name_server).or(transient) {
                self.member.report(error, is_lasting, &mut self.was_told);
                self.match_workers_to_shares();
                sleep(PAUSE).await;
                round_at = Instant::now();
            }
        }
    }

    /// Reads the routes, sends heartbeats and works out the shares. What cannot be learned now
    /// stays as it was.
    async fn round(&mut self) -> Failures {
        let (member, mut failures) = (self.member.clone(), Failures::default());
        for topic in member.settings.topics.keys().filter(|it| **it != self.retry_topic) {
            self.refresh(topic, &mut failures).await;
        }
        let mut reached = BTreeSet::new();
        for (address, reply) in self.tell_brokers(&self.heartbeat) {
            match reply.await.and_then(Reply::ok) {
                Ok(_) => _ = reached.insert(address),
                Err(error) => failures.note(error),
            }
        }
        // The heartbeat creates the retry topic, so its route is read afterwards.
        if member.settings.topics.contains_key(&self.retry_topic) {
            self.refresh(&self.retry_topic, &mut failures).await;
        }
        for topic in member.settings.topics.keys() {
            let Some(route) = member.route(topic) else { continue };
            let mut addresses = route.brokers.iter().filter_map(BrokerRoute::address);
            let Some(address) = addresses.find(|it| reached.contains(*it)) else { continue };
            if let Some(check) = self.filter_checks.get(topic) {
                match member.pool.call(address, check).await.map(Reply::ok) {
                    Ok(Ok(_)) => _ = self.filter_checks.remove(topic),
                    Ok(Err(refusal)) => failures.lasting = Some(refusal),
                    Err(error) => failures.note(error),
                }
            }
            if !self.filter_checks.contains_key(topic) {
                match self.share(&route, address).await {
                    Ok(share) => _ = self.shares.insert(topic.clone(), share),
                    Err(error) => failures.note(error),
                }
            }
        }
        failures
    }

    async fn refresh(&self, topic: &str, failures: &mut Failures) {
        match self.member.settings.client.route(topic).await {
            Ok(route) => _ = lock(&self.member.routes).insert(topic.into(), Arc::new(route)),
            Err(error) if error.kind() == ErrorKind::NoRoute => failures.note(error),
            Err(error) => failures.no_name_server = Some(error),
        }
    }

    /// Sends `request` to all brokers of all topics at once.
    fn tell_brokers(
        &self,
        request: &Request,
    ) -> Vec<(String, impl Future<Output = Result<Reply, Error>> + use<>)> {
        let routes = lock(&self.member.routes).clone();
        let brokers = routes.values().flat_map(|route| &route.brokers);
        let addresses = BTreeSet::from_iter(brokers.flat_map(|it| it.addresses.values()));
        addresses.into_iter().map(|it| (it.clone(), self.member.pool.call(it, request))).collect()
    }

    async fn share(&self, route: &Route, address: &str) -> Result<Vec<Queue>, Error> {
        let (Member { settings, id, pool, .. }, queues) = (&*self.member, route.readable());
        if settings.mode == Mode::Broadcasting {
            return Ok(queues);
        }
        let request =
            Request::new(RequestCode::LIST_MEMBERS).field("consumerGroup", &settings.group);
        let reply = pool.call(address, &request).await?.ok()?;
        let members: Vec<String> = reply.member("consumerIdList")?;
        if !members.contains(id) {
            let text = format_args!("{address} does not list this member of {}", settings.group);
            return Err(Error::new(ErrorKind::Connection, text));
        }
        // This id is ASCII, so its rank is the same by bytes as by Java's UTF-16 units.
        let rank = members.iter().filter(|other| *other < id).count();
        Ok(queues[average_share(queues.len(), members.len(), rank)].to_vec())
    }

    async fn note_origins(&mut self) {
        let (member, routes) = (&self.member, lock(&self.member.routes).clone());
        for (topic, route) in routes.iter().filter(|(topic, _)| **topic != self.retry_topic) {
            let ask = |queue: Queue| {
                let request = member.source(topic, &queue).request(RequestCode::MAX_OFFSET);
                Some((member.pool.call(route.address(&queue).ok()?, &request), queue))
            };
            for (reply, queue) in Vec::from_iter(route.readable().into_iter().filter_map(ask)) {
                if let Ok(end) = reply.await.and_then(|reply| reply.ok()?.field("offset")) {
                    self.origins.insert((topic.clone(), queue), end);
                }
            }
        }
    }

    /// Stops and starts workers, so that they match the shares.
    fn match_workers_to_shares(&mut self) {
        // A broadcasting member's position is only in its worker, which must outlast an outage.
        let can_stop = self.member.settings.mode != Mode::Broadcasting;
        for ((topic, queue), inbox) in &mut self.inboxes {
            let is_own = self.shares.get(topic).is_some_and(|it| it.binary_search(queue).is_ok());
            if can_stop && !is_own {
                *inbox = None;
            }
        }
        for (topic, share) in &self.shares {
            let Some(route) = self.member.route(topic) else { continue };
            for queue in share {
                let key = (topic.clone(), queue.clone());
                let (false, Ok(address)) = (self.inboxes.contains_key(&key), route.address(queue))
                else {
                    continue;
                };
                let start = match (self.origins.get(&key), self.member.start()) {
                    _ if *topic == self.retry_topic => Start::First,
                    (Some(&offset), _) => Start::Offset(offset),
                    (None, Start::Last) => Start::Time(self.member.began),
                    (None, start) => start,
                };
                let (source, (inbox, seeks)) =
                    (self.member.source(topic, queue), mpsc::unbounded_channel());
                let worker = Worker::new(self.member.clone(), source, address, start);
                self.inboxes.insert(key.clone(), Some(inbox));
                self.workers.spawn(async { (key, worker.run(seeks).await) });
            }
        }
    }

    async fn leave(mut self) -> Result<(), Error> {
        self.inboxes.clear();
        let mut outcome = Ok(());
        while let Some(joined) = self.workers.join_next().await {
            outcome = outcome.and(joined.map_or(Ok(()), |(_, ended)| ended));
        }
        let request = Request::new(RequestCode::UNREGISTER_CLIENT)
            .field("clientID", &self.member.id)
            .field("consumerGroup", &self.member.settings.group);
        for (_, reply) in self.tell_brokers(&request) {
            // A broker that misses the request sees the connection close.
            _ = reply.await;
        }
        outcome
    }
}

fn heartbeat(member: &Member) -> Request {
    let ConsumerBuilder { group, topics, mode, .. } = &member.settings;
    heartbeat::of_member(&member.id, group, topics, member.start(), *mode == Mode::Broadcasting)
}

/// As Java's `AllocateMessageQueueAveragely`: runs of neighbouring queues, the longer runs first.
pub(crate) fn average_share(queues: usize, members: usize, rank: usize) -> Range<usize> {
    let start = |rank: usize| rank * (queues / members) + rank.min(queues % members);
    start(rank)..start(rank + 1)
}

#[cfg(test)]
mod tests {
    use super::average_share;

    #[test]
    fn shares_are_javas() {
        let shares = |queues, members| {
            Vec::from_iter((0..members).map(|rank| average_share(queues, members, rank)))
        };
        assert_eq!(shares(8, 3), [0..3, 3..6, 6..8]);
        assert_eq!(shares(4, 2), [0..2, 2..4]);
        assert_eq!(shares(2, 4), [0..1, 1..2, 2..2, 2..2]);
        assert_eq!(shares(0, 2), [0..0, 0..0]);
    }
}
