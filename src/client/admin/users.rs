//! Accounts, which each broker keeps in its own log.

use std::collections::BTreeMap;

use super::cluster::{Cluster, Gaps, Outcomes, gather, masters};
use super::node::Result;
use crate::access::{Listed, UserEdit};
use crate::client::Error;

/// An account, as the first broker that has it lists it.
pub(crate) struct UserState {
    pub listed: Listed,
    /// The brokers that lack it, or have other rights for it. Secrets are not compared.
    pub differs_on: Vec<String>,
}

impl Cluster {
    /// By name.
    pub(crate) async fn users(&self) -> Result<(BTreeMap<String, UserState>, Gaps)> {
        let (nodes, gaps) = self.readers();
        let by_name = |all: Vec<Listed>| {
            BTreeMap::from_iter(all.into_iter().map(|it| (it.profile.name.clone(), it)))
        };
        let lists = Vec::from_iter(
            gather(nodes.iter().map(|it| it.accounts())).await?.into_iter().map(by_name),
        );
        // Each broker counts the overlap of a rotation by its own clock.
        let essence = |it: &Listed| {
            let mut it = it.clone();
            it.profile.old_secret_until = None;
            it
        };
        let mut users = BTreeMap::new();
        for (name, listed) in lists.iter().flatten() {
            users.entry(name.clone()).or_insert_with(|| {
                let others = nodes
                    .iter()
                    .zip(&lists)
                    .filter(|it| it.1.get(name).map(essence) != Some(essence(listed)));
                UserState {
                    listed: listed.clone(),
                    differs_on: others.map(|it| it.0.name.clone()).collect(),
                }
            });
        }
        Ok((users, gaps))
    }

    /// On every broker, since name servers take an account from any. Each edit can be repeated.
    /// Returns the brokers' names.
    pub(crate) async fn edit_user(&self, name: &str, edits: &[UserEdit]) -> Result<Vec<String>> {
        let (masters, mut outcomes) = (masters(&self.brokers)?, Outcomes::default());
        if masters.is_empty() {
            return Err(Error::invalid("no broker has registered"));
        }
        for node in &masters {
            outcomes.note(&node.name, node.edit_account(name, edits).await);
        }
        outcomes.conclude().map(|()| masters.iter().map(|it| it.name.clone()).collect())
    }

    /// Fails if no broker has the account.
    pub(crate) async fn user(&self, name: &str) -> Result<UserState> {
        let none = || {
            Error::invalid(format_args!(
                "there is no account {name}; `ringmq user list` shows those that exist"
            ))
        };
        self.users().await?.0.remove(name).ok_or_else(none)
    }
}
