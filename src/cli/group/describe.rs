//! `ringmq group describe`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::dead_letters;
use super::state::{Group, State};
use crate::cli::escape::escape;
use crate::cli::session::{Outcome, Session, note};
use crate::cli::table::{facts, grouped, listing};
use crate::cli::times;
use crate::client::admin::{Member, Position, Subscription};
use crate::client::consumer::coordinator::average_share;
use crate::message::names::RETRY_PREFIX;
use crate::protocol::bodies::MessageQueue;

pub async fn describe(session: &Session, name: &str) -> Outcome {
    let group = Group::find(session, name).await?;
    let mut state = group.state().await?;
    ask_for_shares(&group, &mut state).await;
    let letters = dead_letters::count(&group).await?;
    session.report(to_json(name, &state, letters), to_text(name, &state, letters))
}

/// Where the broker does not know who has which queue, the members do.
async fn ask_for_shares(group: &Group<'_>, state: &mut State) {
    let mut unknown = Vec::from_iter(state.members.values_mut().filter(|it| it.queues.is_none()));
    let Some(broker) = group.brokers.first().filter(|_| !unknown.is_empty()) else { return };
    for topic in state.subscriptions.keys().filter(|_| !state.is_broadcasting) {
        if let Err(error) = broker.fill_in_queues(group.name, topic, &mut unknown).await {
            note(&format!("warning: the members did not tell their queues: {error}"));
            break;
        }
    }
    assume_even_shares(state);
}

/// A member that does not tell most likely has what the clients' default rule gives it.
fn assume_even_shares(state: &mut State) {
    let count = state.members.len();
    for (rank, member) in state.members.values_mut().enumerate() {
        if member.queues.is_some() || state.is_broadcasting {
            continue;
        }
        note(&format!("The queues of {} are assumed from an even split.", member.client_id));
        let topics = state.queues.chunk_by(|a, b| a.position.topic == b.position.topic);
        let shares = topics.flat_map(|all| &all[average_share(all.len(), count, rank)]);
        member.queues = Some(shares.map(|it| message_queue(&it.position)).collect());
    }
}

fn message_queue(Position { topic, queue, .. }: &Position) -> MessageQueue {
    let (broker_name, queue_id) = (queue.broker().into(), queue.id().into());
    MessageQueue { broker_name, queue_id, topic: topic.clone() }
}

fn owners<'a>(state: &'a State, position: &Position) -> Vec<&'a str> {
    let queue = message_queue(position);
    let has_it = |member: &&Member| member.queues.iter().flatten().any(|it| *it == queue);
    state.members.values().filter(has_it).map(|it| &*it.client_id).collect()
}

/// Two lists that select the same messages give the same text.
fn summary<'a>(subscriptions: impl IntoIterator<Item = &'a Subscription>) -> String {
    let own = subscriptions.into_iter().filter(|it| !it.topic.starts_with(RETRY_PREFIX));
    let parts = own.map(|Subscription { topic, filter, filter_type }| {
        let tags =
            BTreeSet::from_iter(filter.split("||").map(str::trim).filter(|it| !it.is_empty()));
        match filter.trim() {
            sql if filter_type.as_deref() == Some("SQL92") => format!("{topic} (where {sql})"),
            "" | "*" => topic.clone(),
            _ => format!("{topic} ({})", Vec::from_iter(tags).join(" || ")),
        }
    });
    Vec::from_iter(BTreeSet::from_iter(parts)).join(", ")
}

/// The members by what they subscribe to, unless all agree.
fn disagreement(state: &State) -> BTreeMap<String, Vec<&str>> {
    let mut camps = BTreeMap::<_, Vec<_>>::new();
    for member in state.members.values() {
        if let Some(subscriptions) = &member.subscriptions {
            camps.entry(summary(subscriptions)).or_default().push(&*member.client_id);
        }
    }
    if camps.len() > 1 { camps } else { BTreeMap::new() }
}

fn mode(state: &State) -> &'static str {
    match state {
        State { is_broadcasting: true, .. } => "broadcasting",
        _ if state.members.is_empty() => "offline",
        _ => "clustering",
    }
}

fn to_json(name: &str, state: &State, dead_letters: u64) -> Value {
    let members = state.members.values().map(|it| {
        json!({
            "client_id": it.client_id,
            "address": it.client_addr,
            "language": it.language,
            "subscriptions": it.subscriptions,
        })
    });
    let queues = state.queues.iter().map(|it| {
        json!({
            "topic": it.position.topic,
            "broker": it.position.queue.broker(),
            "queue": it.position.queue.id(),
            "offset": it.position.offset,
            "end_offset": it.position.end,
            "lag": it.lag,
            "lag_seconds": it.lag_seconds,
            "members": owners(state, &it.position),
        })
    });
    json!({
        "group": name,
        "state": mode(state),
        "lag": state.lag(),
        "lag_seconds": state.lag_seconds(),
        "dead_letters": dead_letters,
        "members": Vec::from_iter(members),
        "queues": Vec::from_iter(queues),
        "disagreeing": Vec::from_iter(disagreement(state).into_values()),
    })
}

fn to_text(name: &str, state: &State, dead_letters: u64) -> String {
    let mut text = facts(&[
        ("group", name.into()),
        ("state", mode(state).into()),
        ("subscribes to", summary(state.subscriptions.values())),
        ("lag", state.lag().map_or("only its members know".into(), grouped)),
        ("behind", state.lag_seconds().map(times::span).unwrap_or_default()),
        ("dead letters", grouped(dead_letters)),
    ]);
    if !state.members.is_empty() {
        let rows = state.members.values().map(|it| {
            let language = it.language.clone().unwrap_or_default();
            let queues = it.queues.as_ref().map_or("-".into(), |it| it.len().to_string());
            vec![it.client_id.clone(), it.client_addr.clone(), language, queues]
        });
        text += &format!("\n{}", listing(&["member", "address", "language", ">queues"], rows));
    }
    if !state.queues.is_empty() {
        let rows = state.queues.iter().map(|it| {
            let Position { topic, queue, offset, end } = &it.position;
            let behind = it.lag_seconds.filter(|_| it.lag > 0).map_or("-".into(), times::span);
            let (offset, end, lag) = (offset.to_string(), end.to_string(), grouped(it.lag));
            let owners = owners(state, &it.position).join(", ");
            vec![topic.clone(), queue.to_string(), offset, end, lag, behind, owners]
        });
        let headings = ["topic", "queue", ">offset", ">end", ">lag", ">behind", "member"];
        text += &format!("\n{}", listing(&headings, rows));
    }
    let camps = disagreement(state);
    if !camps.is_empty() {
        text += "\nwarning: the members' subscriptions disagree, so messages can be missed. Give \
                 them all the same, or give each kind a group of its own:\n";
    }
    for (subscribed, members) in camps {
        let subscribed = if subscribed.is_empty() { "nothing" } else { &subscribed };
        text += &(escape(&format!("  {}: {subscribed}", members.join(", "))) + "\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::group::state::Progress;
    use crate::client::Queue;

    #[test]
    fn only_a_silent_member_is_given_its_even_share() {
        let queue = |(topic, id): (&str, u32)| Progress {
            position: Position {
                topic: topic.into(),
                queue: Queue::new("b", id),
                offset: 0,
                end: 0,
            },
            lag: 0,
            lag_seconds: None,
        };
        let member = |(id, queues): (&str, _)| {
            (id.into(), Member { client_id: id.into(), queues, ..Member::default() })
        };
        let mut state = State {
            members: [("silent", None), ("told", Some(Vec::new()))].map(member).into(),
            queues: [("T", 0), ("T", 1), ("T", 2), ("U", 0)].map(queue).into(),
            ..State::default()
        };
        assume_even_shares(&mut state);
        let owned = state.queues.iter().map(|it| owners(&state, &it.position).concat());
        assert_eq!(Vec::from_iter(owned), ["silent", "silent", "", "silent"]);
    }
}
