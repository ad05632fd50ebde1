//! A topic's pending timers and undecided transactions.

use std::time::{Duration, Instant};

use maud::{Markup, html};

use super::failures::{NO_TIMERS, NO_TRANSACTIONS};
use super::tabs;
use crate::client::admin::{Brief, Deferred, DeferredId, DeferredKind, DeferredWalk, Selection};
use crate::console::failure::Failure;
use crate::console::html::Page;
use crate::console::html::listing::{PAGE_ROWS, pager, table};
use crate::console::html::parts::*;
use crate::console::visit::{TopicName, Visit};
use crate::display::format::counted;
use crate::display::times;
use crate::message::{LogOffset, Timestamp};

/// A broker keeps all topics' together, so those of one can be far apart.
const SEARCH_TIME: Duration = Duration::from_millis(500);

pub async fn timers(visit: Visit, TopicName(topic): TopicName) -> Result<Page, Failure> {
    let body = list(&visit, &topic, DeferredKind::Timer).await?;
    Ok(tabs::of_topic(&visit, &topic, "Timers", body))
}

pub async fn transactions(visit: Visit, TopicName(topic): TopicName) -> Result<Page, Failure> {
    let body = list(&visit, &topic, DeferredKind::Half).await?;
    Ok(tabs::of_topic(&visit, &topic, "Transactions", body))
}

async fn list(visit: &Visit, topic: &str, kind: DeferredKind) -> Result<Markup, Failure> {
    let (cluster, deadline) = (visit.cluster().await?, Instant::now() + SEARCH_TIME);
    let (nodes, missing) = cluster.readers_of(&cluster.existing_route(topic).await?);
    let [due, at] =
        [visit.query().number("due")?, visit.query().number("at")?].map(Option::unwrap_or_default);
    let from = DeferredId { due: Timestamp(due), log_offset: LogOffset(at) };
    let (mut walk, mut rows) =
        (DeferredWalk::new(kind, topic, Selection::default(), nodes, from), Vec::new());
    while rows.len() < PAGE_ROWS && (Instant::now() < deadline || walk.position() == Some(from)) {
        if !walk.read_on().await? {
            let Some((_, deferred)) = walk.take() else { break };
            rows.push(row(kind, &deferred));
        }
    }
    let next = walk.position();
    let status = match next.filter(|_| rows.len() < PAGE_ROWS) {
        Some(next) => {
            format!("This is partial: the search has come on to {}.", times::date(next.due))
        }
        None => "Soonest first".into(),
    };
    let next = next.map(|it| visit.here().with("due", it.due).with("at", it.log_offset));
    let first = (due > 0).then(|| visit.here().without(&["due", "at"]));
    let (title, headings, none, command) = match kind {
        DeferredKind::Timer => ("Pending timers", ["Due", "In?"], NO_TIMERS, "timer"),
        DeferredKind::Half => (
            "Undecided transactions",
            ["Stored", "Producer group?"],
            NO_TRANSACTIONS,
            "transaction",
        ),
    };
    let body = html! {
        @if rows.is_empty() && next.is_none() && first.is_none() {
            (empty(none[0], none[1]))
        } @else {
            (table([headings[0], headings[1], "Id?", "Keys?", "Body"], rows))
            (pager(&status, [("First", first), ("Later", next)]))
            p.note { (prose(&format!("`ringmq {command} cancel {topic} --id ID` drops one."))) }
        }
    };
    Ok(html! { (gaps(&missing)) (card(title, body)) })
}

fn row(kind: DeferredKind, Deferred { id, message, checks }: &Deferred) -> [Markup; 5] {
    let brief = Brief::of(message);
    let (when, more) = match kind {
        DeferredKind::Timer => (id.due, span(Some((id.due - Timestamp::now()) / 1000))),
        DeferredKind::Half => {
            let group = clipped(message.property("PGROUP").unwrap_or_default());
            (
                brief.place.stored_at,
                html! { (group) span.muted { ", asked " (counted((*checks).into(), "time")) } },
            )
        }
    };
    [
        time(when),
        more,
        html! { code { (clipped(&brief.id)) } },
        clipped(&brief.keys.join(" ")),
        preview(&brief),
    ]
}
