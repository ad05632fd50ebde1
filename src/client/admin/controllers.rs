//! Finds the controllers' leader, and gives it an operator's orders.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::node::Result;
use crate::client::connection::Connection;
use crate::client::request::{Reply, Request};
use crate::client::{Error, ErrorKind};
use crate::election::{Order, Record};
use crate::protocol::RequestCode;
use crate::protocol::dialer::Dialer;
use crate::store::replica::{ControllerGroupId, Report};

const ASK_WITHIN: Duration = Duration::from_millis(1500);
/// Adding a controller takes two changes, of up to 10 s each.
const ORDER_WITHIN: Duration = Duration::from_secs(25);
/// The controllers elect a new leader within about a second.
const TRIES_FOR_A_LEADER: u32 = 10;
const TRY_EVERY: Duration = Duration::from_millis(200);

/// What a controller says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ControllerState {
    pub id: u64,
    pub quorum: Option<ControllerGroupId>,
    /// It has never been in a group.
    pub is_empty: bool,
    pub is_leader: bool,
    /// The address of a leader that has lately been heard.
    pub leader: Option<String>,
    /// The address of each controller of its group, by id.
    pub voters: BTreeMap<u64, String>,
}

pub(crate) async fn controller_state(address: &str, dialer: &Dialer) -> Result<ControllerState> {
    let connection = Connection::open(address, ASK_WITHIN, dialer, None);
    connection.call(Request::new(RequestCode::CONTROLLER_STATE)).await?.ok()?.json()
}

#[derive(Clone, Debug)]
pub(crate) struct Controllers {
    pub addresses: Vec<String>,
    pub dialer: Dialer,
}

impl Controllers {
    /// Those that any of the nodes reports to, if there are any.
    pub(crate) fn of<'a>(
        nodes: impl IntoIterator<Item = &'a Report>,
        dialer: Dialer,
    ) -> Option<Self> {
        let named = nodes.into_iter().flat_map(|it| &it.failover).flat_map(|it| &it.controllers);
        let mut addresses = Vec::from_iter(named.cloned());
        addresses.sort();
        addresses.dedup();
        (!addresses.is_empty()).then_some(Self { addresses, dialer })
    }

    /// By address: the known controllers, and those that they name.
    pub(crate) async fn states(&self) -> BTreeMap<String, Result<ControllerState>> {
        let (mut states, mut unasked) = (BTreeMap::new(), self.addresses.clone());
        while !unasked.is_empty() {
            let asking = unasked.iter().map(|it| controller_state(it, &self.dialer));
            let answers = join_all(asking).await;
            states.extend(unasked.into_iter().zip(answers));
            let named = states.values().flatten().flat_map(|it| it.voters.values());
            unasked = Vec::from_iter(named.filter(|it| !states.contains_key(*it)).cloned());
            unasked.sort();
            unasked.dedup();
        }
        states
    }

    async fn leader(&self) -> Result<String> {
        for _ in 0..TRIES_FOR_A_LEADER {
            // The first answer that leads to the leader will do: a frozen controller gives none.
            let asking = self.addresses.iter().map(|it| Box::pin(self.leader_named_by(it)));
            match futures_util::future::select_ok(asking).await {
                Ok((leader, _)) => return Ok(leader),
                Err(Some(error)) if error.code().is_some() => return Err(error),
                Err(_) => tokio::time::sleep(TRY_EVERY).await,
            }
        }
        let all = self.addresses.join(", ");
        let text = format_args!("the controllers have no leader; start a majority of {all}");
        Err(Error::new(ErrorKind::Connection, text))
    }

    /// For a moment, a controller goes on naming a leader that has died or restarted.
    async fn leader_named_by(&self, address: &str) -> std::result::Result<String, Option<Error>> {
        let named = controller_state(address, &self.dialer).await?.leader.ok_or(None)?;
        controller_state(&named, &self.dialer).await?.is_leader.then_some(named).ok_or(None)
    }

    async fn ask_leader(&self, request: Request) -> Result<Reply> {
        let leader = Connection::open(&self.leader().await?, ORDER_WITHIN, &self.dialer, None);
        leader.call(request).await?.ok()
    }

    /// Returns the broker's record, once any election is over or has had its time.
    pub(crate) async fn order(&self, broker: &str, order: Order) -> Result<Record> {
        let request = Request::new(RequestCode::ORDER).field("broker", broker);
        self.ask_leader(request.json(&json!(order))).await?.json()
    }

    pub(crate) async fn change(&self, address: &str, adds: bool) -> Result<()> {
        let code = if adds { RequestCode::ADD_CONTROLLER } else { RequestCode::REMOVE_CONTROLLER };
        self.ask_leader(Request::new(code).field("address", address)).await.map(drop)
    }
}
