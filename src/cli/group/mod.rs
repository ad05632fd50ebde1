//! `ringmq group`.

mod dead_letters;
mod describe;
mod reset;
mod state;

use std::collections::BTreeSet;

use clap::{Args, Subcommand};
use serde_json::json;

use self::dead_letters::DeadLetters;
use self::reset::Reset;
use self::state::Group;
use super::session::{Common, Consent, Outcome, Session, fail};
use super::table::{counted, grouped, listing};
use super::{times, values};
use crate::client::admin::TOOLS_GROUP;
use crate::message::names;

/// Apache's broker makes these groups for its own ends.
const SYSTEM_GROUPS: [&str; 5] = [
    TOOLS_GROUP,
    "CID_ONS-HTTP-PROXY",
    "FILTERSRV_CONSUMER",
    "SCHEDULE_CONSUMER",
    "SELF_TEST_C_GROUP",
];
const SYSTEM_GROUP_PREFIXES: [&str; 2] = ["CID_ONSAPI_", "CID_RMQ_SYS_"];

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq group list
  ringmq group describe billing
  ringmq group reset billing --to 2h
  ringmq group dead-letters billing --resend")]
pub struct GroupCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the groups, with their lag
    #[command(after_help = "Examples:\n  ringmq group list --json")]
    List {
        /// Also the broker's own
        #[arg(long, short)]
        all: bool,
    },
    /// Show a group's members, their queues, and its lag in messages and in time
    #[command(after_help = "Examples:\n  ringmq group describe billing")]
    Describe {
        /// The name of a consumer group
        #[arg(value_parser = values::group)]
        group: String,
    },
    /// Move a group back to consume messages again, or ahead to skip them
    Reset(Reset),
    /// Delete a group that has no members, with its offsets, retries and dead letters
    #[command(after_help = "Examples:\n  ringmq group delete billing --yes")]
    Delete {
        /// The name of a consumer group
        #[arg(value_parser = values::group)]
        group: String,

        #[command(flatten)]
        consent: Consent,
    },
    /// List the messages that a group has given up on, or send them to it again
    DeadLetters(DeadLetters),
}

impl GroupCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect().await?;
        match self.action {
            Action::List { all } => list(&session, all).await,
            Action::Describe { group } => describe::describe(&session, &group).await,
            Action::Reset(reset) => reset.run(&session).await,
            Action::Delete { group, consent } => delete(&session, &group, &consent).await,
            Action::DeadLetters(letters) => letters.run(&session).await,
        }
    }
}

pub fn is_system_group(name: &str) -> bool {
    SYSTEM_GROUPS.contains(&name) || SYSTEM_GROUP_PREFIXES.iter().any(|it| name.starts_with(it))
}

async fn list(session: &Session, all: bool) -> Outcome {
    let mut names = BTreeSet::new();
    for broker in session.masters() {
        names.extend(broker.groups().await?.into_iter().filter(|it| all || !is_system_group(it)));
    }
    let (mut objects, mut rows) = (Vec::new(), Vec::new());
    for name in &names {
        let group = Group { name, brokers: session.masters().collect() };
        let state = group.state().await?;
        let (members, lag, seconds) = (state.members.len(), state.lag(), state.lag_seconds());
        let topics = Vec::from_iter(state.topics());
        objects.push(json!({
            "group": name,
            "members": members,
            "lag": lag,
            "lag_seconds": seconds,
            "topics": topics,
        }));
        let lag = lag.map_or("-".into(), grouped);
        let behind = seconds.map_or("-".into(), times::span);
        rows.push(vec![name.clone(), members.to_string(), lag, behind, topics.join(", ")]);
    }
    let headings = ["group", ">members", ">lag", ">behind", "topics"];
    session.report(objects.into(), listing(&headings, rows))
}

async fn delete(session: &Session, name: &str, consent: &Consent) -> Outcome {
    let group = Group::find(session, name).await?;
    if is_system_group(name) {
        return Err(fail(format!("{name} is one of the broker's own groups, which tools need")));
    }
    let members = Vec::from_iter(group.state().await?.members.into_keys());
    if !members.is_empty() {
        return Err(fail(format!(
            "{name} has members, which would bring it back; stop them first: {}",
            members.join(", ")
        )));
    }
    let letters = dead_letters::count(&group).await?;
    let along = format!("with its offsets, its retries and {}", counted(letters, "dead letter"));
    consent.obtain(&format!("delete the group {name} {along}"))?;
    // The group goes last, so that a run that fails half-way can be repeated.
    for topic in [names::retry_topic(name), names::dead_letter_topic(name)] {
        session.client.delete_topic(&topic, group.brokers.iter().copied()).await?;
    }
    for broker in &group.brokers {
        broker.delete_group(name).await?;
    }
    let text = format!("Deleted {name} {along}.\n");
    session.report(json!({ "group": name, "dead_letters": letters }), text)
}
