//! Finds the replicas of a broker, and asks each for its report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Once;
use std::time::Duration;

use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::client::request::Request;
use crate::client::{Client, Error};
use crate::protocol::dialer::Dialer;
use crate::protocol::{RequestCode, Status};
use crate::store::replica::Report;

/// A node or a name server that takes longer counts as absent.
const TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct Discovery {
    client: Client,
    cluster: String,
    name: String,
    /// A node does not ask itself, by its name or by its IP address.
    pub own_addresses: Vec<String>,
    warning: Once,
}

enum Found {
    Addresses(Vec<String>),
    Node(Box<Report>),
}

impl Discovery {
    /// A node's own, with connections that serve nothing else.
    pub(crate) fn new(
        name_servers: &[String],
        cluster: &str,
        name: &str,
        dialer: Dialer,
    ) -> Result<Self, Error> {
        let client = Client::builder(&name_servers.join(";")).timeout(TIMEOUT);
        Ok(Self::over(client.build_with(dialer)?, cluster, name))
    }

    pub(super) fn over(client: Client, cluster: &str, name: &str) -> Self {
        let (cluster, name) = (cluster.into(), name.into());
        Self { client, cluster, name, own_addresses: Vec::new(), warning: Once::new() }
    }

    /// All that answer, in the order of their ids: those at `known` addresses, those that any name
    /// server lists, and those that any of them has on its roster. With `master_of`, the search ends
    /// at the first master of that term or a later one.
    pub(crate) async fn search(&self, known: Vec<String>, master_of: Option<u32>) -> Vec<Report> {
        let (mut calls, mut nodes) = (JoinSet::new(), Vec::new());
        let members = Request::new(RequestCode::REPLICAS)
            .field("clusterName", &self.cluster)
            .field("brokerName", &self.name);
        for server in self.client.name_servers() {
            let listing = listed(self.client.clone(), server.clone(), members.clone());
            calls.spawn(timeout(TIMEOUT, listing));
        }
        let mut asked = BTreeSet::from_iter(self.own_addresses.clone());
        let mut addresses = known;
        loop {
            for address in addresses.drain(..).filter(|address| asked.insert(address.clone())) {
                let client = self.client.clone();
                let asking =
                    async move { Ok(Found::Node(report_of(&client, &address).await?.into())) };
                calls.spawn(timeout(TIMEOUT, asking));
            }
            match calls.join_next().await.map(|it| it.ok()?.ok()) {
                None => break,
                Some(Some(Ok(Found::Addresses(more)))) => addresses = more,
                Some(Some(Ok(Found::Node(mut node)))) if node.name == self.name => {
                    addresses.extend(node.replicas().values().cloned());
                    let is_last = node.ends_search(master_of);
                    let is_same = |other: &mut Report| other.address == node.address;
                    let earlier = Vec::from_iter(nodes.extract_if(.., is_same));
                    node.aliases.extend(earlier.into_iter().flat_map(|it| it.aliases));
                    nodes.push(*node);
                    if is_last {
                        break;
                    }
                }
                // A tool has no address, and reports a denial in its own way.
                Some(Some(Err(error)))
                    if error.status() == Some(Status::NO_PERMISSION)
                        && !self.own_addresses.is_empty() =>
                {
                    self.warning.call_once(|| {
                        tracing::warn!("cannot ask for the replicas: {error}; see --credentials")
                    })
                }
                Some(_) => {}
            }
        }
        nodes.sort_by_key(|node| node.state.id);
        nodes
    }
}

pub(crate) async fn report_of(client: &Client, address: &str) -> Result<Report, Error> {
    let reply = client.call(address, &Request::new(RequestCode::REPLICA_STATE)).await?;
    Ok(Report { aliases: vec![address.into()], ..reply.ok()?.json()? })
}

async fn listed(client: Client, name_server: String, request: Request) -> Result<Found, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        broker_member_group: Members,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Members {
        broker_addrs: BTreeMap<i64, String>,
    }
    let body: Body = client.call(&name_server, &request).await?.ok()?.json()?;
    Ok(Found::Addresses(body.broker_member_group.broker_addrs.into_values().collect()))
}
