//! `ringmq cluster promote`: fences a broker's replicas, and makes one of them the master.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use crate::broker::features::replication::election;
use crate::broker::features::replication::promotion::{
    ASK_EVERY, Answer, Call, Effect, Plan, Promotion,
};
use crate::cli::session::{Consent, Outcome, Session, fail, note};
use crate::client::admin::report_of;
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
        let nodes = session.cluster.reports(session.cluster.broker(&broker)?).await?;
        let (mut warnings, has_others) = (election::doubts(&nodes), nodes.len() > 1);
        let logs = Vec::from_iter(nodes.iter().map(|it| (it.address.clone(), it.outline.clone())));
        let [reconnect, catch_up, take_over] = [3, 10, 60].map(Duration::from_secs);
        let plan = Plan { broker: broker.clone(), id, force, reconnect, catch_up, take_over };
        let mut promotion = Promotion::begin(plan, nodes, Instant::now()).map_err(fail)?;
        let notes = session.cluster.notes_of_alone(&broker).await;
        let candidate = logs.iter().find(|(address, _)| *address == promotion.candidate);
        let is_unaware =
            candidate.is_some_and(|(_, log)| notes.iter().any(|it| it.is_unknown_to(log)));
        let alone = (is_unaware && promotion.master.is_none()).then(|| {
            format!(
                "the master went on alone, and {} lacks all that it acknowledged since",
                promotion.candidate
            )
        });
        if let Some(risk) = alone.as_ref().filter(|_| !force) {
            return Err(fail(format!("{risk}. It takes --force; nothing was changed")));
        }
        warnings.iter().for_each(|doubt| note(&format!("warning: {doubt}")));
        if !warnings.is_empty() && !force && io::stdin().is_terminal() {
            Consent { yes: false }
                .obtain(&format!("promote {} all the same", promotion.candidate))?;
        }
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
        let Promotion { candidate: address, term, mut risks, .. } = promotion;
        risks.extend(alone);
        risks.iter().for_each(|risk| note(&format!("warning: {risk}")));
        if lacks_slave(&session, &address, if has_others { reconnect } else { Duration::ZERO })
            .await
        {
            let warning = format!(
                "{broker} has no slave to wait for, so every send gets code 11; start one, or go on \
                 with one copy by `ringmq cluster go-alone {broker}`"
            );
            note(&format!("warning: {warning}"));
            warnings.push(warning);
        }
        let text = format!("{address} is the master of {broker}, in term {term}\n");
        session.report(
            json!({ "broker": broker, "address": address, "term": term, "risks": risks, "warnings": warnings }),
            text,
        )
    }
}

/// Whether the new master is still waiting for a slave after `patience`.
async fn lacks_slave(session: &Session, master: &str, patience: Duration) -> bool {
    let until = Instant::now() + patience;
    while report_of(&session.cluster.client, master).await.is_ok_and(|it| it.lacks_slave()) {
        if until <= Instant::now() {
            return true;
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    false
}

async fn call(session: &Session, address: &str, call: Call) -> Answer {
    let request = match call {
        Call::Report => Request::new(RequestCode::REPLICA_STATE),
        Call::Fence(term) => Request::new(RequestCode::FENCE).field("term", term),
        Call::Promote(term) => Request::new(RequestCode::PROMOTE).field("term", term),
    };
    let answer = match session.cluster.client.call(address, &request).await {
        Err(error) => return Answer::Lost(error.to_string()),
        Ok(reply) if matches!(call, Call::Promote(_)) => reply.ok().map(|_| Answer::Promoted),
        Ok(reply) => reply.ok().and_then(|reply| reply.json()).map(Answer::Report),
    };
    answer.unwrap_or_else(|error| Answer::Refused(error.to_string()))
}
