//! `ringmq status`: what needs attention.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::session::{Common, Outcome, fail};
use super::table::counted;
use super::values;
use crate::client::admin::Problem;
use crate::display::escape::escape;

pub const DEFAULT_MAX_LAG: &str = "1m";

#[derive(Debug, Args)]
#[command(after_help = "\
The exit code is 0 only if nothing needs attention. docs/runbook.md has the steps for each kind.

Examples:
  ringmq status
  ringmq status --max-lag 10m --json")]
pub struct StatusCommand {
    /// A group needs attention once a message has waited for it this long
    #[arg(long, value_name = "TIME", default_value = DEFAULT_MAX_LAG, value_parser = values::positive_duration)]
    max_lag: Duration,

    #[command(flatten)]
    common: Common,
}

impl StatusCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect().await?;
        let (cluster, nodes) = (&session.cluster, session.cluster.nodes().await?);
        let problems = cluster.problems(&nodes, self.max_lag).await;
        let object = json!({ "problems": problems });
        if problems.is_empty() {
            let servers = counted(cluster.name_servers.len() as u64, "name server");
            let brokers = counted(cluster.brokers.len() as u64, "broker");
            let nodes = counted(nodes.len() as u64, "node");
            return session
                .report(object, format!("All is well: {servers}, {brokers} on {nodes}.\n"));
        }
        // The verdict stands even if the reader has left.
        let _ = session.report(object, problems.iter().map(text).collect());
        Err(fail(format!("found {}", counted(problems.len() as u64, "problem"))))
    }
}

fn text(Problem { kind, subject, cause, cure }: &Problem) -> String {
    let [subject, cause, cure] = [subject, cause, cure].map(|it| escape(it));
    format!("{subject} [{kind}]\n  cause: {cause}\n  cure:  {cure}\n\n")
}
