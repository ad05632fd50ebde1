//! Which controllers form the group: its founding, and later changes, one controller at a time.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{BasicNode, ChangeMembers};
use tokio::time::{sleep, timeout};

use super::service::Controller;
use crate::client::admin::{ControllerState, controller_state};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const CHANGE_WITHIN: Duration = Duration::from_secs(10);
pub const MAX_CONTROLLERS: usize = 7;

impl Controller {
    /// A group forms only when all of `addresses` answer and all are empty. So a controller that has
    /// lost its disk never starts a second group, and never votes twice.
    pub(super) async fn found(self: Rc<Self>, addresses: Vec<String>) {
        while self.state().is_empty {
            let why = self.try_to_found(&addresses).await;
            if self.waiting.replace(why.clone()) != why && self.state().is_empty {
                tracing::info!("in no group yet: {why}");
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Returns what the controller is waiting for.
    async fn try_to_found(&self, addresses: &[String]) -> String {
        let asking = addresses.iter().map(|it| controller_state(it, &self.security.dialer));
        let mut members = BTreeMap::new();
        let mut states = Vec::from_iter(addresses.iter().zip(join_all(asking).await));
        states.sort_by_key(|(_, state)| state.is_err());
        for (address, state) in states {
            match state {
                Ok(ControllerState { is_empty: true, id, .. }) => {
                    if let Some(twin) = members.insert(id, BasicNode::new(address)) {
                        return format!(
                            "--controllers has one controller as {} and {address}",
                            twin.addr
                        );
                    }
                }
                Ok(state) if state.voters.contains_key(&self.id) => return "it is joining".into(),
                Ok(_) => {
                    return format!(
                        "{address} is in a group already; add this controller to it with \
                         `ringmq cluster controllers add` and its address"
                    );
                }
                Err(error) => return format!("all of --controllers must answer, and {error}"),
            }
        }
        match members.first_key_value() {
            _ if !members.contains_key(&self.id) => "--controllers does not name this one".into(),
            Some((&first, node)) if first != self.id => format!("{} is founding it", node.addr),
            _ => match self.raft.initialize(members).await {
                Ok(()) => "it is founding one".into(),
                Err(error) => error.to_string(),
            },
        }
    }

    /// The new controller copies the table before it votes. One that was at its address goes.
    pub(super) async fn add(&self, address: &str) -> Result<(), String> {
        let (own, new) = (self.state(), controller_state(address, &self.security.dialer).await);
        let new = new.map_err(|error| format!("{error}; start the controller first"))?;
        let is_replaced = |(id, at): &(&u64, &String)| **id != new.id && *at == address;
        let replaced = Vec::from_iter(own.voters.iter().filter(is_replaced).map(|(&id, _)| id));
        if own.voters.contains_key(&new.id) && replaced.is_empty() {
            return Err(format!("{address} is one of the controllers already"));
        } else if !new.is_empty && new.quorum != own.quorum {
            return Err(format!("{address} is in another group; empty its directory first"));
        } else if own.voters.len() - replaced.len() >= MAX_CONTROLLERS {
            return Err(format!("a group has a limit of {MAX_CONTROLLERS} controllers"));
        }
        let voters = own.voters.into_keys().filter(|id| !replaced.contains(id)).chain([new.id]);
        in_time(self.raft.add_learner(new.id, BasicNode::new(address), true)).await?;
        let change = ChangeMembers::ReplaceAllVoters(voters.collect());
        in_time(self.raft.change_membership(change, false)).await
    }

    pub(super) async fn remove(&self, address: &str) -> Result<(), String> {
        let voters = self.state().voters;
        let Some((&id, _)) = voters.iter().find(|(_, at)| *at == address) else {
            let all = Vec::from_iter(voters.into_values()).join(", ");
            return Err(format!("{address} is none of the controllers, which are {all}"));
        };
        let staying = Vec::from_iter(voters.values().filter(|at| *at != address));
        let asking = staying.iter().map(|it| controller_state(it, &self.security.dialer));
        let states = join_all(asking).await.into_iter().flatten();
        if 2 * states.filter(|it| voters.contains_key(&it.id)).count() <= staying.len() {
            return Err("no majority of the others would answer; start or add one first".into());
        }
        in_time(self.raft.change_membership(ChangeMembers::RemoveVoters([id].into()), false)).await
    }
}

async fn in_time<T>(change: impl Future<Output = Result<T, impl ToString>>) -> Result<(), String> {
    match timeout(CHANGE_WITHIN, change).await {
        Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err("the change has not finished in 10 s; see the controllers' logs".into()),
    }
}
