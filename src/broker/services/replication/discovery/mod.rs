//! Finds the replicas of a broker, and asks each how it stands.

mod master;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Once;
use std::time::Duration;

use serde::Deserialize;
use tokio::task::JoinSet;

pub(crate) use self::master::{Complaint, Master, RETRY_EVERY};
use crate::broker::Config;
use crate::broker::features::replication::{Report, Role};
use crate::client::request::Request;
use crate::client::{Client, Error};
use crate::protocol::dialer::Dialer;
use crate::protocol::{RequestCode, Status};

/// A node or a name server that takes longer counts as absent.
const PATIENCE: Duration = Duration::from_millis(1500);

pub struct Discovery {
    client: Client,
    cluster: String,
    name: String,
    /// A node does not ask itself, by its name or by its IP address.
    own_addresses: Vec<String>,
    warning: Once,
}

enum Found {
    Addresses(Vec<String>),
    Node(Box<Report>),
}

impl Discovery {
    pub fn new(
        name_servers: &[String],
        cluster: &str,
        name: &str,
        dialer: Dialer,
    ) -> Result<Self, Error> {
        let client =
            Client::builder(&name_servers.join(";")).timeout(PATIENCE).build_with(dialer)?;
        Ok(Self {
            client,
            cluster: cluster.into(),
            name: name.into(),
            own_addresses: Vec::new(),
            warning: Once::new(),
        })
    }

    pub(crate) fn of(config: &Config) -> Result<Self, Error> {
        let others = Self::new(
            &config.name_servers,
            &config.cluster,
            &config.name,
            config.security.dialer.clone(),
        )?;
        let own_addresses = vec![config.route_address(), config.advertise.to_string()];
        Ok(Self { own_addresses, ..others })
    }

    /// All that answer, in the order of their ids: those at `known` addresses, those that any name
    /// server lists, and those that any of them has on its roster.
    pub async fn all(&self, known: impl IntoIterator<Item = String>) -> Vec<Report> {
        let mut nodes = self.search(known, |_| false).await;
        nodes.sort_by_key(|node| node.state.id);
        nodes
    }

    /// The first to answer that is the master of `term` or a later one, or else of the latest.
    async fn master(&self, known: impl IntoIterator<Item = String>, term: u32) -> Option<Report> {
        let leads = |node: &Report| node.role() != Role::Slave;
        let nodes = self.search(known, |it| it.role() == Role::Master && it.state.led >= term);
        nodes.await.into_iter().filter(leads).max_by_key(|node| node.state.led)
    }

    async fn search(
        &self,
        known: impl IntoIterator<Item = String>,
        is_enough: impl Fn(&Report) -> bool,
    ) -> Vec<Report> {
        let (mut calls, mut nodes) = (JoinSet::new(), Vec::new());
        let members = Request::new(RequestCode::REPLICAS)
            .field("clusterName", &self.cluster)
            .field("brokerName", &self.name);
        for server in self.client.name_servers() {
            calls.spawn(listed(self.client.clone(), server.clone(), members.clone()));
        }
        let mut asked = BTreeSet::from_iter(self.own_addresses.clone());
        let mut addresses = Vec::from_iter(known);
        loop {
            for address in addresses.drain(..).filter(|address| asked.insert(address.clone())) {
                let client = self.client.clone();
                calls.spawn(
                    async move { Ok(Found::Node(report_of(&client, &address).await?.into())) },
                );
            }
            match calls.join_next().await {
                None => return nodes,
                Some(Ok(Ok(Found::Addresses(more)))) => addresses = more,
                Some(Ok(Ok(Found::Node(mut node)))) if node.name == self.name => {
                    addresses.extend(node.roster.addresses.values().cloned());
                    let is_last = is_enough(&node);
                    let is_same = |other: &mut Report| other.address == node.address;
                    let earlier = Vec::from_iter(nodes.extract_if(.., is_same));
                    node.aliases.extend(earlier.into_iter().flat_map(|it| it.aliases));
                    nodes.push(*node);
                    if is_last {
                        return nodes;
                    }
                }
                Some(Ok(Err(error))) if error.status() == Some(Status::NO_PERMISSION) => {
                    self.warning.call_once(|| {
                        tracing::warn!("cannot ask for the replicas: {error}; see --credentials")
                    })
                }
                Some(_) => {}
            }
        }
    }
}

pub async fn report_of(client: &Client, address: &str) -> Result<Report, Error> {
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
