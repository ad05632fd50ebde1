//! What became of this message?

use std::collections::BTreeMap;
use std::fmt::Write;
use std::slice;

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};

use super::dead_letters::letter_name;
use super::tabs;
use crate::client::Received;
use crate::client::admin::{Cluster, Fate, TraceEvent};
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::listing::{Listing, table};
use crate::console::html::parts::*;
use crate::console::html::{Page, trouble};
use crate::console::visit::{TopicName, Visit};
use crate::display::format::bytes;
use crate::message::names;

/// A page shows this much of a body. The download has all.
const SHOWN_AS_TEXT: usize = 256 << 10;
const SHOWN_AS_HEX: usize = 16 << 10;

async fn read(visit: &Visit, cluster: &Cluster, topic: &str) -> Result<Received, Failure> {
    let given = visit.query().queue()?.zip(visit.query().number("offset")?);
    let (queue, offset) =
        given.ok_or_else(|| Failure::invalid("a message has a queue and an offset"))?;
    let found = cluster.reader_of(queue.broker())?.read(topic, queue.id(), offset, 1).await?;
    found.into_iter().find(|it| it.offset() == offset).ok_or_else(|| {
        Failure::absent(format!(
            "the queue {queue} of {topic} has no offset {offset}; it may have expired"
        ))
    })
}

pub async fn show(visit: Visit, TopicName(topic): TopicName) -> Result<Page, Failure> {
    let cluster = visit.cluster().await?;
    let message = read(&visit, &cluster, &topic).await?;
    let fates = cluster.fates(&topic, slice::from_ref(&message)).await?;
    let traces = cluster.traces(slice::from_ref(&message)).await?;
    let given_up_by = topic.strip_prefix(names::DEAD_LETTER_PREFIX);
    let body = html! {
        // Its retries, its dead letter and its trace can be on any broker.
        (gaps(&cluster.readers().1))
        (body(&visit, &topic, &message))
        .columns {
            (card("Message", facts(&message)))
            (card("Properties", properties(&message)))
            @match given_up_by {
                Some(group) => (card("Dead letter", remedies(&visit, group, &message))),
                None => (card("Groups", groups(&visit, fates.as_ref().map(|it| &it[0])))),
            }
            (card("Trace", trace(traces.as_ref().map(|it| &it[0][..]))))
        }
    };
    Ok(match given_up_by {
        Some(group) => tabs::of_group(&visit, group, "Dead letters", body),
        None => tabs::of_topic(&visit, &topic, "Messages", body),
    })
}

fn remedies(visit: &Visit, group: &str, letter: &Received) -> Markup {
    let dispose = Address::group(group).at("dispose").with("letter", letter_name(letter));
    html! {
        p { (group) " has given up on this message." }
        @if visit.may_change {
            .pager {
                (button(dispose.clone().with("how", "resend"), "Send again"))
                (button(dispose.with("how", "discard"), "Discard"))
            }
        }
    }
}

/// The type and the name are the console's, so that no body is ever run as a page.
pub async fn download(
    visit: Visit,
    TopicName(topic): TopicName,
) -> Result<impl IntoResponse, Failure> {
    let message = read(&visit, &visit.cluster().await?, &topic).await?;
    let (queue, offset) = (message.queue().id(), message.offset());
    let file =
        format!("attachment; filename=\"{}-{queue}-{offset}.bin\"", topic.replace(['%', '|'], "_"));
    Ok((
        [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_DISPOSITION, file)],
        message.body()?,
    ))
}

fn body(visit: &Visit, topic: &str, message: &Received) -> Markup {
    let body = match message.body() {
        Ok(body) => body,
        Err(error) => return card("Body", trouble(&Failure::absent(error))),
    };
    let words = str::from_utf8(&body).ok();
    let is_json = |it: &&str| {
        it.len() <= SHOWN_AS_TEXT && serde_json::from_str::<serde_json::Value>(it).is_ok()
    };
    let json = words.filter(is_json).and_then(|it| jsonxf::pretty_print(it).ok());
    let json = json.filter(|it| it.len() <= SHOWN_AS_TEXT);
    let view = match visit.query().get("as") {
        Some(asked @ ("text" | "hex")) => asked,
        _ if json.is_some() => "json",
        _ if words.is_some() => "text",
        _ => "hex",
    };
    let shown = &body[..body.len().min(if view == "hex" { SHOWN_AS_HEX } else { SHOWN_AS_TEXT })];
    let views = [("JSON", "json"), ("Text", "text"), ("Hex", "hex")]
        .into_iter()
        .skip(usize::from(json.is_none()));
    let download =
        Address { query: visit.here().without(&["as"]).query, ..Address::topic(topic).at("body") };
    let aside = html! {
        .actions {
            (choices("View", views.map(|(words, name)| (words, visit.here().with("as", name), name == view))))
            (button(download, "Download"))
        }
    };
    let content = html! {
        pre #body .hex[view == "hex"] tabindex="0" {
            @match view {
                "json" => (lines(&json.unwrap_or_default())),
                "text" => (lines(&String::from_utf8_lossy(shown))),
                _ => (hex_dump(shown)),
            }
        }
        p.note {
            (bytes(body.len() as f64))
            @if message.is_compressed() { ", decompressed from " (bytes(message.record().body().len() as f64)) }
            @if shown.len() < body.len() {
                ". This is the first " (bytes(shown.len() as f64)) ", and the download has all."
            }
        }
    };
    card_with("Body", aside, content)
}

/// Line ends and tabs stay. Other control characters are spelled out.
fn lines(whole: &str) -> Markup {
    html! {
        // A browser drops a line end at the very start of a `pre`.
        "\n"
        @for part in whole.replace("\r\n", "\n").split_inclusive(['\n', '\t']) {
            @let words = part.strip_suffix(['\n', '\t']).unwrap_or(part);
            (text(words)) (part[words.len()..])
        }
    }
}

fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (at, row) in bytes.chunks(16).enumerate() {
        let digits = String::from_iter(row.iter().map(|byte| format!("{byte:02x} ")));
        let sign = |byte: &u8| if (32..127).contains(byte) { char::from(*byte) } else { '.' };
        _ = writeln!(
            dump,
            "{:08x}  {digits:48} {}",
            at * 16,
            String::from_iter(row.iter().map(sign))
        );
    }
    dump
}

fn facts(message: &Received) -> Markup {
    let sent_to = message.original_topic();
    html! {
        dl.facts {
            dt { "Id" } dd { code { (text(message.id())) } }
            dt { "Queue" } dd { (text(&message.queue().to_string())) }
            dt { "Offset" } dd { (message.offset()) }
            @if sent_to != message.stored_topic() { dt { "Sent to" } dd { (link(Address::topic(sent_to), sent_to)) } }
            dt { "Producer" } dd { (message.producer_host()) }
            dt { "Sent" } dd { (time(message.sent_at().into())) }
            dt { "Stored" } dd { (time(message.stored_at().into())) }
            @if message.retries() > 0 { dt { "Attempts" } dd { (message.retries()) } }
        }
    }
}

fn properties(message: &Received) -> Markup {
    html! { dl.facts { @for (name, value) in message.properties() { dt { (text(name)) } dd { (text(value)) } } } }
}

fn groups(visit: &Visit, fates: Option<&BTreeMap<String, Fate>>) -> Markup {
    let Some(fates) = fates else {
        return empty("This account may not know.", "That takes rights on the topic's groups.");
    };
    let explain = |fate: Fate| match fate {
        Fate::Passed => (Tone::Good, "Its offset is beyond the message"),
        Fate::Waiting => (Tone::Warning, "Its offset has not reached the message"),
        Fate::Retried => (Tone::Warning, "It has failed, and was tried again"),
        Fate::DeadLetter => (Tone::Bad, "It has given up on the message"),
        Fate::Filtered => (Tone::Plain, "It subscribes to other tags"),
        Fate::Broadcasting => (Tone::Plain, "Only its members know"),
    };
    Listing::new(visit.here(), "", fates)
        .column("Group", |(name, _)| link(Address::group(name), name))
        .column("State", |(_, fate)| badge(explain(**fate).0, &fate.words()))
        .column("?", |(_, fate)| html! { span.muted { (explain(**fate).1) } })
        .render(empty(
            "No group consumes this topic.",
            "A group is here once one of its members has subscribed.",
        ))
}

fn trace(events: Option<&[TraceEvent]>) -> Markup {
    let row = |it: &TraceEvent| {
        let outcome = it.outcome.as_deref().unwrap_or("not finished");
        let tone = if outcome == "failed" { Tone::Bad } else { Tone::Plain };
        let who = html! { span title=(it.client) { (clipped(&it.group)) } };
        [
            time(it.at),
            html! { (it.event) },
            who,
            badge(tone, outcome),
            it.millis.map_or_else(absent, count),
        ]
    };
    match events {
        None => empty(
            "This account may not know.",
            "That takes the right to subscribe to the trace topic.",
        ),
        Some([]) => {
            empty("No client has traced it.", prose("Java's clients do with `enableMsgTrace`."))
        }
        Some(events) => {
            table(["Time", "Event", "Group", "Outcome", ">ms?"], events.iter().map(row))
        }
    }
}
