//! `ringmq group`.

mod dead_letters;
mod describe;
mod reset;
mod settings;

use clap::{Args, Subcommand};
use serde_json::json;

use self::dead_letters::DeadLetters;
use self::reset::Reset;
use super::session::{Common, Consent, Outcome, Session};
use super::table::{grouped, listing};
use super::values;
use crate::display::times;
use crate::message::Timestamp;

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
    /// Create a group on every broker of a cluster that lacks it
    Create(settings::Create),
    /// Change a group's order, its attempts or its back-off
    Update(settings::Update),
    /// List the groups, with their lag
    #[command(after_help = "Examples:\n  ringmq group list --json")]
    List {
        /// Also the broker's own
        #[arg(long, short)]
        all: bool,
    },
    /// Show a group's members, their queues, and its lag, and the messages that it is on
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
    /// List the messages that a group has given up on; export, resend or discard them
    DeadLetters(DeadLetters),
}

impl GroupCommand {
    pub async fn run(self) -> Outcome {
        let session = self.common.connect().await?;
        match self.action {
            Action::Create(create) => create.run(&session).await,
            Action::Update(update) => update.run(&session).await,
            Action::List { all } => list(&session, all).await,
            Action::Describe { group } => describe::describe(&session, &group).await,
            Action::Reset(reset) => reset.run(&session).await,
            Action::Delete { group, consent } => delete(&session, &group, &consent).await,
            Action::DeadLetters(letters) => letters.run(&session).await,
        }
    }
}

async fn list(session: &Session, all: bool) -> Outcome {
    let ((groups, gaps), mut objects, mut rows) =
        (session.cluster.groups(all).await?, vec![], vec![]);
    for state in groups {
        let (members, lag) = (state.members.len(), state.known_lag());
        let seconds = state.age(Timestamp::now()).map(|it| it.as_secs());
        let topics = Vec::from_iter(state.topics);
        objects.push(json!({
            "group": state.name,
            "members": members,
            "lag": lag,
            "lag_seconds": seconds,
            "topics": topics,
        }));
        let lag = lag.map_or("-".into(), grouped);
        let behind = seconds.map_or("-".into(), times::span);
        rows.push(vec![state.name.clone(), members.to_string(), lag, behind, topics.join(", ")]);
    }
    let headings = ["group", ">members", ">lag", ">behind", "topics"];
    session.report_part(objects.into(), listing(&headings, rows), &gaps)
}

async fn delete(session: &Session, name: &str, consent: &Consent) -> Outcome {
    let deletion = session.cluster.plan_group_deletion(name).await?;
    let (letters, along) = (deletion.dead_letters, deletion.along());
    consent.obtain(&format!("delete the group {name} {along}"))?;
    session.cluster.delete_group(deletion).await?;
    let text = format!("Deleted {name} {along}.\n");
    session.report(json!({ "group": name, "dead_letters": letters }), text)
}
