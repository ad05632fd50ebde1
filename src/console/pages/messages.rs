//! Browses or tails a topic, and finds messages by key or id.

use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};

use super::tabs;
use crate::client::admin::{Anchor, Brief, Cluster, MessagePage, Search, TopicState};
use crate::client::{Filter, Start};
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::forms;
use crate::console::html::listing::{PAGE_ROWS, pager, table};
use crate::console::html::parts::*;
use crate::console::typed;
use crate::console::visit::{TopicName, Visit};
use crate::display::format::bytes;
use crate::display::times;
use crate::message::{Timestamp, tags_in};

/// A filter that has not filled a page by then shows what it has, and how far it has looked.
const SEARCH_TIME: Duration = Duration::from_millis(500);
const PLACES: [&str; 2] = ["before", "after"];

pub async fn show(visit: Visit, TopicName(name): TopicName) -> Result<Response, Failure> {
    // "10m" would slide on with each refresh.
    if let Some(since) = visit.query().get("since").filter(|it| times::duration(it).is_ok()) {
        let since = times::date(typed::moment(since).map_err(Failure::invalid)?);
        return Ok(Redirect::to(&visit.here().with("since", since).to_string()).into_response());
    }
    let cluster = visit.cluster().await?;
    let topic = cluster.topic(&name).await?;
    let found = match visit.query().get("find") {
        Some(wanted) => find(&visit, &cluster, &name, wanted).await,
        None => browse(&visit, &cluster, &topic).await,
    };
    // A mistake in a field leaves the form there, to correct it in.
    let found = match found {
        Err(failure) if failure.is_outage() => return Err(failure),
        found => found.unwrap_or_else(|it| mistake(&it.cause)),
    };
    let body = html! {
        (gaps(&topic.gaps))
        section.card { (fields(&visit, &topic)) (found) }
    };
    Ok(tabs::of_topic(&visit, &name, "Messages", body).into_response())
}

fn fields(visit: &Visit, topic: &TopicState) -> Markup {
    let (given, path) = (visit.query(), &visit.address.path);
    let queues = forms::options("All", topic.extents.keys());
    html! {
        header {
            form.search role="search" action=(path) {
                input type="search" name="find" value=(given.raw("find")) placeholder="Find by key or id"
                    aria-label="Find by key or id" spellcheck="false" autocapitalize="off";
            }
            @let rest = visit.here().without(&["find", "until", "since", "offset", "before", "after"]);
            @let is_newest = rest.to_string() == visit.address.to_string();
            (choices("Where", [
                ("Tail", rest.clone(), is_newest),
                ("From the oldest", rest.with("since", "earliest"), given.get("since") == Some("earliest")),
            ]))
        }
        form.filters action=(path) {
            (forms::select("Queue", "queue", given.raw("queue"), queues))
            (forms::filter("From offset", "offset", given, "1500"))
            (forms::filter("From time", "since", given, "10m or 12:30:05"))
            (forms::filter("Tags", "tags", given, "paid || shipped"))
            (forms::filter("SQL92 filter", "where", given, "total > 100"))
            button { "Show" }
        }
    }
}

fn filter(given: &Fields) -> Result<Filter, Failure> {
    match (given.get("tags").filter(|it| *it != "*"), given.get("where")) {
        (Some(_), Some(_)) => {
            Err(Failure::invalid("give tags or an SQL92 filter, which can test `TAGS` too"))
        }
        (_, Some(condition)) => Ok(Filter::sql(condition)),
        (Some(tags), _) if tags_in(tags).next().is_none() => {
            Err(Failure::invalid(format!("{tags:?} names no tag")))
        }
        (tags, _) => Ok(Filter::tags(tags.into_iter().flat_map(tags_in))),
    }
}

fn anchor(given: &Fields) -> Result<Anchor, Failure> {
    let since = given
        .read("since", |it| if it == "earliest" { Ok(Timestamp(0)) } else { typed::moment(it) })?;
    Ok(
        match (
            given.read("before", str::parse)?,
            given.read("after", str::parse)?,
            given.number("offset")?,
            since,
        ) {
            (Some(place), ..) => Anchor::Before(place),
            (_, Some(place), ..) => Anchor::After(place),
            (.., Some(_), Some(Timestamp(1..))) => {
                return Err(Failure::invalid("give an offset or a time, and not both"));
            }
            (.., Some(_), _) if given.get("queue").is_none() => {
                return Err(Failure::invalid(
                    "an offset is one of a queue, so choose the queue too",
                ));
            }
            (.., Some(offset), _) => Anchor::From(Start::Offset(offset)),
            (.., Some(time)) => Anchor::From(Start::Time(time.into())),
            _ => Anchor::Newest,
        },
    )
}

async fn browse(visit: &Visit, cluster: &Cluster, topic: &TopicState) -> Result<Markup, Failure> {
    let (given, deadline) = (visit.query(), Instant::now() + SEARCH_TIME);
    let (anchor, filter, mut queues) = (anchor(given)?, filter(given)?, topic.route.readable());
    if queues.is_empty() {
        return Err(Failure::invalid(format!(
            "the topic is {}, so it cannot be read",
            topic.access()
        )));
    } else if let Some(queue) = given.queue()? {
        queues.retain(|it| *it == queue);
        queues
            .first()
            .ok_or_else(|| Failure::invalid(format!("the topic has no queue {queue}")))?;
    }
    let MessagePage { messages, next } =
        cluster.page(topic, &queues, (&anchor, &filter), PAGE_ROWS, deadline).await?;
    let base = visit.here().without(&PLACES);
    let (onward, back) = if anchor.goes_back() { ("before", "after") } else { ("after", "before") };
    let has_rest = messages.len() < PAGE_ROWS && next.is_some();
    let status = match (&next, anchor.goes_back()) {
        (Some(place), goes_back) if has_rest => {
            let way = if goes_back { "back" } else { "on" };
            format!(
                "This is partial: the search has come {way} to {}.",
                times::date(place.stored_at)
            )
        }
        (_, true) => "Newest first".into(),
        (_, false) => "Oldest first".into(),
    };
    let onward = next.map(|place| base.clone().with(onward, place));
    let first = messages.first().filter(|_| !matches!(anchor, Anchor::Newest));
    let back = first.map(|it| base.clone().with(back, &it.place));
    let links = if anchor.goes_back() {
        [("Newer", back), ("Older", onward)]
    } else {
        [("Older", back), ("Newer", onward)]
    };
    let advice = match (topic.extents.get(&queues[0]), &anchor) {
        (Some(it), Anchor::From(Start::Offset(offset))) if it.max_offset <= *offset => {
            format!("The queue's next message will have the offset {}.", it.max_offset)
        }
        _ => "Loosen the filter, or begin elsewhere. Several tags have || between them.".into(),
    };
    Ok(html! {
        @if !messages.is_empty() {
            .moving { (rows(&topic.name, &messages)) }
        } @else if has_rest {
            (empty("Nothing has matched so far.", format!("“{}” goes on with the search.", links[1].0)))
        } @else if topic.messages() == 0 {
            (empty("The topic has no messages.", "They show here as they arrive."))
        } @else {
            (empty("No message is there, or none matches.", advice))
        }
        (pager(&status, links))
    })
}

async fn find(
    visit: &Visit,
    cluster: &Cluster,
    topic: &str,
    wanted: &str,
) -> Result<Markup, Failure> {
    let until = visit.query().read("until", typed::moment)?.unwrap_or(Timestamp(u64::MAX));
    let search =
        |search| cluster.find((topic, search), Timestamp(0)..until, PAGE_ROWS, |it| Brief::of(&it));
    let lookup = match search(Search::Key(wanted)).await? {
        by_key if by_key.messages.is_empty() => search(Search::Id(wanted)).await?,
        by_key => by_key,
    };
    if lookup.messages.is_empty() {
        let tab = |page| link(Address::topic(topic).at(page), page);
        let advice = html! {
            "It may be in another topic, have expired, or wait among the " (tab("timers")) " or the "
            (tab("transactions")) "."
        };
        return Ok(empty(
            html! { "No message has the key or the id “" (clipped(wanted)) "”." },
            advice,
        ));
    }
    let older = lookup.more_before.map(|time| visit.here().with("until", time));
    let status = match &lookup.cut_short[..] {
        [] => "Newest first".into(),
        names => format!(
            "This is partial: {} cannot page through so many of one moment.",
            names.join(", ")
        ),
    };
    let messages = Vec::from_iter(lookup.messages.into_iter().rev());
    Ok(html! { (rows(topic, &messages)) (pager(&status, [("Older", older)])) })
}

fn rows(topic: &str, messages: &[Brief]) -> Markup {
    let rows = messages.iter().map(|it| {
        [
            html! { a href=(Address::message(topic, &it.queue, it.offset)) { (time(it.place.stored_at)) } },
            text(&it.queue.to_string()),
            html! { (it.offset) },
            clipped(it.tag.as_deref().unwrap_or_default()),
            clipped(&it.keys.join(" ")),
            preview(it),
            html! { span.muted { (bytes(it.bytes as f64)) } },
        ]
    });
    table(["Stored", "Queue?", ">Offset?", "Tag?", "Keys?", "Body", ">Stored size?"], rows)
}
