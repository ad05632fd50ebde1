//! Is all well?

use maud::{Markup, html};

use crate::client::admin::{NodeState, Problem};
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::listing::{page_of, table};
use crate::console::html::parts::*;
use crate::console::html::{Page, Section, chart};
use crate::console::visit::Visit;
use crate::console::watcher::{Census, Counted, Interval, Rate, Survey};
use crate::display::format::{ABSENT, bytes, counted, grouped, seconds, thousands};
use crate::message::Timestamp;
use crate::metrics::{ALL_THREADS, Stage};

const PROBLEMS_ON_A_PAGE: usize = 8;
/// The p99 is that of so many of the latest seconds.
const P99_SECONDS: u64 = 10;

pub async fn show(visit: Visit) -> Result<Page, Failure> {
    let survey = visit.watcher.survey().await?;
    survey.check_is_admin()?;
    let census = visit.watcher.census().await;
    let census = census.as_deref();
    let servers = counted(survey.cluster.name_servers.len() as u64, "name server");
    let brokers = counted(survey.cluster.brokers.len() as u64, "broker");
    let body = html! {
        (heading("Overview", &format!("{brokers} and {servers}"), html! {}))
        (gaps(&survey.cluster.readers().1))
        (tiles(&visit, &survey, census.ok()))
        (attention(&visit, &survey, census))
        (card("Brokers", nodes(&visit, &survey)))
        (rates(&visit))
    };
    Ok(Page::live(Section::Overview, "Overview", body))
}

fn tiles(visit: &Visit, survey: &Survey, census: Option<&Census>) -> Markup {
    fn own<T>(all: &[Counted<T>]) -> impl Iterator<Item = &T> {
        all.iter().filter(|it| !it.is_built_in).map(|it| &it.summary)
    }
    let Rate { received, delivered } =
        visit.watcher.rates.lock().past.back().map(|it| it.1).unwrap_or_default();
    let answering = survey.nodes.iter().filter(|it| it.figures.is_ok()).count();
    let of_census =
        |figure: fn(&Census) -> u64| census.map_or(ABSENT.into(), |it| thousands(figure(it)));
    let topics = of_census(|it| own(&it.topics.all).count() as u64);
    let behind = census.map_or(0, |it| own(&it.groups.all).filter(|it| it.lag > 0).count());
    let lag = of_census(|it| own(&it.groups.all).map(|it| it.lag).fold(0, u64::saturating_add));
    let p99s = survey.nodes.iter().filter_map(|it| send_p99(visit, it.address.as_ref()?));
    let (p99, slowest) = p99s.max_by_key(|it| it.0).unzip();
    let p99 = p99.map_or(ABSENT.into(), |it| nanos(it as f64));
    let slowest = slowest.unwrap_or(Address::of(&["latency"]));
    html! {
        dl.tiles {
            (tile("Nodes", format!("{answering} of {}", survey.nodes.len()), "are up"))
            (tile("In", grouped(received), "messages a second"))
            (tile("Out", grouped(delivered), "messages a second"))
            (tile(&format!("Send p99, last {P99_SECONDS} s"), p99, link(slowest, "on the slowest node")))
            (tile("Lag", lag, html! { a href="/groups?sort=-lag" { "in " (counted(behind as u64, "group")) } }))
            (tile("Topics", topics, html! { a href="/topics?sort=-ins" { "see the busiest" } }))
        }
    }
}

/// Of the sends to the node at this address, with the link to where it comes from.
fn send_p99(visit: &Visit, address: &str) -> Option<(u64, Address)> {
    let (mut latest, now) =
        (visit.watcher.histories.lock().get(address)?.intervals(), Timestamp::now());
    latest.retain(|it| now - it.time.end < P99_SECONDS * 1000);
    let sends = Interval::sum(&latest, ALL_THREADS, Stage::Send);
    let view = Address::of(&["latency"]).with("node", address);
    (!sends.is_empty()).then(|| (sends.value_at_quantile(0.99), view))
}

fn attention(visit: &Visit, survey: &Survey, census: Result<&Census, &Failure>) -> Markup {
    let of_groups = census.iter().flat_map(|it| &it.problems);
    let mut problems = Vec::from_iter(survey.problems.iter().chain(of_groups));
    // Thousands of groups that were left behind must not bury the few that run, and fail.
    problems.sort_by_key(|it| it.kind == "offline");
    let (shown, pager) = page_of(&visit.address, "page", &problems, PROBLEMS_ON_A_PAGE);
    let verdict = match problems.len() {
        0 if census.is_ok() && !survey.nodes.is_empty() => badge(Tone::Good, "All is well"),
        0 => html! {},
        count => badge(Tone::Warning, &counted(count as u64, "problem")),
    };
    let body = html! {
        ul { @for it in shown { (problem(it, remedy(visit, it))) } }
        (pager)
        @match census {
            Err(failure) => p.note { "The groups have not been examined: " (prose(&failure.cause)) "." },
            Ok(_) if problems.is_empty() => p.muted {
                "Nothing has been found. A growing lag, a queue that nobody reads, members that disagree, \
                 dead letters, a missing node or a filling disk would be here."
            },
            Ok(census) => @if Timestamp::now() - census.at > 15_000 {
                p.note { "The groups were last examined at " (clock(census.at)) "." }
            },
        }
    };
    card_with("Needs attention", verdict, body)
}

fn remedy(visit: &Visit, problem: &Problem) -> Markup {
    match (problem.subject.split_once(' '), problem.kind) {
        (Some(("group", name)), "dead_letters") => {
            button(Address::group(name).at("dead-letters"), "Read them")
        }
        (Some(("group", name)), _) => button(Address::group(name), "See why"),
        (Some(("broker", name)), "no_master") if visit.may_change => {
            button(Address::of(&["promote"]).with("broker", name), "Promote a slave")
        }
        _ => html! {},
    }
}

fn nodes(visit: &Visit, survey: &Survey) -> Markup {
    if survey.nodes.is_empty() {
        let command = format!(
            "`ringmq broker --namesrv '{}'`",
            survey.cluster.client.name_servers().join(";")
        );
        return empty("No broker has registered.", prose(&format!("Start one with {command}.")));
    }
    let rates = visit.watcher.rates.lock();
    let rows = survey.nodes.iter().map(|node| {
        let own = node.address.as_ref().and_then(|it| rates.latest.get(it));
        let p99 = node.address.as_ref().and_then(|it| send_p99(visit, it));
        let term = node.report.as_ref().map(|it| it.state.term);
        let lag = node.lag.as_ref().map(|it| match it.lag_bytes {
            0 => "none".into(),
            lag => format!("{}, {}", bytes(lag as f64), seconds(it.lag_ms as f64 / 1000.0)),
        });
        [
            html! { b title={ "Of the cluster " (node.cluster) } { (text(&node.broker)) } },
            html! { (node.role()) @if node.id != 0 { " " (node.id) } },
            state(node),
            node.address.as_deref().map_or_else(absent, text),
            term.map_or_else(absent, |it| html! { (it) }),
            lag.map_or_else(absent, |it| html! { (it) }),
            rate(own.map(|it| it.received).filter(|_| node.id == 0)),
            rate(own.map(|it| it.delivered)),
            p99.map_or_else(absent, |(p99, view)| link(view, &nanos(p99 as f64))),
            node.disk_used_percent().map_or_else(absent, disk),
            node.version().as_deref().map_or_else(absent, text),
            html! {
                @if visit.may_change && node.id != 0 && node.report.is_some() {
                    (button(Address::of(&["promote"]).with("broker", &node.broker).with("id", node.id), "Promote"))
                }
            },
        ]
    });
    let headings = [
        "Broker",
        "Role",
        "State",
        "Address?",
        ">Term",
        ">Replica's lag",
        ">In/s",
        ">Out/s",
        ">Send p99",
        "Disk",
        "Version",
        ">",
    ];
    table(headings, rows)
}

fn state(node: &NodeState) -> Markup {
    let tone = match node.state() {
        "up" => Tone::Good,
        "drained" | "alone" => Tone::Warning,
        _ => Tone::Bad,
    };
    badge(tone, node.state())
}

fn disk(percent: f64) -> Markup {
    let pen = if percent > NodeState::FULL_PERCENT { "full" } else { "first" };
    html! { span.meter { (chart::bar(pen, percent / 100.0)) span.number { (format!("{percent:.0}%")) } } }
}

fn rates(visit: &Visit) -> Markup {
    const SERIES: [(&str, &str); 2] = [("first", "In"), ("second", "Out")];
    let rates = visit.watcher.rates.lock();
    let points =
        Vec::from_iter(rates.past.iter().map(|(at, it)| (*at, [it.received, it.delivered])));
    let chart = chart::over_time("Messages a second, in and out", SERIES, &points);
    card_with("Messages a second", chart::legend(SERIES), chart)
}
