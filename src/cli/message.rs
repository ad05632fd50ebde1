//! `ringmq message`: finds messages, and says what has become of them.

use std::collections::BTreeMap;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use serde_json::json;

use super::session::{Common, Outcome, fail, note};
use super::table::{facts, listing, print, print_bytes};
use super::{shown, values};
use crate::client::Received;
use crate::client::admin::{Fate, Lookup, Search, TraceEvent};
use crate::display::escape::json_line;
use crate::display::times;
use crate::message::Timestamp;

const EXAMPLES: &str = "\
Examples:
  ringmq message get orders --key order-7
  ringmq message get orders --key order-7 --since 2h --until 1h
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
    /// Print the message with an id, or those with a key, with their groups and their traces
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

        /// Only those stored at or after this time, such as 10m (ago) or 2026-03-01T12:00:00Z
        #[arg(long, value_name = "TIME", value_parser = times::moment)]
        since: Option<Timestamp>,

        /// Only those stored before this time
        #[arg(long, value_name = "TIME", value_parser = times::moment)]
        until: Option<Timestamp>,

        /// The newest so many, with any others of the oldest one's millisecond
        #[arg(long, short, value_name = "N", default_value_t = 100)]
        #[arg(value_parser = value_parser!(u16).range(1..=10_000))]
        count: u16,
    },
}

impl MessageCommand {
    pub async fn run(self) -> Outcome {
        let Action::Get { topic, id, key, since, until, count } = self.action;
        let (search, wanted) = match (id.as_deref(), key.as_deref().unwrap_or_default()) {
            (Some(id), _) => (Search::Id(id), format!("the id {id}")),
            (None, key) => (Search::Key(key), format!("the key {key}")),
        };
        let stored = values::between(since, until)?;
        let session = self.common.connect().await?;
        let Lookup { messages, more_before, cut_short, gaps } =
            session.cluster.find((&topic, search), stored, count.into(), |it| it).await?;
        if messages.is_empty() {
            session.own_up(&gaps)?;
            let time = if since.or(until).is_some() { " from that time" } else { "" };
            return Err(fail(format!(
                "no message in {topic}{time} has {wanted}; it may be in another topic, be waiting \
                 for its delay or its transaction, or have expired"
            )));
        }
        let fates = session.cluster.fates(&topic, &messages).await?;
        let traces = session.cluster.traces(&messages).await?;
        for (at, message) in messages.iter().enumerate() {
            let (fates, trace) =
                (fates.as_ref().map(|it| &it[at]), traces.as_ref().map(|it| &it[at][..]));
            if session.json {
                let mut object = message.to_json();
                (object["groups"], object["trace"]) = (json!(fates), json!(trace));
                object["producer"] = json!(message.producer_host());
                print(&json_line(&object))?;
            } else {
                let head =
                    format!("{}{}\n", if at == 0 { "" } else { "\n" }, head(message, fates, trace));
                print_bytes(&[head.as_bytes(), &shown::body(message)?, b"\n"].concat())?;
            }
        }
        if let Some(time) = more_before.map(times::date) {
            note(&format!("warning: there are older ones; --until {time} shows the next"));
        }
        session.own_up(&gaps)?;
        if cut_short.is_empty() {
            return Ok(());
        }
        let names = cut_short.join(", ");
        Err(fail(format!(
            "the answer is partial: {names} cannot page through so many of one moment"
        )))
    }
}

/// `None` stands for what the account may not read.
fn head(
    message: &Received,
    fates: Option<&BTreeMap<String, Fate>>,
    trace: Option<&[TraceEvent]>,
) -> String {
    const WITHHELD: &str = "this account may not know";
    let others = message.properties().filter(|it| !["TAGS", "KEYS", "UNIQ_KEY"].contains(&it.0));
    let others = Vec::from_iter(others.map(|(name, value)| format!("{name}={value}")));
    let fate = |(group, fate): (&String, &Fate)| format!("{group} ({})", fate.words());
    let groups = fates.map_or(WITHHELD.into(), |it| Vec::from_iter(it.iter().map(fate)).join(", "));
    let sent_to = Some(message.original_topic()).filter(|it| *it != message.stored_topic());
    let text = facts(&[
        ("id", message.id().into()),
        ("topic", message.stored_topic().into()),
        ("queue", message.queue().to_string()),
        ("offset", message.offset().to_string()),
        ("sent to", sent_to.unwrap_or_default().into()),
        ("producer", message.producer_host()),
        ("sent", times::date(message.sent_at().into())),
        ("stored", times::date(message.stored_at().into())),
        ("tag", message.tag().unwrap_or_default().into()),
        ("keys", Vec::from_iter(message.keys()).join(" ")),
        ("properties", others.join(" ")),
        ("groups", groups),
        ("trace", if trace.is_none() { WITHHELD } else { "" }.into()),
    ]);
    let rows = trace.unwrap_or_default().iter().map(|it| {
        let outcome = it.outcome.clone().unwrap_or("not finished".into());
        let millis = it.millis.map_or("-".into(), |it| it.to_string());
        vec![
            times::date(it.at),
            it.event.into(),
            it.group.clone(),
            it.client.clone(),
            outcome,
            millis,
        ]
    });
    match rows.len() {
        0 => text,
        _ => format!(
            "{text}\n{}",
            listing(&["trace", "event", "group", "client", "outcome", ">ms"], rows)
        ),
    }
}
