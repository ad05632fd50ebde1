//! Finds the brokers, and makes, measures and deletes a run's topics and groups.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::result::BrokerFacts;
use crate::client::admin::{self, Node, TopicSettings};
use crate::client::{Client, Error};
use crate::message::QueueOffset;
use crate::message::perm::{READ, WRITE};
use crate::metrics::Measurements;
use crate::protocol::dialer::Dialer;
use crate::protocol::{RequestCode, Status};
use crate::watch::logs::escape;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const UNKNOWN: &str = "unknown";

pub fn client(name_servers: &str, dialer: Dialer) -> io::Result<Client> {
    dialer.set_connect_timeout(CONNECT_TIMEOUT);
    let builder = Client::builder(name_servers).timeout(REPLY_TIMEOUT);
    builder.build_with(dialer).map_err(io::Error::other)
}

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Runs a client's requests on the calling thread. Their connections close with the runtime, so
/// nothing stays behind to disturb a measurement. A request that the broker does not know fails
/// with [`io::ErrorKind::Unsupported`].
pub fn block_on<T>(requests: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
    runtime()?.block_on(requests).map_err(|error| {
        let kind = match error.status() {
            Some(Status::NOT_SUPPORTED) => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        // A failed connect reads as it does for the generator's own connections.
        io::Error::new(
            kind,
            escape(&error.to_string().replace("cannot reach", "cannot connect to")),
        )
    })
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub topic: Arc<str>,
    pub id: u32,
}

/// Queues `0..count` of each topic.
pub fn queues_of(topics: &[Arc<str>], count: u32) -> Arc<[Queue]> {
    let queue = |id, topic: &Arc<str>| Queue { topic: topic.clone(), id };
    (0..count).flat_map(|id| topics.iter().map(move |topic| queue(id, topic))).collect()
}

/// `code` asks for the minimum or the maximum.
pub fn offsets(at: &Node, code: RequestCode, queues: &[Queue]) -> io::Result<Vec<QueueOffset>> {
    let queues = Vec::from_iter(queues.iter().map(|queue| (&*queue.topic, queue.id)));
    Ok(block_on(at.queue_bounds(code, &queues))?.into_iter().map(QueueOffset).collect())
}

/// Creates the group if need be, and gives it these offsets.
pub async fn place_group(
    at: &Node,
    group: &str,
    offsets: impl Iterator<Item = (&Queue, QueueOffset)>,
) -> Result<(), Error> {
    at.group_config(group).await?;
    let commits = offsets.map(|(queue, offset)| at.commit(group, &queue.topic, queue.id, offset.0));
    admin::gather(commits).await.map(drop)
}

pub struct Cluster {
    pub client: Client,
    listed: admin::Cluster,
    pub masters: Vec<Node>,
    slaves: Vec<Node>,
}

impl Cluster {
    pub fn discover(name_servers: &str, dialer: Dialer) -> io::Result<Self> {
        let (client, mut masters, mut slaves) = (client(name_servers, dialer)?, vec![], vec![]);
        let listed = block_on(admin::Cluster::listed(&client))?;
        for replica in listed.registered() {
            if replica.id == 0 { &mut masters } else { &mut slaves }.push(replica.node.clone());
        }
        if masters.is_empty() {
            let problem = format!("no master broker is registered with {name_servers}");
            return Err(io::Error::other(problem));
        }
        Ok(Self { client, listed, masters, slaves })
    }

    /// The queues of an existing topic on each master, in the order of the masters.
    pub fn route(&self, topic: &str) -> io::Result<Vec<Arc<[Queue]>>> {
        let route = block_on(self.client.route(topic))?;
        let count = |master: &Node| {
            route.brokers.iter().find(|it| *it.name == master.name).map_or(0, |it| it.read_queues)
        };
        Ok(self.masters.iter().map(|master| queues_of(&[topic.into()], count(master))).collect())
    }

    /// Where each master serves gRPC. That is at `usual_port`, if the name server cannot say.
    pub fn grpc_addresses(&self, topic: &str, usual_port: u16) -> io::Result<Vec<String>> {
        let route = block_on(self.client.route(topic))?;
        let address = |Node { name, .. }: &Node| {
            let broker = route.brokers.iter().find(|it| *it.name == **name);
            broker.and_then(|it| it.grpc_address(0, usual_port)).ok_or_else(|| {
                io::Error::other(format!(
                    "{name} does not serve {topic} by gRPC; see its --grpc-listen"
                ))
            })
        };
        self.masters.iter().map(address).collect()
    }

    pub async fn create(&self, topics: &[Arc<str>], queues: u32) -> Result<(), Error> {
        for master in &self.masters {
            for topic in topics {
                master.put_topic(topic, &TopicSettings::new(queues, READ | WRITE)).await?;
            }
        }
        Ok(())
    }

    pub async fn delete(&self, topics: &[Arc<str>]) -> Result<(), Error> {
        for topic in topics {
            self.listed.delete_topic(topic, &Vec::from_iter(&self.masters)).await?;
        }
        Ok(())
    }

    /// Each master with each of `groups` that it does not have.
    pub async fn missing_groups(&self, groups: &[String]) -> Result<Vec<(&Node, String)>, Error> {
        let mut missing = Vec::new();
        for master in self.masters.iter().filter(|_| !groups.is_empty()) {
            let known = master.groups().await?;
            let unknown = groups.iter().filter(|group| !known.contains(group));
            missing.extend(unknown.map(|group| (master, group.clone())));
        }
        Ok(missing)
    }

    /// The stage histograms of all masters together.
    pub fn stages(&self) -> io::Result<Measurements> {
        let masters = self.masters.iter().map(|master| block_on(master.measurements()));
        let threads = masters.collect::<io::Result<Vec<_>>>()?.concat();
        Ok(Measurements::sum(threads.iter().map(|(_, thread)| thread)))
    }

    /// Fills in the flush mode, the replication, the version and the backend. Where masters differ,
    /// each value is listed.
    pub fn describe(&self, facts: &mut BrokerFacts) -> io::Result<()> {
        let masters = self.masters.iter().map(|master| block_on(self.settings(master)));
        let all = masters.collect::<io::Result<Vec<_>>>()?;
        [facts.flush, facts.replication, facts.version, facts.io] = [0, 1, 2, 3].map(|fact| {
            let values = BTreeSet::from_iter(all.iter().filter_map(|it| it[fact].as_deref()));
            (!values.is_empty()).then(|| Vec::from_iter(values).join(", "))
        });
        Ok(())
    }

    async fn settings(&self, master: &Node) -> Result<[Option<String>; 4], Error> {
        let (config, info) = (master.config().await?, master.figures().await?);
        let flush = match config.get("flushDiskType").map(String::as_str) {
            Some("SYNC_FLUSH") => "sync",
            Some("ASYNC_FLUSH") => "async",
            _ => UNKNOWN,
        };
        let replication = match config.get("brokerRole").map(String::as_str) {
            Some("SYNC_MASTER") => "sync",
            Some("ASYNC_MASTER") if self.slaves.iter().any(|it| it.name == master.name) => "async",
            Some("ASYNC_MASTER") => "none",
            _ => UNKNOWN,
        };
        let version = admin::version_in(&info).unwrap_or(UNKNOWN.into());
        Ok([
            Some(flush.into()),
            Some(replication.into()),
            Some(version),
            info.get("ringmqIo").cloned(),
        ])
    }
}
