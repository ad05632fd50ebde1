//! `ringmq cluster failover`: puts a broker under its controllers, or takes it from them.

use clap::{Args, Subcommand};
use serde_json::json;

use crate::cli::session::{Outcome, Session, fail, joined, note};
use crate::client::admin::{Controllers, await_term};
use crate::client::request::Request;
use crate::election::Order;
use crate::protocol::RequestCode;
use crate::store::replica::Report;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster failover on broker-a
  ringmq cluster failover off broker-a --force")]
pub struct Failover {
    #[command(subcommand)]
    switch: Switch,
}

#[derive(Debug, Subcommand)]
enum Switch {
    /// Let the controllers choose the master. All nodes must run with --controllers
    On {
        /// The broker's name
        broker: String,
    },
    /// Go back to `ringmq cluster promote`. Each node keeps its role
    Off {
        /// The broker's name
        broker: String,

        /// Go ahead though a node lags, or the controllers are lost
        #[arg(long)]
        force: bool,
    },
}

impl Failover {
    pub async fn run(self, session: Session) -> Outcome {
        let (Switch::On { broker } | Switch::Off { broker, .. }) = &self.switch;
        let client = &session.cluster.client;
        let nodes = session.cluster.reports(session.cluster.broker(broker)?).await?;
        let controllers = Controllers::of(&nodes, client.dialer()).ok_or_else(|| {
            fail(format!("no node of {broker} has controllers; restart each with --controllers"))
        })?;
        let text = match self.switch {
            Switch::On { .. } => {
                let record = controllers.order(broker, Order::Adopt).await?;
                let master = record.appointee().ok_or_else(|| {
                    fail("the first election has not finished yet; `ringmq status` says why")
                })?;
                await_term(client, &master.address, record.term).await;
                format!("Failover is on for {broker}, and {} is its master.\n", master.address)
            }
            Switch::Off { force, .. } => {
                match controllers.order(broker, Order::Release { force }).await {
                    Err(error) if force => {
                        note(&format!("warning: the controllers have not heard: {error}"))
                    }
                    outcome => drop(outcome?),
                }
                release(&session, &nodes).await?;
                format!("Failover is off for {broker}.\n")
            }
        };
        let is_on = matches!(self.switch, Switch::On { .. });
        session.report(json!({ "broker": broker, "failover": is_on }), text)
    }
}

/// Tells each node itself, which controllers that are lost cannot.
async fn release(session: &Session, nodes: &[Report]) -> Outcome {
    for node in nodes {
        session
            .cluster
            .client
            .call(&node.address, &Request::new(RequestCode::RELEASE))
            .await?
            .ok()?;
    }
    let known = nodes.iter().flat_map(|it| &it.failover).flat_map(|it| it.nodes.values());
    let absent = std::collections::BTreeSet::from_iter(
        known.filter(|at| !nodes.iter().any(|it| it.is_at(at))),
    );
    if !absent.is_empty() {
        let absent = joined(absent);
        note(&format!(
            "warning: {absent} did not answer; run this again with --force once it is up"
        ));
    }
    Ok(())
}
