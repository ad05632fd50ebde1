//! Whether a cluster lets a client in, and as what.

use std::collections::BTreeMap;

use super::cluster::{Cluster, ask_name_servers, optional_listing};
use super::node::{Result, if_allowed};
use crate::client::Client;
use crate::protocol::Status;

impl Cluster {
    /// For each server that answers, by its address, whether it lets `client` in.
    pub(crate) async fn admissions(client: &Client) -> Result<BTreeMap<String, bool>> {
        let answers = ask_name_servers(client, optional_listing()).await;
        let answers = client.name_servers().iter().zip(answers);
        let verdict = |(at, answer): (&String, _)| Some((at.clone(), admits(&answer)?));
        let verdicts = BTreeMap::from_iter(answers.filter_map(verdict));
        let is_shut_out = !verdicts.is_empty() && verdicts.values().all(|admits| !admits);
        Ok(if is_shut_out { verdicts } else { Self::poll(client).await?.verdicts() })
    }

    /// As [`admissions`](Self::admissions), at the time of this survey.
    pub(crate) fn verdicts(&self) -> BTreeMap<String, bool> {
        let servers = self.name_servers.iter();
        let servers = servers.filter_map(|it| Some((it.address.clone(), admits(&it.brokers)?)));
        let nodes = self.registered().filter(|it| it.error.is_none());
        servers.chain(nodes.map(|it| (it.node.address.clone(), !it.denies))).collect()
    }

    /// False if a broker keeps from this account what only administrators may know.
    pub(crate) async fn is_admin(&self) -> bool {
        let Some(node) = self.readers().0.first().map(|it| it.optional()) else { return true };
        !matches!(if_allowed(node.delay_offsets().await), Ok(None))
    }
}

fn admits<T>(answer: &Result<T>) -> Option<bool> {
    match answer {
        Ok(_) => Some(true),
        Err(error) => (error.status() == Some(Status::NO_PERMISSION)).then_some(false),
    }
}
