//! `ringmq cluster`: the brokers, and whether they answer.

mod controllers;
mod copy_config;
mod drain;
mod failover;
mod go_alone;
mod local;
mod promote;
mod replicas;
mod retire;

use clap::{Args, Subcommand};
use serde_json::json;

use super::session::{Common, Outcome, Session, fail, joined};
use super::table::listing;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster
  ringmq cluster --namesrv '10.0.0.1:9876;10.0.0.2:9876' --json")]
pub struct ClusterCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show each broker's master and slaves, and how far behind those are
    Replicas,
    /// Make a slave the master of its broker
    Promote(promote::Promote),
    /// Show the controllers, or add or remove one
    Controllers(controllers::ControllersCommand),
    /// Switch automatic failover on or off for a broker
    Failover(failover::Failover),
    /// Let a synchronous master that has no slave acknowledge sends, with one copy
    GoAlone(go_alone::GoAlone),
    /// Forget a broker that is gone for good, so that commands do not miss it
    #[command(after_help = "Examples:\n  ringmq cluster forget broker-c")]
    Forget {
        /// The broker's name
        broker: String,
    },
    /// Forget a slave that is gone for good, so that promotions do not wait for it
    Retire(retire::Retire),
    /// Run a small cluster on this host, to try things on
    Local(local::LocalCommand),
    /// Stop writes to a broker, and tell when it is safe to switch off
    Drain(drain::Drain),
    /// Copy topics, groups and consume modes from one broker to another
    CopyConfig(copy_config::CopyConfig),
}

impl ClusterCommand {
    pub async fn run(self) -> Outcome {
        let connect = || self.common.connect();
        match self.action {
            Some(Action::Local(local)) => local.run().await,
            None => list(&connect().await?).await,
            Some(Action::Replicas) => replicas::list(connect().await?).await,
            Some(Action::Promote(promote)) => promote.run(connect().await?).await,
            Some(Action::Controllers(controllers)) => controllers.run(&self.common).await,
            Some(Action::Failover(failover)) => failover.run(connect().await?).await,
            Some(Action::GoAlone(alone)) => alone.run(&connect().await?).await,
            Some(Action::Forget { broker }) => forget(&connect().await?, &broker).await,
            Some(Action::Retire(retire)) => retire.run(connect().await?).await,
            Some(Action::Drain(drain)) => drain.run(&connect().await?).await,
            Some(Action::CopyConfig(copy)) => copy.run(&connect().await?).await,
        }
    }
}

async fn list(session: &Session) -> Outcome {
    let (mut objects, mut rows, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_denied = false;
    for node in session.cluster.nodes().await? {
        let (received, delivered, disk) =
            (node.in_per_second(), node.out_per_second(), node.disk_used_percent());
        let error = node.figures.as_ref().err().map(ToString::to_string);
        let (role, state) = (node.role(), node.state());
        objects.push(json!({
            "cluster": node.cluster,
            "broker": node.broker,
            "role": role,
            "address": node.address,
            "state": state,
            "in_per_second": received,
            "out_per_second": delivered,
            "disk_used_percent": disk,
            "error": error,
        }));
        let address = node.address.as_deref().unwrap_or("-");
        let names = [&*node.cluster, &node.broker, role, address, state].map(String::from);
        let whole = |(it, unit): (Option<f64>, &str)| {
            it.map_or("-".into(), |number| format!("{number:.0}{unit}"))
        };
        rows.push(
            [&names[..], &[(received, ""), (delivered, ""), (disk, "%")].map(whole)].concat(),
        );
        errors.extend(error);
        is_denied |= state == "refuses";
    }
    let headings = ["cluster", "broker", "role", "address", "state", ">in/s", ">out/s", ">disk"];
    let printed = session.report(objects.into(), listing(&headings, rows));
    if errors.is_empty() {
        return printed;
    } else if is_denied {
        return Err(fail(format!("{}; see --credentials", errors.join("; "))));
    }
    Err(fail(format!(
        "{}; a broker must be running, and reachable at the address that it has in --advertise. \
         `ringmq status` says more",
        errors.join("; ")
    )))
}

async fn forget(session: &Session, name: &str) -> Outcome {
    let broker = session.cluster.broker(name)?;
    if !broker.is_lost {
        let nodes = joined(broker.replicas.iter().map(|it| &it.node.address));
        return Err(fail(format!("{name} is still registered, at {nodes}; drain it, and stop it")));
    }
    session.cluster.set_forgotten(name, true).await?;
    session.report(json!({ "broker": name }), format!("Forgot {name}.\n"))
}
