//! `ringmq group describe`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cli::session::{Outcome, Session, note};
use crate::cli::table::{facts, grouped, listing};
use crate::client::admin::{GroupSettings, GroupState, Position, Progress, summary};
use crate::display::escape::escape;
use crate::display::times;

pub async fn describe(session: &Session, name: &str) -> Outcome {
    let mut state = session.cluster.group(name).await?;
    session.cluster.ask_for_shares(&mut state).await.iter().for_each(|it| note(it));
    let letters = session.cluster.count_dead_letters(name).await?;
    let settings = session.cluster.any_group_settings(name).await;
    let settings = settings.as_ref();
    session.report_part(
        to_json(&state, settings, letters),
        to_text(&state, settings, letters),
        &state.gaps,
    )
}

fn to_json(state: &GroupState, settings: Option<&GroupSettings>, dead_letters: u64) -> Value {
    let members = state.members.values().map(|it| {
        json!({
            "client_id": it.client_id,
            "address": it.client_addr,
            "protocol": it.protocol(),
            "language": it.language,
            "version": it.release(),
            "subscriptions": it.subscriptions,
        })
    });
    let queues = state.queues.iter().map(|it| {
        let next = it.next.as_ref().map(|it| {
            json!({ "id": it.id, "offset": it.offset, "tag": it.tag, "keys": it.keys, "stored_at": it.stored_at })
        });
        let last_pull = it.pull.as_ref().map(|pull| {
            json!({ "member": pull.member, "seconds_ago": pull.idle.as_secs(), "still_pulls": it.is_pulled() })
        });
        json!({
            "topic": it.position.topic,
            "broker": it.position.queue.broker(),
            "queue": it.position.queue.id(),
            "offset": it.position.offset,
            "end_offset": it.position.end,
            "lag": it.lag,
            "ready": it.position.pop.map(|it| it.ready),
            "in_flight": it.position.pop.map(|it| it.in_flight),
            "lag_seconds": it.age().map(|it| it.as_secs()),
            "members": it.members,
            "next": next,
            "stuck_seconds": it.stuck_for().map(|it| it.as_secs()),
            "last_pull": last_pull,
        })
    });
    json!({
        "group": state.name,
        "state": state.mode(),
        "fifo": settings.map(|it| it.is_fifo),
        "attempts": settings.map(GroupSettings::attempts),
        "backoff": settings.map(|it| it.backoff.text()),
        "read_limit": settings.and_then(|it| it.read_limit.clone()),
        "lag": state.lag(),
        "ready": state.popped().map(|it| it.ready),
        "in_flight": state.popped().map(|it| it.in_flight),
        "lag_seconds": state.lag_seconds(),
        "dead_letters": dead_letters,
        "members": Vec::from_iter(members),
        "queues": Vec::from_iter(queues),
        "disagreeing": Vec::from_iter(state.disagreement().into_values()),
    })
}

fn to_text(state: &GroupState, settings: Option<&GroupSettings>, dead_letters: u64) -> String {
    let at_least = if state.gaps.missing.is_empty() { "" } else { "at least " };
    let mut rows = vec![
        ("group", state.name.clone()),
        ("state", state.mode().into()),
        ("subscribes to", summary(state.subscriptions.values())),
        (
            "lag",
            state
                .lag()
                .map_or("only its members know".into(), |it| format!("{at_least}{}", grouped(it))),
        ),
        ("behind", state.lag_seconds().map(times::span).unwrap_or_default()),
        ("dead letters", format!("{at_least}{}", grouped(dead_letters))),
    ];
    if let Some(own) = settings.filter(|it| **it != GroupSettings::default()) {
        rows.extend([
            ("FIFO", if own.is_fifo { "yes" } else { "no" }.into()),
            ("attempts", own.attempts().to_string()),
            ("back-off", own.backoff.text()),
        ]);
    }
    if let Some(popped) = state.popped() {
        let oldest = state.oldest_popped().map(|(Position { topic, queue, .. }, it)| {
            format!("{}, in {topic} {queue}, for {}", it.id, times::span(it.age.as_secs()))
        });
        rows.extend([
            ("ready for POP", format!("{at_least}{}", grouped(popped.ready))),
            ("in flight", format!("{at_least}{}", grouped(popped.in_flight))),
            ("oldest unacknowledged", oldest.unwrap_or_default()),
        ]);
    }
    rows.extend(settings.and_then(|it| Some(("read limit", it.read_limit.clone()?))));
    let mut text = facts(&rows);
    if !state.members.is_empty() {
        let rows = state.members.values().map(|it| {
            let language = it.language.clone().unwrap_or_default();
            let queues = it.queues.as_ref().map_or("-".into(), |it| it.len().to_string());
            vec![
                it.client_id.clone(),
                it.client_addr.clone(),
                language,
                it.protocol().into(),
                queues,
            ]
        });
        text += &format!(
            "\n{}",
            listing(&["member", "address", "language", "protocol", ">queues"], rows)
        );
    }
    if !state.queues.is_empty() {
        let pops = state.popped().is_some();
        let rows = state.queues.iter().map(|it| {
            let Position { topic, queue, offset, end, .. } = &it.position;
            let behind = it.next.as_ref().map_or("-".into(), |it| times::span(it.age.as_secs()));
            let (offset, end, lag) = (offset.to_string(), end.to_string(), grouped(it.lag));
            let mut row = vec![topic.clone(), queue.to_string(), offset, end, lag];
            let counts = it.position.pop.map(|it| [it.ready, it.in_flight].map(grouped));
            row.extend(counts.unwrap_or(["-".into(), "-".into()]).into_iter().filter(|_| pops));
            row.extend([behind, it.holders()]);
            row
        });
        let counts = if pops { &[">ready", ">in flight"][..] } else { &[] };
        let headings =
            [&["topic", "queue", ">offset", ">end", ">lag"], counts, &[">behind", "member"]]
                .concat();
        text += &format!("\n{}", listing(&headings, rows));
    }
    text + &waiting_on(state) + &disagreement(state)
}

/// The message that each queue with a lag is on, and what to do about the one that has stood longest.
fn waiting_on(state: &GroupState) -> String {
    let span = |time: Duration| times::span(time.as_secs());
    let row = |it: &Progress| {
        let (Position { topic, queue, .. }, next) = (&it.position, it.next.as_ref()?);
        let member = it.reader();
        let pulls = match (&it.pull, it.is_pulled()) {
            (_, Some(true)) => "yes".into(),
            (Some(pull), _) => format!("not for {}", span(pull.idle)),
            (None, _) => if member.is_empty() { "nobody" } else { "-" }.into(),
        };
        let (keys, stood) = (next.keys.join(" "), it.stuck_for().map_or("-".into(), span));
        Some(vec![topic.clone(), queue.to_string(), next.id.clone(), keys, stood, member, pulls])
    };
    let rows = Vec::from_iter(state.queues.iter().filter_map(row));
    if rows.is_empty() {
        return String::new();
    }
    let headings = ["topic", "queue", "is on the message", "keys", ">for", "member", "pulls"];
    let mut text = format!("\n{}", listing(&headings, rows));
    let longest = state.queues.iter().filter(|it| it.stuck_for() >= Some(Progress::STUCK_AFTER));
    if let Some(Progress { position, next: Some(next), .. }) =
        longest.max_by_key(|it| it.stuck_for())
    {
        let (Position { topic, queue, .. }, group, offset) = (position, &state.name, next.offset);
        let commands = [
            format!("ringmq consume {topic} --queue {queue} --offset {offset} --count 1 --json"),
            format!("ringmq group reset {group} --topic {topic} --queue {queue} --skip"),
        ];
        let [read, skip] = commands.map(|it| escape(&it));
        text += &format!(
            "\nTo read the message that has stood longest, and to skip it:\n  {read}\n  {skip}\n"
        );
    }
    text
}

fn disagreement(state: &GroupState) -> String {
    let lines = state.disagreement().into_iter().map(|(subscribed, members)| {
        let subscribed = if subscribed.is_empty() { "nothing" } else { &subscribed };
        escape(&format!("  {}: {subscribed}", members.join(", "))) + "\n"
    });
    match String::from_iter(lines) {
        lines if lines.is_empty() => lines,
        lines => format!(
            "\nwarning: the members' subscriptions disagree, so messages can be missed. Give them \
             all the same, or give each kind a group of its own:\n{lines}"
        ),
    }
}
