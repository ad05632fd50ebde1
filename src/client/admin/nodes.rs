//! Every node that a cluster should have, and how each is.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::cluster::{Broker, Cluster};
use super::discovery::Discovery;
use super::node::{Node, Result};
use crate::client::{Error, ErrorKind};
use crate::message::Timestamp;
use crate::message::perm::WRITE;
use crate::store::replica::{Replication, Report, Role, SlaveState};

#[derive(Debug)]
pub(crate) struct NodeState {
    pub cluster: String,
    pub broker: String,
    /// 0 for a master.
    pub id: i64,
    /// Nobody may know where a missing master was.
    pub address: Option<String>,
    /// The node's version, rates and so on, by Apache's names.
    pub figures: Result<BTreeMap<String, String>>,
    /// What a RingMQ node says of its replication.
    pub report: Option<Report>,
    /// What its master says of this slave, while it follows.
    pub lag: Option<SlaveState>,
    pub is_drained: bool,
}

/// The product and its version, from a node's figures.
pub(crate) fn version_in(figures: &BTreeMap<String, String>) -> Option<String> {
    let apache = |it: &String| format!("RocketMQ {}", it.trim_start_matches('V').replace('_', "."));
    let own = figures.get("ringmqVersion").map(|it| format!("RingMQ {it}"));
    own.or_else(|| figures.get("brokerVersionDesc").map(apache))
}

impl NodeState {
    pub(crate) fn figure(&self, name: &str) -> Option<&str> {
        Some(self.figures.as_ref().ok()?.get(name)?)
    }

    /// A rate is given for three spans, the shortest first.
    fn number(&self, name: &str) -> Option<f64> {
        self.figure(name)?.split(' ').next()?.parse().ok()
    }

    pub(crate) fn in_per_second(&self) -> Option<f64> {
        self.number("putTps")
    }

    pub(crate) fn out_per_second(&self) -> Option<f64> {
        self.number("getTransferredTps").or(self.number("getTransferedTps"))
    }

    /// The messages that it has received and delivered since it started.
    pub(crate) fn totals(&self) -> Option<[u64; 2]> {
        let total = |name| self.figure(name)?.parse().ok();
        Some([total("msgPutTotalTodayNow")?, total("msgGetTotalTodayNow")?])
    }

    pub(crate) fn started_at(&self) -> Option<Timestamp> {
        self.figure("bootTimestamp")?.parse().ok().map(Timestamp)
    }

    pub(crate) fn disk_used_percent(&self) -> Option<f64> {
        self.number("commitLogDiskRatio").map(|ratio| ratio * 100.0)
    }

    pub(crate) fn role(&self) -> &'static str {
        if self.id == 0 { "master" } else { "slave" }
    }

    pub(crate) fn version(&self) -> Option<String> {
        version_in(self.figures.as_ref().ok()?)
    }

    /// Whether the controllers have this node in the sync set, if they choose its role.
    pub(crate) fn is_member(&self) -> Option<bool> {
        let report = self.report.as_ref()?;
        Some(report.under_controllers()?.members.contains(&report.state.control?.slave_id))
    }

    /// In a word or two.
    pub(crate) fn state(&self) -> &'static str {
        match (&self.figures, &self.report) {
            (Err(error), _) if error.code().is_some() => "refuses",
            (Err(_), _) => "no answer",
            (_, Some(Report { failover: Some(it), .. })) if it.obstacle.is_some() => "no master",
            (_, Some(report)) if report.role() == Role::Fenced => "fenced",
            (_, Some(report)) if report.lacks_slave() => "no slave",
            (_, Some(report)) if report.replication == Some(Replication::Alone) => "alone",
            (_, Some(report)) if report.upstream.problem.is_some() => "not following",
            _ if self.figure("ringmqNotReady").is_some() => "not ready",
            _ if self.is_drained => "drained",
            _ => "up",
        }
    }
}

impl Cluster {
    /// By cluster, broker and id. Beside the registered nodes, there are those on a master's
    /// roster, and a master for each broker.
    pub(crate) async fn nodes(&self) -> Result<Vec<NodeState>> {
        let mut all = Vec::new();
        for nodes in join_all(self.brokers.iter().map(|it| self.nodes_of(it))).await {
            all.extend(nodes?);
        }
        Ok(all)
    }

    /// What each RingMQ node of a broker says of its replication, if it answers.
    pub(crate) async fn reports(&self, broker: &Broker) -> Result<Vec<Report>> {
        let discovery = Discovery::over(self.client.clone(), &broker.cluster, &broker.name);
        let known = broker.replicas.iter().map(|it| it.node.address.clone());
        Ok(discovery.search(known.collect(), None).await)
    }

    async fn nodes_of(&self, broker: &Broker) -> Result<Vec<NodeState>> {
        let reports = self.reports(broker).await?;
        let mut expected = BTreeMap::new();
        let longest = reports.iter().max_by_key(|it| (it.outline.end.term, it.outline.end.offset));
        for (id, address) in longest.iter().flat_map(|it| it.replicas()) {
            let silent =
                Error::new(ErrorKind::Connection, format_args!("{address} does not answer"));
            expected.insert(address.clone(), (i64::from(*id), Some(silent)));
        }
        for replica in &broker.replicas {
            expected.insert(replica.node.address.clone(), (replica.id, replica.error.clone()));
        }
        expected.retain(|address, _| reports.iter().all(|it| !it.is_at(address)));
        expected.extend(reports.iter().map(|it| (it.address.clone(), (it.state.id.into(), None))));

        let blank = |id, error| NodeState {
            cluster: broker.cluster.clone(),
            broker: broker.name.clone(),
            id,
            address: None,
            figures: Err(error),
            report: None,
            lag: None,
            is_drained: false,
        };
        let examine = async |(address, (id, error)): (String, (i64, Option<Error>))| {
            let report = reports.iter().find(|it| it.address == address);
            let is_own = |slave: &&SlaveState| {
                slave.address == address || report.is_some_and(|it| it.is_at(&slave.address))
            };
            let lag = reports.iter().flat_map(|it| &it.slaves).find(is_own).cloned();
            let node = Node::new(&self.client, &broker.name, &address);
            let figures = match error {
                Some(error) => Err(error),
                None => node.figures().await,
            };
            let is_drained = match &figures {
                Ok(figures) => is_drained(&node, figures.contains_key("ringmqVersion")).await,
                Err(_) => Ok(false),
            };
            let (figures, is_drained) = match is_drained {
                Ok(is_drained) => (figures, is_drained),
                Err(error) => (Err(error), false),
            };
            let (address, report) = (Some(node.address), report.cloned());
            NodeState { address, figures, report, lag, is_drained, ..blank(id, Error::invalid("")) }
        };
        let mut nodes = join_all(expected.into_iter().map(examine)).await;
        if let Err(error) = broker.master()
            && nodes.iter().all(|it| it.id != 0)
        {
            nodes.push(blank(0, error));
        }
        nodes.sort_by_key(|it| it.id);
        Ok(nodes)
    }
}

/// `ringmq cluster drain` closes RingMQ by its permission, and Apache's broker by each topic.
async fn is_drained(node: &Node, is_ringmq: bool) -> Result<bool> {
    let permission = node.config().await?.get("brokerPermission").and_then(|it| it.parse().ok());
    Ok(permission.is_some_and(|bits: u8| bits & WRITE == 0)
        || (!is_ringmq && node.all_topic_settings().await?.values().any(|it| it.is_drained)))
}
