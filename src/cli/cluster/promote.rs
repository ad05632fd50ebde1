//! `ringmq cluster promote`: fences a broker's replicas, and makes one of them the master.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::replicas::{await_state, discovery};
use crate::broker::features::replication::{Report, Role, promotion};
use crate::cli::session::{Outcome, Session, fail, note};
use crate::client::request::Request;
use crate::protocol::RequestCode;

/// How long the candidate may take to copy the rest of a fenced master's log, to find a master that
/// it has lost, and to restart.
const CATCH_UP: Duration = Duration::from_secs(10);
const RECONNECT: Duration = Duration::from_secs(3);
const RESTART: Duration = Duration::from_secs(60);
const AGAIN: &str = "the broker takes no writes until this command has succeeded";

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
        let mut nodes = discovery(&session, &self.broker)?.all([]).await;
        let master = promotion::reigning(&nodes).map(|it| it.address.clone());
        let address = self.choose(&nodes, master.as_ref())?;
        let log_id = find(&nodes, &address).outline.log_id;
        nodes.retain(|node| node.outline.log_id == log_id);
        let master = master.filter(|master| nodes.iter().any(|it| it.address == *master));
        let term = promotion::next_term(&nodes).map_err(fail)?;

        // Nothing is fenced for a promotion that is bound to be refused.
        let candidate = find(&nodes, &address);
        let feeds =
            |it: &Report| it.slaves.iter().any(|it| candidate.is_at(&it.address) && it.is_in_step);
        let is_fed = match &master {
            Some(master) => await_state(&session, master, RECONNECT, feeds).await,
            None => false,
        };
        if !is_fed {
            self.weigh(&nodes, &address, master.is_some(), "nothing was changed")?;
        }
        let mut fenced = Vec::new();
        if let Some(master) = &master {
            match fence(&session, find(&nodes, master), term).await {
                Ok(old) => {
                    let has_all = |it: &Report| old.outline.beyond(&it.outline) == 0;
                    await_state(&session, &address, CATCH_UP, has_all).await;
                    fenced.push(old);
                }
                // Its disk may have failed. It counts as one that does not answer.
                Err(failure) => note(&failure.to_string()),
            }
        }
        let has_master = !fenced.is_empty();
        // The candidate goes last, so that none of the others can gain on it afterwards.
        nodes.sort_by_key(|node| node.address == address);
        for node in nodes.iter().filter(|node| Some(&node.address) != master.as_ref()) {
            match fence(&session, node, term).await {
                Err(failure) if node.address != address => note(&failure.to_string()),
                report => fenced.push(report?),
            }
        }
        let risks = self.weigh(&fenced, &address, has_master, AGAIN)?;

        let request = Request::new(RequestCode::PROMOTE).field("term", term);
        // The reply may be lost to the restart.
        if let Ok(reply) = session.client.call(&address, &request).await {
            reply.ok().map_err(|error| fail(format!("{error}; {AGAIN}")))?;
        }
        let leads = |it: &Report| it.role() == Role::Master && it.state.term == term;
        if !await_state(&session, &address, RESTART, leads).await {
            return Err(fail(format!("{address} has not come back as the master; see its log")));
        }
        risks.iter().for_each(|risk| note(&format!("warning: {risk}")));
        let Self { broker, .. } = &self;
        let text = format!("{address} is the master of {broker}, in term {term}\n");
        session.report(
            json!({ "broker": broker, "address": address, "term": term, "risks": risks }),
            text,
        )
    }

    /// The candidate's address.
    fn choose(&self, nodes: &[Report], master: Option<&String>) -> Outcome<String> {
        let may_lead = |it: &&Report| {
            Some(&it.address) != master && self.id.is_none_or(|id| id == it.state.id)
        };
        let candidates = Vec::from_iter(nodes.iter().filter(may_lead).cloned());
        let chosen = promotion::longest(&candidates).ok_or_else(|| {
            let which = self.id.map_or(String::new(), |id| format!(" {id}"));
            let cure = "`ringmq cluster replicas` shows those that do";
            fail(format!("{} has no slave{which} that answers; {cure}", self.broker))
        })?;
        Ok(chosen.address.clone())
    }

    fn weigh(
        &self,
        nodes: &[Report],
        address: &str,
        has_master: bool,
        state: &str,
    ) -> Outcome<Vec<String>> {
        let risks = promotion::risks(find(nodes, address), nodes, has_master);
        if risks.is_empty() || self.force {
            return Ok(risks);
        }
        let risks = risks.join("; ");
        Err(fail(format!(
            "promoting {address} may lose messages: {risks}. It takes --force; {state}"
        )))
    }
}

fn find<'a>(nodes: &'a [Report], address: &str) -> &'a Report {
    nodes.iter().find(|node| node.address == address).expect("the address is one of theirs")
}

/// The node's report, once it is fenced for `term`.
async fn fence(session: &Session, node: &Report, term: u32) -> Outcome<Report> {
    let (Report { address, aliases, .. }, mut latest) = (node, node.clone());
    for term in promotion::fences(node.state.term, term) {
        let request = Request::new(RequestCode::FENCE).field("term", term);
        let reply = session.client.call(address, &request).await;
        let report = reply.and_then(|reply| reply.ok()?.json());
        latest = report.map_err(|error| fail(format!("cannot fence {address}: {error}")))?;
    }
    Ok(Report { address: address.clone(), aliases: aliases.clone(), ..latest })
}
