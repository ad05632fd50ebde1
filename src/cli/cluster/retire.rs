//! `ringmq cluster retire`: takes a slave that is gone for good off its master's roster.

use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use crate::cli::session::{Outcome, Session, fail, note};
use crate::client::admin::report_of;
use crate::client::request::Request;
use crate::election::{self, Order, promotion};
use crate::protocol::{RequestCode, Status};
use crate::store::replica::Report;

/// How long each remaining slave may take to copy the change.
const CATCH_UP: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster retire broker-a --id 2")]
pub struct Retire {
    /// The broker's name
    broker: String,

    /// The slave, which must have been stopped
    #[arg(long, value_name = "N")]
    id: u32,
}

impl Retire {
    pub async fn run(self, session: Session) -> Outcome {
        let Self { broker, id } = self;
        let nodes = session.cluster.reports(session.cluster.broker(&broker)?).await?;
        let retired = |address: Option<&String>| {
            let text = format!("Retired slave {id} of {broker}.\n");
            session.report(json!({ "broker": broker, "id": id, "address": address }), text)
        };
        if let Some(controllers) = session.cluster.controllers_of(&nodes) {
            controllers.order(&broker, Order::Retire { id }).await?;
            return retired(nodes.iter().find_map(|it| it.failover.as_ref()?.nodes.get(&id)));
        }
        let master = election::reigning(&nodes).ok_or_else(|| {
            fail(format!(
                "{broker} has no master that answers, and only a master can retire a slave; start \
                 it, or run `ringmq cluster promote`"
            ))
        })?;
        let request = Request::new(RequestCode::RETIRE).field("id", id);
        let reply = session.cluster.client.call(&master.address, &request).await?;
        if reply.status == Status::NOT_SUPPORTED {
            let address = &master.address;
            return Err(fail(format!("the master at {address} is too old for this; upgrade it")));
        }
        reply.ok().map_err(|error| fail(format!("cannot retire slave {id}: {error}")))?;

        // A promotion reads the roster from the slaves' own logs.
        let knows = |it: Report| !it.roster.addresses.contains_key(&id);
        for slave in master.slaves.iter().filter(|it| it.id != id) {
            let until = Instant::now() + CATCH_UP;
            while !report_of(&session.cluster.client, &slave.address).await.is_ok_and(knows) {
                if until <= Instant::now() {
                    note(&format!("warning: slave {} has not yet copied the change", slave.id));
                    break;
                }
                tokio::time::sleep(promotion::ASK_EVERY).await;
            }
        }
        retired(master.roster.addresses.get(&id))
    }
}
