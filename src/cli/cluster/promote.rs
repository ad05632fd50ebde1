//! `ringmq cluster promote`: fences a broker's replicas, and makes one of them the master.

use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use super::replicas::discovery;
use crate::broker::features::replication::promotion::{Answer, Call, Effect, Plan, Promotion};
use crate::cli::session::{Outcome, Session, fail, note};
use crate::client::request::Request;
use crate::protocol::RequestCode;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster promote broker-a
  ringmq cluster promote broker-a --id 2 --force")]
pub struct Promote {
    /// The broker's name
    broker: String,

    /// The slave to promote [default: the one with the longest log]
    #[arg(long, value_name = "N")]
    id: Option<u32>,

    /// Go ahead even if acknowledged messages may be lost
    #[arg(long)]
    force: bool,
}

impl Promote {
    pub async fn run(self, session: Session) -> Outcome {
        let Self { broker, id, force } = self;
        let nodes = discovery(&session, &broker)?.search(Vec::new(), None).await;
        let [reconnect, catch_up, take_over] = [3, 10, 60].map(Duration::from_secs);
        let plan = Plan { broker: broker.clone(), id, force, reconnect, catch_up, take_over };
        let mut promotion = Promotion::begin(plan, nodes, Instant::now()).map_err(fail)?;
        while let Some(effect) = promotion.effects.pop_front() {
            match effect {
                Effect::Call(address, request, at) => {
                    tokio::time::sleep_until(at.into()).await;
                    let answer = call(&session, &address, request).await;
                    promotion.handle(answer, Instant::now()).map_err(fail)?;
                }
                Effect::Warn(failure) => note(&failure),
            }
        }
        let Promotion { candidate: address, term, risks, .. } = promotion;
        risks.iter().for_each(|risk| note(&format!("warning: {risk}")));
        let text = format!("{address} is the master of {broker}, in term {term}\n");
        session.report(
            json!({ "broker": broker, "address": address, "term": term, "risks": risks }),
            text,
        )
    }
}

async fn call(session: &Session, address: &str, call: Call) -> Answer {
    let request = match call {
        Call::Report => Request::new(RequestCode::REPLICA_STATE),
        Call::Fence(term) => Request::new(RequestCode::FENCE).field("term", term),
        Call::Promote(term) => Request::new(RequestCode::PROMOTE).field("term", term),
    };
    let answer = match session.client.call(address, &request).await {
        Err(error) => return Answer::Lost(error.to_string()),
        Ok(reply) if matches!(call, Call::Promote(_)) => reply.ok().map(|_| Answer::Promoted),
        Ok(reply) => reply.ok().and_then(|reply| reply.json()).map(Answer::Report),
    };
    answer.unwrap_or_else(|error| Answer::Refused(error.to_string()))
}
