//! The brokers that the name servers know, and which of their nodes answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::node::{Node, Result};
use crate::client::request::Request;
use crate::client::route::Route;
use crate::client::{Client, Error, ErrorKind};
use crate::protocol::bodies::{BrokerData, ClusterInfo};
use crate::protocol::{RequestCode, Status};

/// How long the other name servers may take, once one has answered.
const STRAGGLERS: Duration = Duration::from_secs(2);
/// A node that takes longer over a request that needs no disk counts as down.
const PROBE: Duration = Duration::from_secs(4);
/// The most questions of one kind that are under way at once.
const AT_ONCE: usize = 16;

/// A cluster at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    pub client: Client,
    pub name_servers: Vec<NameServer>,
    /// Sorted by cluster and name.
    pub brokers: Vec<Broker>,
}

#[derive(Clone, Debug)]
pub(crate) struct NameServer {
    pub address: String,
    /// The names of the brokers that are registered there.
    pub brokers: Result<BTreeSet<String>>,
}

/// A master and its slaves.
#[derive(Clone, Debug)]
pub(crate) struct Broker {
    pub name: String,
    pub cluster: String,
    /// Sorted by id.
    pub replicas: Vec<Replica>,
    /// None of its nodes is registered, and so no route says which topics it has.
    pub is_lost: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Replica {
    /// 0 for the master.
    pub id: i64,
    pub node: Node,
    /// Why the node does not answer.
    pub error: Option<Error>,
    /// The node answers, and its access rules turn this client away.
    pub denies: bool,
}

/// What an answer lacks, by the names of brokers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gaps {
    /// These have no node that answers, so the answer is partial.
    pub missing: BTreeSet<String>,
    /// These have no master that answers, and a slave has answered for them.
    pub from_slaves: BTreeSet<String>,
}

impl Gaps {
    pub(crate) fn add(&mut self, other: &Self) {
        self.missing.extend(other.missing.iter().cloned());
        self.from_slaves.extend(other.from_slaves.iter().cloned());
    }

    pub(crate) fn keep(&mut self, matters: impl Fn(&str) -> bool) {
        self.missing.retain(|name| matters(name));
        self.from_slaves.retain(|name| matters(name));
    }

    pub(crate) fn check_whole(&self) -> Result<()> {
        if self.missing.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(self.missing.iter().map(String::as_str)).join(", ");
        let text = format_args!("the answer is partial, because no node of {names} answers");
        Err(Error::new(ErrorKind::Connection, text))
    }
}

impl Replica {
    async fn probe(&mut self) {
        match timeout(PROBE, self.node.optional().probe()).await {
            Ok(Ok(admits)) => self.denies = !admits,
            Ok(Err(error)) => self.error = Some(error),
            Err(_) => {
                let (address, seconds) = (&self.node.address, PROBE.as_secs());
                let silent = format!("{address} is silent for {seconds} s");
                self.error = Some(Error::new(ErrorKind::Timeout, silent));
            }
        }
    }
}

impl Broker {
    fn new(client: &Client, name: String, listed: BrokerData, is_lost: bool) -> Self {
        let replica = |(id, address): (i64, String)| {
            let gone = || Error::new(ErrorKind::Connection, format_args!("{address} has left"));
            let node = Node::new(client, &name, &address);
            Replica { id, node, error: is_lost.then(gone), denies: false }
        };
        let replicas = listed.broker_addrs.into_iter().map(replica).collect();
        Self { name, cluster: listed.cluster, replicas, is_lost }
    }

    /// The master, or else a slave, if one answers.
    pub(crate) fn reader(&self) -> Option<&Node> {
        self.replicas.iter().find(|it| it.error.is_none()).map(|it| &it.node)
    }

    pub(crate) fn master(&self) -> Result<&Node> {
        let master = self.replicas.iter().find(|it| it.id == 0 && it.error.is_none());
        master.map(|it| &it.node).ok_or_else(|| {
            let Self { name, .. } = self;
            Error::new(ErrorKind::Connection, format_args!("{name} has no master that answers"))
        })
    }

    /// What to do about a broker that has no master.
    pub(crate) fn cure(&self) -> String {
        let name = &self.name;
        match self.reader() {
            Some(_) => format!("start the master, or run `ringmq cluster promote {name}`"),
            None if self.is_lost => {
                format!("start it, or if it is gone for good, run `ringmq cluster forget {name}`")
            }
            None => "it must be running, and reachable at the address in its --advertise".into(),
        }
    }
}

impl Cluster {
    /// Asks the name servers, and then every node.
    pub(crate) async fn survey(client: &Client) -> Result<Self> {
        Ok(Self::listed(client).await?.probed().await)
    }

    /// As [`survey`](Self::survey), for a caller that repeats it unasked. A denial is not logged.
    pub(crate) async fn poll(client: &Client) -> Result<Self> {
        Ok(Self::listed_with(client, optional_listing()).await?.probed().await)
    }

    async fn probed(mut self) -> Self {
        let mut probes = Vec::new();
        for broker in self.brokers.iter_mut().filter(|it| !it.is_lost) {
            probes.extend(broker.replicas.iter_mut().map(Replica::probe));
        }
        join_all(probes).await;
        self
    }

    /// What any name server lists, with each registered node taken to be up. It fails if no name
    /// server answers.
    pub(crate) async fn listed(client: &Client) -> Result<Self> {
        Self::listed_with(client, listing()).await
    }

    async fn listed_with(client: &Client, listing: Request) -> Result<Self> {
        let (mut name_servers, mut brokers) = (Vec::new(), BTreeMap::<_, Broker>::new());
        let mut lost = Vec::new();
        let answers = ask_name_servers(client, listing).await;
        for (address, answer) in client.name_servers().iter().zip(answers) {
            let names = answer.map(|ClusterInfo { broker_addr_table, lost_brokers }| {
                let names = broker_addr_table.keys().cloned().collect();
                for (name, listed) in broker_addr_table {
                    let broker = Broker::new(client, name.clone(), listed, false);
                    brokers.entry(name).and_modify(|it| it.merge(&broker)).or_insert(broker);
                }
                lost.extend(lost_brokers);
                names
            });
            name_servers.push(NameServer { address: address.clone(), brokers: names });
        }
        let errors = Vec::from_iter(name_servers.iter().filter_map(|it| it.brokers.as_ref().err()));
        if errors.len() == name_servers.len() {
            // A refusal says more than a connection that has failed.
            return Err(errors
                .into_iter()
                .max_by_key(|it| it.code())
                .expect("there is one")
                .clone());
        }
        for listed in lost {
            let name = listed.broker_name.clone();
            brokers.entry(name.clone()).or_insert_with(|| Broker::new(client, name, listed, true));
        }
        let mut brokers = Vec::from_iter(brokers.into_values());
        brokers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        Ok(Self { client: client.clone(), name_servers, brokers })
    }

    /// Whether the name servers that answered still list just the brokers that they did.
    pub(crate) async fn has_same_brokers(&self) -> bool {
        for NameServer { address, brokers } in &self.name_servers {
            let Ok(before) = brokers else { continue };
            let now = ask_name_server(&self.client, address, &listing()).await;
            if !now.is_ok_and(|it| BTreeSet::from_iter(it.broker_addr_table.into_keys()) == *before)
            {
                return false;
            }
        }
        true
    }

    pub(crate) fn registered(&self) -> impl Iterator<Item = &Replica> {
        self.brokers.iter().filter(|it| !it.is_lost).flat_map(|it| &it.replicas)
    }

    pub(crate) fn broker(&self, name: &str) -> Result<&Broker> {
        self.brokers.iter().find(|it| it.name == name).ok_or_else(|| {
            let text = format_args!("there is no broker {name}; `ringmq cluster` lists them");
            Error::new(ErrorKind::NoRoute, text)
        })
    }

    /// For a change to one broker.
    pub(crate) fn master_of(&self, name: &str) -> Result<&Node> {
        Ok(masters([self.broker(name)?])?[0])
    }

    /// The master of a broker, or else a slave.
    pub(crate) fn reader_of(&self, name: &str) -> Result<&Node> {
        self.broker(name)?.reader().map_or_else(|| self.master_of(name), Ok)
    }

    /// The route as all the name servers have it together, since one that has just started may know
    /// only a part. Empty for a topic that none knows.
    pub(crate) async fn route(&self, topic: &str) -> Result<Route> {
        let mut brokers = BTreeMap::new();
        for server in self.name_servers.iter().filter(|it| it.brokers.is_ok()) {
            for broker in self.client.route_at(&server.address, topic).await?.brokers {
                brokers.entry(broker.name.clone()).or_insert(broker);
            }
        }
        Ok(Route { brokers: brokers.into_values().collect() })
    }

    /// The brokers that have this route's topic, and the lost ones that may have it.
    pub(crate) fn brokers_of(&self, route: &Route) -> Vec<&Broker> {
        let is_listed = |it: &Broker| route.brokers.iter().any(|part| *part.name == it.name);
        let clusters = self.brokers.iter().filter(|it| is_listed(it)).map(|it| &it.cluster);
        let clusters = BTreeSet::from_iter(clusters);
        let may_have =
            |it: &Broker| it.is_lost && (clusters.is_empty() || clusters.contains(&it.cluster));
        self.brokers.iter().filter(|it| is_listed(it) || may_have(it)).collect()
    }

    /// Tells every name server whether to forget a broker, now or when its last node leaves.
    /// Apache's name server remembers none.
    pub(crate) async fn set_forgotten(&self, name: &str, forget: bool) -> Result<()> {
        let request = Request::new(RequestCode::FORGET_BROKER).field("brokerName", name);
        let request = request.field("forget", forget);
        let mut result = Ok(());
        for NameServer { address, brokers } in &self.name_servers {
            let told = match brokers {
                Ok(_) => self.client.call(address, &request).await.and_then(|it| it.ok()).map(drop),
                Err(error) => Err(error.clone()),
            };
            if !told.as_ref().is_err_and(|it| it.status() == Some(Status::NOT_SUPPORTED)) {
                result = result.and(told);
            }
        }
        result
    }
}

impl Broker {
    /// Adds the nodes that only another name server lists.
    fn merge(&mut self, other: &Self) {
        for replica in &other.replicas {
            if self.replicas.iter().all(|it| it.node.address != replica.node.address) {
                self.replicas.push(replica.clone());
            }
        }
        self.replicas.sort_by_key(|it| it.id);
    }
}

pub(super) fn optional_listing() -> Request {
    listing().field("isOptional", true)
}

fn listing() -> Request {
    Request::new(RequestCode::CLUSTER_INFO).field("withLost", true)
}

async fn ask_name_server(client: &Client, address: &str, request: &Request) -> Result<ClusterInfo> {
    client.call(address, request).await?.ok()?.json()
}

/// One answer for each name server, in their order.
pub(super) async fn ask_name_servers(
    client: &Client,
    request: Request,
) -> Vec<Result<ClusterInfo>> {
    let (request, mut answers, mut calls) = (&request, Vec::new(), FuturesUnordered::new());
    for (at, address) in client.name_servers().iter().enumerate() {
        let silent = format_args!("{address} is silent");
        answers.push(Err(Error::new(ErrorKind::Timeout, silent)));
        calls.push(async move { (at, ask_name_server(client, address, request).await) });
    }
    let mut patience = Duration::MAX;
    while let Ok(Some((at, answer))) = timeout(patience, calls.next()).await {
        patience = if answer.is_ok() { STRAGGLERS } else { patience };
        answers[at] = answer;
    }
    answers
}

/// One node of each broker, for a read.
pub(super) fn readers<'a>(brokers: impl IntoIterator<Item = &'a Broker>) -> (Vec<&'a Node>, Gaps) {
    let (mut nodes, mut gaps) = (Vec::new(), Gaps::default());
    for broker in brokers {
        match broker.reader() {
            None => _ = gaps.missing.insert(broker.name.clone()),
            Some(node) => {
                gaps.from_slaves.extend(broker.master().is_err().then(|| broker.name.clone()));
                nodes.push(node);
            }
        }
    }
    (nodes, gaps)
}

/// The master of each broker, for a change that has not begun.
pub(super) fn masters<'a>(brokers: impl IntoIterator<Item = &'a Broker>) -> Result<Vec<&'a Node>> {
    let (mut nodes, mut reasons) = (Vec::new(), Vec::new());
    for broker in brokers {
        match broker.master() {
            Ok(node) => nodes.push(node),
            Err(error) => reasons.push(format!("{error}: {}", broker.cure())),
        }
    }
    if reasons.is_empty() {
        return Ok(nodes);
    }
    let text = format_args!("nothing was changed, because {}", reasons.join("; and "));
    Err(Error::new(ErrorKind::Connection, text))
}

/// The outcomes of a change, by the part of the cluster that each is about.
#[derive(Default)]
pub(super) struct Outcomes {
    done: Vec<String>,
    left: Vec<(String, Error)>,
}

impl Outcomes {
    pub(super) fn note(&mut self, part: &str, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.done.push(part.into()),
            Err(error) => self.left.push((part.into(), error)),
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.left.is_empty()
    }

    /// An error says exactly what is done and what is left.
    pub(super) fn conclude(self) -> Result<()> {
        let Some((_, first)) = self.left.first() else { return Ok(()) };
        let left = self.left.iter().map(|(part, error)| format!("not done on {part}: {error}"));
        let done = match self.done.join(", ") {
            done if done.is_empty() => done,
            done => format!("; it is done on {done}, and the same command does the rest"),
        };
        Err(first.reworded(format_args!("{}{done}", Vec::from_iter(left).join("; "))))
    }
}

/// The answers in the order of the questions, of which a few are under way at once.
pub(crate) fn gather<T, F: Future<Output = Result<T>>>(
    questions: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> {
    stream::iter(Vec::from_iter(questions)).buffered(AT_ONCE).try_collect()
}
