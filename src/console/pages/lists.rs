//! All topics, and all groups.

use std::time::Duration;

use maud::{Markup, html};

use crate::client::admin::GroupSummary;
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::listing::{Listing, matcher, search};
use crate::console::html::parts::*;
use crate::console::html::{Page, Section, chart};
use crate::console::visit::Visit;
use crate::console::watcher::{Census, Counted};
use crate::display::format::counted;
use crate::message::Timestamp;

/// A lag's trend is drawn through so many points, this far apart.
const TREND_POINTS: u32 = 30;
const TREND_STEP: Duration = Duration::from_secs(10);
/// Clients commit this often, so a group that keeps up shows a lag of so many seconds' messages.
const COMMIT_SECONDS: f64 = 5.0;

struct Kind {
    section: Section,
    title: &'static str,
    noun: &'static str,
    address: fn(&str) -> Address,
    /// How the first comes to be.
    origin: &'static str,
}

const TOPICS: Kind = Kind {
    section: Section::Topics,
    title: "Topics",
    noun: "topic",
    address: Address::topic,
    origin: "Create one, or send to one: `ringmq produce orders hello`.",
};
const GROUPS: Kind = Kind {
    section: Section::Groups,
    title: "Groups",
    noun: "group",
    address: Address::group,
    origin: "A group begins when its first member connects: `ringmq consume orders --group billing`.",
};

pub async fn topics(visit: Visit) -> Result<Page, Failure> {
    let Some(census) = census(&visit).await? else { return Ok(by_name(&visit, &TOPICS)) };
    let rows = chosen(&visit, &census.topics.all, |it| &it.name);
    let count = rows.len();
    let table = Listing::new(visit.here(), "", rows)
        .column("Topic", |it| link(Address::topic(&it.summary.name), &it.summary.name))
        .counts(">Queues?", |it| Some(it.summary.queues))
        .counts(">Messages", |it| Some(it.summary.messages))
        .figures(">In/s", |it| it.rate, |it| rate(it.rate))
        .column(">Access?", |it| super::topic::access(it.summary.access()))
        .render(none(&visit, &TOPICS));
    Ok(page(&visit, &TOPICS, (count, census.at), html! { (gaps(&census.topics.gaps)) }, table))
}

pub async fn groups(visit: Visit) -> Result<Page, Failure> {
    let Some(census) = census(&visit).await? else { return Ok(by_name(&visit, &GROUPS)) };
    let (rows, at) = (chosen(&visit, &census.groups.all, |it| &it.name), census.at);
    let count = rows.len();
    let table = Listing::new(visit.here(), "", rows)
        .column("Group", |it| link(Address::group(&it.summary.name), &it.summary.name))
        .column("Topics?", |it| {
            some_of(it.summary.topics.iter().map(String::as_str), Address::topic)
        })
        .counts(">Members", |it| Some(it.summary.members.len() as u64))
        .counts(">Lag", |it| it.summary.known_lag())
        .column("Last 5 minutes?", |it| trend(&visit, it, at))
        .figures(
            ">Behind",
            |it| it.summary.age(at).map(|it| it.as_secs_f64()),
            |it| span(it.summary.age(at).map(|it| it.as_secs())),
        )
        .figures(">Out/s?", |it| it.consumed_per_second(), |it| rate(it.consumed_per_second()))
        .counts(">Dead letters?", |it| Some(it.summary.dead_letters))
        .render(none(&visit, &GROUPS));
    Ok(page(&visit, &GROUPS, (count, at), gaps(&census.groups.gaps), table))
}

/// `None` for an account that may not list them.
async fn census(visit: &Visit) -> Result<Option<std::sync::Arc<Census>>, Failure> {
    match visit.watcher.survey().await?.is_admin {
        true => visit.watcher.census().await.map(Some),
        false => Ok(None),
    }
}

fn chosen<'a, T>(
    visit: &Visit,
    all: &'a [Counted<T>],
    name: fn(&T) -> &str,
) -> Vec<&'a Counted<T>> {
    let (matches, wants_all) = (matcher(&visit.address), visit.query().get("all").is_some());
    all.iter().filter(|it| (wants_all || !it.is_built_in) && matches(name(&it.summary))).collect()
}

fn trend(visit: &Visit, group: &Counted<GroupSummary>, now: Timestamp) -> Markup {
    let trends = visit.watcher.trends.lock();
    let trend = trends.lags.get(&group.summary.name);
    let times = (0..=TREND_POINTS).rev().map(|at| now.before(TREND_STEP * at));
    let uncommitted = (group.rate.unwrap_or(0.0) * COMMIT_SECONDS) as u64;
    chart::sparkline(&Vec::from_iter(times.filter_map(|time| trend?.at(time))), uncommitted)
}

fn none(visit: &Visit, kind: &Kind) -> Markup {
    match visit.query().get("q") {
        Some(wanted) => empty(
            html! { "No " (kind.noun) " has “" (clipped(wanted)) "” in its name." },
            "Try a shorter part of it.",
        ),
        None => empty(format!("There are no {}s yet.", kind.noun), prose(kind.origin)),
    }
}

fn new_button(visit: &Visit, Kind { noun, .. }: &Kind) -> Markup {
    html! { @if visit.may_change { a.button.primary href={ "/new-" (noun) } { "New " (noun) } } }
}

fn page(
    visit: &Visit,
    kind: &Kind,
    (count, at): (usize, Timestamp),
    gaps: Markup,
    table: Markup,
) -> Page {
    let (here, wants_all) =
        (visit.here().without(&["page", "all"]), visit.query().get("all").is_some());
    let scopes = [
        ("Without built-in", here.clone(), !wants_all),
        ("With built-in", here.with("all", 1), wants_all),
    ];
    let status = format!("{}, as of {}", counted(count as u64, kind.noun), clock(at));
    let body = html! {
        (heading(kind.title, &status, new_button(visit, kind)))
        (gaps)
        section.card {
            header { (search(&visit.address, &format!("Search {}s", kind.noun))) (choices("Which", scopes)) }
            (table)
        }
    };
    Page::live(kind.section, kind.title, body)
}

fn by_name(visit: &Visit, kind: &Kind) -> Page {
    let Kind { noun, address, .. } = kind;
    let body = html! {
        (heading(kind.title, &format!("Only an administrator may list the {noun}s."), new_button(visit, kind)))
        section.card {
            header { (search(&visit.address, &format!("The name of a {noun}"))) }
            @match visit.query().get("q") {
                Some(name) => (button(address(name), &format!("Open {name}"))),
                None => p.muted { "Type the whole name of a " (noun) " that your account may use." },
            }
        }
    };
    Page::still(kind.section, kind.title, body)
}
