//! A group's dead letters, to read and to export.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::stream;
use maud::{Markup, html};
use tokio::sync::mpsc;

use super::tabs;
use crate::client::admin::{Brief, Selection};
use crate::client::{Error, Received};
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::Page;
use crate::console::html::listing::{PAGE_ROWS, pager, table};
use crate::console::html::parts::*;
use crate::console::visit::{GroupName, Visit};
use crate::display::format::counted;
use crate::message::{Timestamp, names};

pub const WHAT_THEY_ARE: &str = "A message is one once its group has failed all its retries.";
/// A page that begins within one millisecond passes over those of it that were shown.
const MAX_SKIPPED: u64 = 10_000;

/// For the field `letter`. The time when it died spares reading the others.
pub fn letter_name(letter: &Received) -> String {
    format!("{}.{}", Timestamp::from(letter.stored_at()), letter.id())
}

/// All letters with the field `all`, and else those that are ticked.
pub fn selection(given: &Fields) -> Result<Selection, Failure> {
    let ticked = given.all("letter").map(|it| {
        let (time, id) = it.split_once('.')?;
        Some((Timestamp(time.parse::<u64>().ok().filter(|it| *it < 1 << 62)?), id.to_owned()))
    });
    let ticked: Vec<_> = ticked
        .collect::<Option<_>>()
        .ok_or_else(|| Failure::invalid("a letter's name is not valid"))?;
    if given.get("all").is_some() {
        return Ok(Selection::default());
    } else if ticked.is_empty() {
        return Err(Failure::invalid("no dead letter is ticked"));
    }
    let times = || ticked.iter().map(|it| it.0);
    let (since, until) = (times().min(), times().max().map(|it| it + 1));
    Ok(Selection {
        since,
        until,
        ids: ticked.into_iter().map(|it| it.1).collect(),
        ..Selection::default()
    })
}

pub async fn show(visit: Visit, GroupName(name): GroupName) -> Result<Page, Failure> {
    let (cluster, given) = (visit.cluster().await?, visit.query());
    let (since, skip) = (
        given.number("since")?.map(Timestamp),
        given.number("skip")?.unwrap_or(0).min(MAX_SKIPPED),
    );
    let mut letters =
        cluster.dead_letters(&name, Selection { since, ..Selection::default() }).await?;
    if letters.total() == 0 {
        cluster.group(&name).await?;
    }
    let (mut rows, mut next, mut passed) = (Vec::new(), None, 0);
    // The millisecond of the latest letter, and how many of it came before that one.
    let mut run = (Timestamp(0), 0);
    while let Some(letter) = letters.next().await? {
        let died_at = letter.stored_at().into();
        run = (died_at, if run.0 == died_at { run.1 + 1 } else { 0 });
        if Some(died_at) == since && passed < skip {
            passed += 1;
        } else if rows.len() < PAGE_ROWS {
            rows.push(row(&visit, &name, &letter));
        } else {
            next = Some(visit.here().with("since", run.0).with("skip", run.1));
            break;
        }
    }
    let (total, first) = (letters.total(), since.map(|_| visit.here().without(&["since", "skip"])));
    let body = html! {
        (gaps(&letters.gaps))
        @if total == 0 {
            section.card { (empty("It has no dead letters.", WHAT_THEY_ARE)) }
        } @else {
            form.card.ticks action=(Address::group(&name).at("dispose")) {
                header { h2 { (counted(total, "dead letter")) } (actions(&visit, &name)) }
                (table(["", "Died", "Sent to?", ">Attempts?", "Keys?", "Body", ">?"], rows))
                (pager("Oldest first", [("Oldest", first), ("Newer", next)]))
            }
        }
    };
    Ok(tabs::of_group(&visit, &name, "Dead letters", body))
}

fn actions(visit: &Visit, group: &str) -> Markup {
    html! {
        .actions {
            label.check { input type="checkbox"; span { "This page" } }
            label.check { input type="checkbox" name="all"; span { "All pages" } }
            button formaction=(Address::group(group).at("dead-letters.jsonl")) { "Export" }
            @if visit.may_change {
                button name="how" value="resend" { "Send again" }
                button name="how" value="discard" { "Discard" }
            }
        }
    }
}

fn row(visit: &Visit, group: &str, letter: &Received) -> [Markup; 7] {
    let brief @ Brief { id, place, queue, offset, .. } = &Brief::of(letter);
    let name = letter_name(letter);
    let address = Address::message(&names::dead_letter_topic(group), queue, *offset);
    let resend = Address::group(group).at("dispose").with("how", "resend").with("letter", &name);
    [
        html! { input type="checkbox" name="letter" value=(name) aria-label={ "Tick " (id) }; },
        html! { a href=(address) { (time(place.stored_at)) } },
        clipped(letter.original_topic()),
        count(letter.retries().into()),
        clipped(&brief.keys.join(" ")),
        preview(brief),
        html! { @if visit.may_change { (button(resend, "Send again")) } },
    ]
}

/// Lines of JSON, as they are read. A failure breaks the response off, so a part never looks whole.
pub async fn export(
    visit: Visit,
    GroupName(name): GroupName,
) -> Result<impl IntoResponse, Failure> {
    let (selection, cluster) = (selection(visit.query())?, visit.fresh_cluster().await?);
    let partial = if cluster.readers().1.missing.is_empty() { "" } else { "-partial" };
    let file = format!(
        "attachment; filename=\"{}-dead-letters{partial}.jsonl\"",
        name.replace(['%', '|'], "_")
    );
    let (out, mut lines) = mpsc::channel::<Result<String, Error>>(4);
    tokio::spawn(async move {
        let writing = async {
            let mut letters = cluster.dead_letters(&name, selection).await?;
            while let Some(letter) = letters.next().await?
                && out.send(Ok(letter.to_json_line())).await.is_ok()
            {}
            Ok(())
        };
        if let Err(error) = writing.await {
            _ = out.send(Err(error)).await;
        }
    });
    let first = lines.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| lines.poll_recv(context));
    let body = Body::from_stream(stream::StreamExt::chain(stream::iter(first.map(Ok)), rest));
    Ok(([(CONTENT_TYPE, "application/jsonl".into()), (CONTENT_DISPOSITION, file)], body))
}
