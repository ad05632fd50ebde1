//! Why is this group behind?

use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::tabs;
use crate::client::admin::{GroupState, Member, Position, Progress, summary};
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::listing::{Listing, table};
use crate::console::html::parts::*;
use crate::console::html::{Page, chart};
use crate::console::visit::{GroupName, Visit};
use crate::display::format::{ABSENT, counted, thousands};
use crate::display::times;

/// So many of the queues that have stood longest are named.
const STUCK_SHOWN: usize = 10;

pub async fn show(visit: Visit, GroupName(name): GroupName) -> Result<Page, Failure> {
    let cluster = visit.cluster().await?;
    let mut group = cluster.group(&name).await?;
    let notes = cluster.ask_for_shares(&mut group).await;
    let letters = cluster.count_dead_letters(&name).await?;
    let read_limit = cluster.any_group_settings(&name).await.and_then(|it| it.read_limit);
    let census = visit.watcher.latest_census();
    let per_second = census.as_ref().and_then(|it| it.group(&name)?.consumed_per_second());
    let subject = format!("group {name}");
    let growing = census
        .iter()
        .flat_map(|it| &it.problems)
        .find(|it| it.kind == "growing" && it.subject == subject);
    let mut problems = group.problems(0, visit.watcher.max_lag);
    problems.extend(growing.cloned());
    let at_least = if group.gaps.missing.is_empty() { "" } else { "≥ " };
    let lag = group.lag().map_or(ABSENT.into(), |it| format!("{at_least}{}", thousands(it)));
    let dead_letters = link(Address::group(&name).at("dead-letters"), "read them");
    let body = html! {
        (gaps(&group.gaps))
        dl.tiles {
            (tile("Lag", lag, if group.is_broadcasting { "only its members know" } else { "messages wait" }))
            (tile("Behind", group.lag_seconds().map_or(ABSENT.into(), times::span), "the oldest has waited"))
            (tile("Out", rate(per_second), "committed a second"))
            (tile("Members", group.members.len(), group.mode()))
            (tile("Dead letters", format!("{at_least}{}", thousands(letters)), dead_letters))
            @if let Some(rate) = read_limit { (tile("Read limit", rate, "on each broker")) }
        }
        (popped(&group, at_least))
        .rows #findings {
            @for it in &problems { (banner(Tone::Warning, sentence(&it.cause))) }
            (stuck(&visit, &group))
        }
        (card("Lag over time", trend(&visit, &group)))
        (card("Members", html! { (members(&visit, &group)) @for note in &notes { p.note { (text(note)) } } }))
        (card("Queues", queues(&visit, &group)))
    };
    Ok(tabs::of_group(&visit, &name, "Lag", body))
}

fn popped(group: &GroupState, at_least: &str) -> Markup {
    let Some(popped) = group.popped() else { return html! {} };
    let (age, oldest) = match group.oldest_popped() {
        Some((Position { topic, queue, .. }, next)) => (
            times::span(next.age.as_secs()),
            link(Address::message(topic, queue, next.offset), "read it"),
        ),
        None => (ABSENT.into(), html! { "there is none" }),
    };
    html! {
        dl.tiles {
            (tile("Ready", format!("{at_least}{}", thousands(popped.ready)), "for the next POP"))
            (tile("In flight", format!("{at_least}{}", thousands(popped.in_flight)), "handed out and hidden"))
            (tile("Oldest unacknowledged", age, oldest))
        }
    }
}

fn stuck(visit: &Visit, group: &GroupState) -> Markup {
    let threshold = Progress::STUCK_AFTER.min(visit.watcher.max_lag);
    let mut queues =
        Vec::from_iter(group.queues.iter().filter(|it| it.stuck_for() >= Some(threshold)));
    queues.sort_by_key(|it| std::cmp::Reverse(it.stuck_for()));
    let row = |it: &&Progress| {
        let (Position { topic, queue, .. }, next) = (&it.position, it.next.as_ref()?);
        let skip =
            Address::group(&group.name).at("reset").with("topic", topic).with("queue", queue);
        let pulls = match (&it.pull, it.is_pulled()) {
            (None, _) => absent(),
            (_, Some(true)) => html! { "yes" },
            (Some(pull), _) => {
                badge(Tone::Bad, &format!("not for {}", times::span(pull.idle.as_secs())))
            }
        };
        Some([
            html! { a href=(Address::message(topic, queue, next.offset)) { code { (clipped(&next.id)) } } },
            clipped(&next.keys.join(" ")),
            text(&format!("{topic} {queue}")),
            span(it.stuck_for().map(|it| it.as_secs())),
            clipped(&it.reader()),
            pulls,
            html! { @if visit.may_change { (button(skip.with("offset", next.offset + 1).with("one", 1), "Skip")) } },
        ])
    };
    let headings = ["Message", "Keys?", "Queue?", ">For", "Member?", "Still pulls?", ">"];
    let title = format!("Stuck in {}", counted(queues.len() as u64, "queue"));
    let rows = queues.iter().take(STUCK_SHOWN).filter_map(row);
    html! { @if !queues.is_empty() { (card(&title, table(headings, rows))) } }
}

fn trend(visit: &Visit, group: &GroupState) -> Markup {
    let trends = visit.watcher.trends.lock();
    match trends.lags.get(&group.name).filter(|_| !group.is_broadcasting) {
        Some(trend) => {
            let points = Vec::from_iter(trend.last_hour().map(|(at, lag)| (at, [lag as f64])));
            chart::over_time("The lag in messages", [("first", "Lag")], &points)
        }
        None => empty(
            "There is no history of its lag.",
            "The console keeps one for administrators, from the time that it began to watch.",
        ),
    }
}

pub fn software(client: &Member) -> Markup {
    let language = client.language.as_deref().unwrap_or_default();
    html! { (clipped(language)) " " (clipped(&client.release().unwrap_or_default()))
    @if client.grpc_release.is_some() { ", gRPC" } }
}

fn members(visit: &Visit, group: &GroupState) -> Markup {
    let mut shares = BTreeMap::<&str, (u64, u64, Duration)>::new();
    for queue in &group.queues {
        for member in &queue.members {
            let (queues, lag, age) = shares.entry(member).or_default();
            (*queues, *lag, *age) = (
                *queues + 1,
                lag.saturating_add(queue.lag),
                queue.age().unwrap_or_default().max(*age),
            );
        }
    }
    let share = |it: &Member| {
        (!group.is_broadcasting).then(|| shares.get(&*it.client_id).copied().unwrap_or_default())
    };
    let shared = summary(group.subscriptions.values());
    Listing::new(visit.here(), "members_", group.members.values())
        .column("Member", |it| html! { span title=(it.client_addr) { (clipped(&it.client_id)) } })
        .column("Address?", |it| text(&it.client_addr))
        .column("Version", |it| software(it))
        .column("Subscribes to", |it| {
            clipped(&it.subscriptions.as_ref().map_or(shared.clone(), summary))
        })
        .counts(">Queues", |it| Some(share(it)?.0))
        .counts(">Lag", |it| Some(share(it)?.1))
        .figures(
            ">Behind?",
            |it| Some(share(it)?.2.as_secs_f64()),
            |it| span(share(it).map(|it| it.2.as_secs())),
        )
        .render(empty(
            "No member is connected.",
            "The group goes on from its offsets when one starts.",
        ))
}

fn queues(visit: &Visit, group: &GroupState) -> Markup {
    let next = |it: &&Progress| match (&it.next, &it.position) {
        (Some(next), Position { topic, queue, .. }) => {
            link(Address::message(topic, queue, next.offset), &thousands(next.offset))
        }
        _ => count(it.position.offset),
    };
    let advice = if group.is_broadcasting {
        "Each member keeps its own."
    } else {
        "It has some once a member has consumed."
    };
    let mut listing =
        Listing::new(visit.here(), "", &group.queues)
            .column("Topic", |it| link(Address::topic(&it.position.topic), &it.position.topic))
            .column("Queue", |it| text(&it.position.queue.to_string()))
            .column("Member?", |it| {
                if it.members.is_empty() { absent() } else { clipped(&it.holders()) }
            })
            .column(">Next offset?", next)
            .counts(">End?", |it| Some(it.position.end))
            .counts(">Lag", |it| Some(it.lag));
    if group.popped().is_some() {
        listing = listing
            .counts(">Ready?", |it| Some(it.position.pop?.ready))
            .counts(">In flight?", |it| Some(it.position.pop?.in_flight));
    }
    listing
        .figures(
            ">Behind",
            |it| it.age().map(|it| it.as_secs_f64()),
            |it| span(it.age().map(|it| it.as_secs())),
        )
        .if_long("-lag")
        .render(empty("The brokers have no offsets of this group.", advice))
}
