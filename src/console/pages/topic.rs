//! A topic's queues, its route, its groups and its producers.

use std::time::{Duration, Instant};

use maud::{Markup, html};

use super::tabs;
use crate::client::Filter;
use crate::client::admin::{Anchor, Gaps, TopicState, is_system_group};
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::Page;
use crate::console::html::listing::{Listing, table};
use crate::console::html::parts::*;
use crate::console::visit::{TopicName, Visit};
use crate::console::watcher::Census;
use crate::display::format::{counted, thousands};

/// Producers are looked for among so many of the latest messages, for this long at most.
const SAMPLE: usize = 200;
const SAMPLE_TIME: Duration = Duration::from_millis(500);

pub async fn show(visit: Visit, TopicName(name): TopicName) -> Result<Page, Failure> {
    let cluster = visit.cluster().await?;
    let topic = cluster.topic(&name).await?;
    let groups = cluster.groups_of(&name, &topic.route).await?;
    let groups =
        groups.map(|all| Vec::from_iter(all.into_iter().filter(|it| !is_system_group(it))));
    let traits = cluster.topic_traits(&name, &topic.route).await?;
    let census = visit.watcher.latest_census();
    let per_second = census.as_ref().and_then(|it| it.topic(&name)?.rate);
    let body = html! {
        (gaps(&topic.gaps))
        dl.tiles {
            (tile("Messages", thousands(topic.messages()), "are retained"))
            (tile("In", rate(per_second), "messages a second"))
            (tile("Queues", topic.extents.len(), format!("on {}", counted(topic.route.brokers.len() as u64, "broker"))))
            (tile("Access", topic.access(), "for clients"))
            (tile("Retention", &traits.retention, if traits.retention == "default" { "that of the log" } else { "its own" }))
            (tile("Send limit", traits.send_limit, "on each broker"))
        }
        .columns {
            (card("Route", route(&topic)))
            (card("Groups", readers(&visit, groups, census.as_deref())))
        }
        (card("Queues", queues(&visit, &topic)))
    };
    Ok(tabs::of_topic(&visit, &name, "Queues", body))
}

pub fn access(words: &str) -> Markup {
    badge(if words == "read-write" { Tone::Plain } else { Tone::Warning }, words)
}

fn route(topic: &TopicState) -> Markup {
    let rows = topic.route.brokers.iter().map(|broker| {
        let nodes = html! {
            @for (id, address) in &broker.addresses {
                div { (text(address)) span.muted { @if *id == 0 { " master" } @else { " slave" } } }
            }
        };
        let Gaps { missing, from_slaves } = &topic.gaps;
        let is_silent = missing.contains(&*broker.name) || from_slaves.contains(&*broker.name);
        let sends = match broker.why_closed().or(is_silent.then_some("its master does not answer"))
        {
            None => badge(Tone::Good, "yes"),
            Some(why) => html! { span title=(why) { (badge(Tone::Warning, "no")) } },
        };
        let [read, write] = [broker.read_queues, broker.write_queues].map(|it| count(it.into()));
        [text(&broker.name), nodes, read, write, sends]
    });
    table(["Broker", "Nodes", ">Read queues?", ">Write queues?", ">Writable"], rows)
}

fn readers(visit: &Visit, groups: Option<Vec<String>>, census: Option<&Census>) -> Markup {
    let Some(groups) = groups else {
        return empty(
            "This account may not know its groups.",
            "That takes the right to administer the topic.",
        );
    };
    let summary = |name: &String| Some(&census?.group(name)?.summary);
    Listing::new(visit.here(), "groups_", groups)
        .column("Group", |it| link(Address::group(it), it))
        .counts(">Members", |it| Some(summary(it)?.members.len() as u64))
        .counts(">Lag in all its topics", |it| summary(it)?.known_lag())
        .render(empty(
            "No group consumes it.",
            "A group is here once one of its members has subscribed.",
        ))
}

fn queues(visit: &Visit, topic: &TopicState) -> Markup {
    let messages = Address::topic(&topic.name).at("messages");
    Listing::new(visit.here(), "", &topic.extents)
        .column("Queue", |(queue, _)| {
            link(messages.clone().with("queue", queue), &queue.to_string())
        })
        .counts(">First offset?", |(_, it)| Some(it.min_offset))
        .counts(">End offset?", |(_, it)| Some(it.max_offset))
        .counts(">Messages", |(_, it)| Some(it.messages()))
        .figures(
            ">Last stored",
            |(_, it)| it.last_stored_at().map(|it| it.0 as f64),
            |(_, it)| it.last_stored_at().map_or_else(absent, time),
        )
        .render(empty("No queue is in sight.", "Its brokers do not answer."))
}

pub async fn producers(visit: Visit, TopicName(name): TopicName) -> Result<Page, Failure> {
    let (cluster, deadline) = (visit.cluster().await?, Instant::now() + SAMPLE_TIME);
    let (topic, newest) = (cluster.topic(&name).await?, (&Anchor::Newest, &Filter::default()));
    let latest =
        cluster.page(&topic, &topic.route.readable(), newest, SAMPLE, deadline).await?.messages;
    let senders = cluster.senders(&latest).await;
    let table = Listing::new(visit.here(), "", &senders)
        .column("Address", |((_, address), _)| text(address))
        .column("To?", |((broker, _), _)| text(broker))
        .column("Client", |(_, it)| {
            it.client.as_ref().map_or_else(absent, |it| clipped(&it.client_id))
        })
        .column("Producer groups?", |(_, it)| clipped(&it.groups.join(", ")))
        .column("Version?", |(_, it)| {
            it.client.as_ref().map_or_else(absent, super::group::software)
        })
        .counts(">Messages", |(_, it)| Some(it.messages))
        .figures(
            ">Last stored?",
            |(_, it)| Some(it.last_stored_at.0 as f64),
            |(_, it)| time(it.last_stored_at),
        )
        .render(empty("The topic has no messages.", "A producer is here once it has sent one."));
    let title = format!("Who sent the latest {}", counted(latest.len() as u64, "message"));
    let note =
        "A client is named while it is connected and sends heartbeats, and only to administrators.";
    let body = html! { (gaps(&topic.gaps)) (card(&title, html! { (table) p.note { (note) } })) };
    Ok(tabs::of_topic(&visit, &name, "Producers", body))
}
