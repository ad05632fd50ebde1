//! Which servers answer, how each node is, and the rates in and out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::State;
use crate::client::Error;
use crate::client::admin::{Cluster, NodeState, Problem};
use crate::console::failure::Failure;
use crate::message::Timestamp;
use crate::protocol::Status;

const REST_FACTOR: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(6);
const RATES_KEPT: Duration = Duration::from_secs(15 * 60);
/// Over less time, a few messages would make a wild rate.
const SHORTEST_RATE: Duration = Duration::from_secs(1);

pub struct Survey {
    pub cluster: Cluster,
    /// If not, the account may know nothing of the nodes.
    pub is_admin: bool,
    pub nodes: Vec<NodeState>,
    pub problems: Vec<Problem>,
}

impl Survey {
    pub fn check_is_admin(&self) -> Result<(), Failure> {
        let cause = "only an account with `admin = true` may see the cluster as a whole";
        if self.is_admin { Ok(()) } else { Err(Failure::denied(cause)) }
    }
}

/// Messages a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub received: f64,
    pub delivered: f64,
}

#[derive(Default)]
pub struct Rates {
    /// By each node's address.
    pub latest: HashMap<String, Rate>,
    /// Of all nodes that answered, oldest first.
    pub past: VecDeque<(Timestamp, Rate)>,
    /// What each node had received and delivered in all, at the last reading.
    totals: Option<(Instant, HashMap<String, [u64; 2]>)>,
}

impl Rates {
    fn note(&mut self, nodes: &[NodeState]) {
        let (time, before) = self.totals.as_ref().map(|(at, all)| (at.elapsed(), all)).unzip();
        if time.is_some_and(|it| it < SHORTEST_RATE) {
            return;
        }
        let (mut totals, mut sum) = (HashMap::new(), Rate::default());
        self.latest.clear();
        for node in nodes {
            let Some((address, now)) = node.address.as_ref().zip(node.totals()) else { continue };
            let measured = |at: usize| {
                let count = now[at].checked_sub(before?.get(address)?[at])?;
                Some(count as f64 / time?.as_secs_f64())
            };
            // A node's own rates cover the last ten seconds, and serve until there are two readings.
            let received = measured(0).or(node.in_per_second()).unwrap_or(0.0);
            let delivered = measured(1).or(node.out_per_second()).unwrap_or(0.0);
            sum.received += if node.id == 0 { received } else { 0.0 };
            sum.delivered += delivered;
            self.latest.insert(address.clone(), Rate { received, delivered });
            totals.insert(address.clone(), now);
        }
        self.totals = Some((Instant::now(), totals));
        let now = Timestamp::now();
        self.past.push_back((now, sum));
        while self.past.pop_front_if(|(at, _)| at.after(RATES_KEPT) < now).is_some() {}
    }
}

/// Whether the same name servers and nodes are asked in both.
pub fn reads_alike(one: &Cluster, other: &Cluster) -> bool {
    let asked = |cluster: &Cluster| {
        let servers = cluster.name_servers.iter().filter(|it| it.brokers.is_ok());
        let nodes = cluster.readers().0.into_iter().map(|it| it.address.clone());
        Vec::from_iter(servers.map(|it| it.address.clone()).chain(nodes))
    };
    asked(one) == asked(other)
}

pub async fn run(state: Arc<State>) {
    loop {
        let start = Instant::now();
        let survey = take(&state).await;
        if let Ok(survey) = &survey {
            state.rates.lock().note(&survey.nodes);
        }
        state.survey.publish(start, survey.map_err(Failure::from));
        state.survey.rest((start.elapsed() * REST_FACTOR).clamp(LEAST_REST, LONGEST_REST)).await;
    }
}

async fn take(state: &State) -> Result<Survey, Error> {
    let cluster = Cluster::poll(&state.client).await.map_err(|error| {
        let is_denial = error.status() == Some(Status::NO_PERMISSION);
        state.is_shut_out.fetch_or(is_denial, Relaxed);
        let servers = state.client.name_servers().join(";");
        error.reworded(format_args!("no name server answers at {servers}: {error}"))
    })?;
    // A stranger signs in if any server wants that. An account is over once no node knows it.
    let is_shut_out = match state.client.dialer().credentials() {
        None => cluster.verdicts().values().any(|admits| !admits),
        Some(_) => {
            let mut nodes = cluster.registered().filter(|it| it.error.is_none()).peekable();
            nodes.peek().is_some() && nodes.all(|it| it.denies)
        }
    };
    state.is_shut_out.store(is_shut_out, Relaxed);
    let is_admin = !is_shut_out && cluster.is_admin().await;
    let nodes = if is_admin { cluster.nodes().await? } else { Vec::new() };
    let problems = if is_admin { cluster.server_problems(&nodes) } else { Vec::new() };
    Ok(Survey { cluster, is_admin, nodes, problems })
}
