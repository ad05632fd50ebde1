//! `ringmq cluster controllers`: shows the controllers, adds or removes one, or has them forget a log.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::cli::session::{Common, Outcome, fail};
use crate::cli::table::{listing, print};
use crate::cli::values::{self, NameServers};
use crate::client::Error;
use crate::client::admin::{ControllerState, Controllers};
use crate::display::escape::json_line;
use crate::election::Order;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster controllers
  ringmq cluster controllers add 10.0.0.4:9878
  ringmq cluster controllers remove 10.0.0.1:9878 --controllers '10.0.0.2:9878;10.0.0.3:9878'")]
pub struct ControllersCommand {
    /// Any of the controllers, as 'A;B' [default: those that the brokers report to]
    #[arg(long, global = true, value_name = "ADDRS", value_parser = values::controllers)]
    controllers: Option<NameServers>,

    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(Debug, Subcommand)]
enum Change {
    /// Add a controller that runs with an empty directory, or put it in the place of a wiped one
    Add {
        /// Where the other controllers and the brokers reach it
        #[arg(value_name = "ADDR", value_parser = values::server)]
        address: String,
    },
    /// Take a controller out of the group
    Remove {
        /// Its address, as this command lists it
        #[arg(value_name = "ADDR", value_parser = values::server)]
        address: String,
    },
    /// Give up the log of a broker whose nodes have all lost it. An empty node creates a new one
    Forget {
        /// The broker's name
        broker: String,
    },
}

impl ControllersCommand {
    pub async fn run(self, common: &Common) -> Outcome {
        let controllers = match self.controllers {
            Some(NameServers(addresses)) => Controllers { addresses, dialer: common.dialer()? },
            None => {
                let cluster = common.connect().await?.cluster;
                let nodes = cluster.nodes().await?;
                let found = Controllers::of(
                    nodes.iter().flat_map(|it| &it.report),
                    cluster.client.dialer(),
                );
                found.ok_or_else(|| {
                    fail("no broker that answers has controllers; name them with --controllers")
                })?
            }
        };
        let show = |object: Value, text: String| {
            print(&if common.json { json_line(&object) } else { text })
        };
        let address = match &self.change {
            None => return list(&controllers, show).await,
            Some(Change::Forget { broker }) => {
                controllers.order(broker, Order::Forget).await?;
                let text =
                    format!("The old log of {broker} is given up, and an empty one begins.\n");
                return Ok(show(json!({ "broker": broker }), text)?);
            }
            Some(Change::Add { address } | Change::Remove { address }) => address,
        };
        let adds = matches!(self.change, Some(Change::Add { .. }));
        controllers.change(address, adds).await?;
        let text = match adds {
            true => format!(
                "Added {address}. Put it in --controllers everywhere, for the next start.\n"
            ),
            false => format!(
                "Removed {address}. Stop it, and take it out of --controllers everywhere.\n"
            ),
        };
        Ok(show(json!({ "address": address }), text)?)
    }
}

async fn list(
    controllers: &Controllers,
    show: impl Fn(Value, String) -> std::io::Result<()>,
) -> Outcome {
    let states = controllers.states().await;
    let leader = states.values().flatten().find(|it| it.is_leader);
    let objects = Vec::from_iter(states.iter().map(|(address, state)| {
        let (role, problem) = describe(address, state, leader);
        json!({ "address": address, "role": role, "problem": problem })
    }));
    let cell = |value: &Value| value.as_str().unwrap_or("-").to_string();
    let rows =
        objects.iter().map(|it| ["address", "role", "problem"].map(|key| cell(&it[key])).into());
    let text = listing(&["address", "role", "problem"], rows);
    show(objects.into(), text)?;
    leader.map(drop).ok_or_else(|| fail("the controllers have no leader; start a majority of them"))
}

fn describe(
    address: &str,
    state: &Result<ControllerState, Error>,
    leader: Option<&ControllerState>,
) -> (Option<&'static str>, Option<String>) {
    let is_listed = leader.is_none_or(|it| it.voters.values().any(|it| it == address));
    match state {
        Err(_) if !is_listed => (Some("removed"), None),
        Err(error) => (None, Some(error.to_string())),
        Ok(state) if state.is_leader => (Some("leader"), None),
        Ok(state) if leader.is_some_and(|it| it.voters.contains_key(&state.id)) => {
            (Some("follower"), state.leader.is_none().then(|| "it does not hear the leader".into()))
        }
        Ok(state) if state.is_empty => {
            let cure = match leader {
                Some(_) => format!("run `ringmq cluster controllers add {address}`"),
                None => "see its log".into(),
            };
            (None, Some(format!("it is empty, and in no group; {cure}")))
        }
        Ok(_) if leader.is_some() => (Some("removed"), None),
        Ok(_) => (Some("follower"), Some("it hears no leader".into())),
    }
}
