//! `ringmq cluster go-alone`: lets a synchronous master that has no slave acknowledge sends.

use clap::Args;
use serde_json::json;

use crate::cli::session::{Consent, Outcome, Session, fail};
use crate::client::admin::report_of;
use crate::client::request::Request;
use crate::election;
use crate::protocol::{RequestCode, Status};

#[derive(Debug, Args)]
#[command(after_help = "\
It lasts until a slave has caught up, or the master restarts.

Examples:
  ringmq cluster go-alone broker-a")]
pub struct GoAlone {
    /// The broker's name
    broker: String,

    #[command(flatten)]
    consent: Consent,
}

impl GoAlone {
    pub async fn run(self, session: &Session) -> Outcome {
        let (Self { broker, consent }, cluster) = (self, &session.cluster);
        let nodes = cluster.reports(cluster.broker(&broker)?).await?;
        if nodes.is_empty() && cluster.broker(&broker)?.master().is_ok() {
            return Err(fail(format!(
                "{broker} is not RingMQ, or this account is no administrator"
            )));
        }
        let master = election::reigning(&nodes).ok_or_else(|| {
            fail(format!(
                "{broker} has no master that answers; run `ringmq cluster promote {broker}`"
            ))
        })?;
        if master.state.control.is_some() {
            return Err(fail(format!(
                "{broker} is under controllers, where `--min-copies 1` lets a master go on alone"
            )));
        }
        let address = &master.address;
        consent.obtain(&format!(
            "let {broker} acknowledge messages that only {address} has. They are lost with its \
             disk, or if a slave is promoted before it has caught up"
        ))?;
        let reply = cluster.client.call(address, &Request::new(RequestCode::GO_ALONE)).await?;
        if reply.status == Status::NOT_SUPPORTED {
            let cure = "restart it with --replication async";
            return Err(fail(format!("the master at {address} is too old for this; {cure}")));
        }
        reply.ok()?;
        let noted = async {
            cluster.note_alone(&broker, &report_of(&cluster.client, address).await?.outline).await
        };
        noted.await.map_err(|error| {
            fail(format!("{broker} goes on with one copy, but a later promotion may not know of that: {error}"))
        })?;
        let text = format!("{broker} goes on with one copy, until a slave has caught up.\n");
        session.report(json!({ "broker": broker, "address": address }), text)
    }
}
