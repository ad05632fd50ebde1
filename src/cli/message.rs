//! `ringmq message`: look-ups.

use clap::{ArgGroup, Args, Subcommand};

use super::session::{Common, Outcome, fail, note};
use super::table::{facts, print, print_bytes};
use super::{shown, times, values};
use crate::client::Received;
use crate::client::admin::Search;

const EXAMPLES: &str = "\
Examples:
  ringmq message get orders --key order-7
  ringmq message get orders --id 7F00000100002A9F0000000000001000 --json";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub struct MessageCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Print the message with an id, or those with a key
    #[command(after_help = EXAMPLES, group = ArgGroup::new("search").required(true))]
    Get {
        /// The topic that it is in
        #[arg(value_parser = values::topic)]
        topic: String,

        /// The id that its producer gave it, or the broker's offset id
        #[arg(long, group = "search")]
        id: Option<String>,

        /// One of its keys
        #[arg(long, short, group = "search")]
        key: Option<String>,
    },
}

impl MessageCommand {
    pub async fn run(self) -> Outcome {
        let Action::Get { topic, id, key } = self.action;
        let (search, wanted) = match (id.as_deref(), key.as_deref().unwrap_or_default()) {
            (Some(id), _) => (Search::Id(id), format!("the id {id}")),
            (None, key) => (Search::Key(key), format!("the key {key}")),
        };
        let (session, mut found) = (self.common.connect().await?, Vec::new());
        for broker in session.brokers_of(&session.route(&topic).await?)? {
            let some = broker.find(&topic, search).await?;
            if some.len() >= Search::MOST {
                note(&format!("warning: {} gives only the newest {}", broker.name, Search::MOST));
            }
            found.extend(some);
        }
        if found.is_empty() {
            return Err(fail(format!(
                "no message in {topic} has {wanted}; it may be in another topic, be waiting for \
                 its delay or its transaction, or have expired"
            )));
        }
        found.sort_by_key(|it| (it.stored_at(), it.log_offset()));
        for (at, message) in found.iter().enumerate() {
            if session.json {
                print(&shown::json_line(message))?;
            } else {
                let head = format!("{}{}\n", if at == 0 { "" } else { "\n" }, head(message));
                print_bytes(&[head.as_bytes(), &shown::body(message)?, b"\n"].concat())?;
            }
        }
        Ok(())
    }
}

fn head(message: &Received) -> String {
    let others = message.properties().filter(|it| !["TAGS", "KEYS", "UNIQ_KEY"].contains(&it.0));
    let others = Vec::from_iter(others.map(|(name, value)| format!("{name}={value}")));
    facts(&[
        ("id", message.id().into()),
        ("topic", shown::original_topic(message).into()),
        ("queue", message.queue().to_string()),
        ("offset", message.offset().to_string()),
        ("stored", times::date(message.stored_at().into())),
        ("tag", message.tag().unwrap_or_default().into()),
        ("keys", Vec::from_iter(message.keys()).join(" ")),
        ("properties", others.join(" ")),
    ])
}
