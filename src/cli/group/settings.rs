//! `ringmq group create` and `ringmq group update`.

use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use crate::cli::session::{Outcome, Session, fail, joined};
use crate::cli::values::{self, Limit};
use crate::client::admin::GroupSettings;
use crate::protocol::retry_policy::Backoff;

#[derive(Debug, Args)]
struct Chosen {
    /// Give gRPC consumers each message group in order. `--fifo=false` ends that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fifo: Option<bool>,

    /// How often a message is tried, the first time included, before it is a dead letter [at first: 17]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    attempts: Option<u16>,

    /// How long a gRPC push consumer waits before each retry. The last time is repeated
    /// [at first: 18 steps from 1s to 2h]
    #[arg(long, value_name = "TIMES", value_parser = Backoff::parse)]
    backoff: Option<Backoff>,

    /// Slow the group's consumers down to this on each broker: 20000/s, 50MiB/s, or `none`
    #[arg(long, value_name = "RATE", value_parser = values::limit)]
    read_limit: Option<Limit>,
}

impl Chosen {
    fn over(&self, old: GroupSettings) -> GroupSettings {
        GroupSettings {
            is_fifo: self.fifo.unwrap_or(old.is_fifo),
            max_retries: self.attempts.map_or(old.max_retries, |attempts| i32::from(attempts) - 1),
            backoff: self.backoff.clone().unwrap_or(old.backoff),
            read_limit: self.read_limit.map_or(old.read_limit, |it| it.0.map(String::from)),
            ..old
        }
    }
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq group create billing --fifo
  ringmq group create mailer --attempts 5 --backoff '1s 30s 5m'")]
pub struct Create {
    /// Letters, digits and the signs % | _ -
    #[arg(value_parser = values::group)]
    group: String,

    #[command(flatten)]
    chosen: Chosen,

    /// Needed only if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Create {
    pub async fn run(self, session: &Session) -> Outcome {
        let (group, settings) = (&self.group, self.chosen.over(GroupSettings::default()));
        let brokers =
            session.cluster.create_group(group, self.cluster.as_deref(), settings).await?;
        if brokers.is_empty() {
            return Err(fail(format!(
                "the group {group} exists already; `ringmq group update {group}` changes it"
            )));
        }
        let text = format!("Created {group} on {}.\n", joined(&brokers));
        session.report(json!({ "group": group, "brokers": brokers }), text)
    }
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("change").args(["fifo", "attempts", "backoff", "read_limit"]).required(true).multiple(true), after_help = "\
A running gRPC consumer learns of a change within 5 minutes, so restart it after a change of --fifo.

Examples:
  ringmq group update billing --attempts 3
  ringmq group update reports --read-limit 50MiB/s")]
pub struct Update {
    /// The name of a consumer group
    #[arg(value_parser = values::group)]
    group: String,

    #[command(flatten)]
    chosen: Chosen,
}

impl Update {
    pub async fn run(self, session: &Session) -> Outcome {
        session.cluster.update_group(&self.group, |old| self.chosen.over(old)).await?;
        session.report(json!({ "group": self.group }), format!("Updated {}.\n", self.group))
    }
}
