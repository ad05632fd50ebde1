//! `ringmq timer` and `ringmq transaction`: the messages that wait outside any queue.

use std::collections::BTreeMap;

use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;

use super::session::{Common, Consent, Outcome, Session, fail, note};
use super::table::{Rows, counted, grouped, listing, print};
use super::{shown, values};
use crate::client::admin::{Deferred, DeferredId, DeferredKind, DeferredWalk, Node, Selection};
use crate::display::escape::json_line;
use crate::display::times;
use crate::message::Timestamp;

/// A run keeps the id of each message that it is to cancel.
const MAX_CANCELLED: usize = 10_000_000;

#[derive(Debug, Args)]
pub struct DeferredCommand {
    #[command(flatten)]
    common: Common,

    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Count them by topic
    Count,
    /// List those of a topic, the soonest first
    List(Choice),
    /// Drop some, so that they are never delivered
    #[command(group = ArgGroup::new("which").required(true).multiple(true))]
    #[command(mut_arg("id", |it| it.group("which")), mut_arg("key", |it| it.group("which")))]
    #[command(mut_arg("count", |it| it.group("which")))]
    Cancel {
        #[command(flatten)]
        choice: Choice,

        /// All of the topic's
        #[arg(long, group = "which", conflicts_with_all = ["id", "key", "count"])]
        all: bool,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
struct Choice {
    /// The topic that they are sent to
    #[arg(value_parser = values::topic)]
    topic: String,

    /// Only the one with this id. May be repeated
    #[arg(long)]
    id: Vec<String>,

    /// Only those with this key. May be repeated
    #[arg(long, short)]
    key: Vec<String>,

    /// Only the first so many
    #[arg(long, short, value_name = "N", value_parser = values::count)]
    count: Option<u64>,
}

impl Choice {
    fn walk<'a>(&'a self, kind: DeferredKind, nodes: Vec<&'a Node>) -> DeferredWalk<'a> {
        let Self { topic, id: ids, key: keys, count } = self;
        let selection = Selection {
            ids: ids.clone(),
            keys: keys.clone(),
            count: *count,
            ..Selection::default()
        };
        DeferredWalk::new(kind, topic, selection, nodes, DeferredId::default())
    }
}

impl DeferredCommand {
    pub async fn run(self, kind: DeferredKind) -> Outcome {
        let session = self.common.connect().await?;
        match &self.action {
            Action::Count => count(&session, kind).await,
            Action::List(choice) => list(&session, kind, choice).await,
            Action::Cancel { choice, consent, .. } => cancel(&session, kind, choice, consent).await,
        }
    }
}

async fn count(session: &Session, kind: DeferredKind) -> Outcome {
    let (counts, gaps) = session.cluster.count_deferred(kind).await?;
    let objects = counts.iter().map(|(topic, count)| json!({ "topic": topic, "count": count }));
    let rows = counts.iter().map(|(topic, count)| vec![topic.clone(), grouped(*count)]);
    session.report_part(objects.collect(), listing(&["topic", ">count"], rows), &gaps)
}

async fn list(session: &Session, kind: DeferredKind, choice: &Choice) -> Outcome {
    let cluster = &session.cluster;
    let (nodes, gaps) = cluster.readers_of(&cluster.existing_route(&choice.topic).await?);
    let (mut walk, mut is_empty) = (choice.walk(kind, nodes), true);
    let mut rows = Rows::new(match kind {
        DeferredKind::Timer => &["id", "queue", "due", "tag", "keys", "body"],
        DeferredKind::Half => {
            &["id", "queue", "stored", "producers", ">checks", "tag", "keys", "body"]
        }
    });
    while let Some((_, Deferred { id, message, checks })) = walk.next().await? {
        let (mut object, group) = (message.to_json(), message.property("PGROUP"));
        let mut row = vec![message.id().into(), message.queue().to_string()];
        object["offset"] = json!(null);
        if kind == DeferredKind::Timer {
            object["due_at"] = json!(id.due);
            row.push(times::date(id.due));
        } else {
            (object["producer_group"], object["checks"]) = (json!(group), json!(checks));
            let stored = times::date(Timestamp::from(message.stored_at()));
            row.extend([stored, group.unwrap_or_default().into(), checks.to_string()]);
        }
        match session.json {
            true => print(&json_line(&object))?,
            false => rows.push([row, shown::labels_and_preview(&message)].concat())?,
        }
        is_empty = false;
    }
    rows.flush()?;
    if is_empty && !session.json {
        note(&format!("{} has no such {}.", choice.topic, kind.noun()));
    }
    session.own_up(&gaps)
}

async fn cancel(
    session: &Session,
    kind: DeferredKind,
    choice: &Choice,
    consent: &Consent,
) -> Outcome {
    let (cluster, topic) = (&session.cluster, &choice.topic);
    let masters = cluster.masters_of(&cluster.existing_route(topic).await?)?;
    for master in &masters {
        master.check_has_slave().await?;
    }
    let (mut walk, mut chosen, mut count) = (choice.walk(kind, masters), BTreeMap::new(), 0);
    while let Some((node, deferred)) = walk.next().await? {
        chosen.entry(&node.name).or_insert((node, Vec::new())).1.push(deferred.id);
        count += 1;
        if count > MAX_CANCELLED {
            let limit = grouped(MAX_CANCELLED as u64);
            return Err(fail(format!(
                "one run cancels {limit} at most; use --count, and run it again"
            )));
        }
    }
    if count == 0 && !(choice.id.is_empty() && choice.key.is_empty()) {
        return Err(fail(format!("{topic} has no such {}; it may have ended", kind.noun())));
    }
    let (chosen_count, mut done) = (counted(count as u64, kind.noun()), 0);
    if count > 0 {
        consent.obtain(&format!("drop {chosen_count} of {topic}, never to be delivered"))?;
    }
    for (node, ids) in chosen.values() {
        node.cancel_deferred(kind, topic, ids, &mut done).await.map_err(|error| {
            let done = counted(done, kind.noun());
            fail(format!("{error}. Cancelled {done} before that; another run does the rest"))
        })?;
    }
    let text = match count as u64 - done {
        0 => format!("Cancelled {chosen_count} of {topic}.\n"),
        late => {
            format!("Cancelled {done} of {chosen_count} of {topic}; {late} had ended meanwhile.\n")
        }
    };
    session.report(json!({ "topic": topic, "cancelled": done, "ended": count as u64 - done }), text)
}
