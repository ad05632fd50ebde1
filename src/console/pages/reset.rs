//! Moves a group to a time or an offset, after a preview.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::tabs;
use crate::client::admin::{Cluster, GroupState, Plan, Target};
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::listing::Listing;
use crate::console::html::parts::*;
use crate::console::html::{Page, forms};
use crate::console::typed;
use crate::console::visit::{Done, GroupName, Visit};
use crate::display::times;
use crate::message::{Timestamp, names};

struct Reset<'a> {
    plan: Plan<'a>,
    /// Where it goes to, and what that will do.
    place: String,
    effect: String,
}

/// `None` while the fields name no target.
async fn plan<'a>(
    cluster: &'a Cluster,
    group: &GroupState,
    given: &Fields,
) -> Result<Option<Reset<'a>>, Failure> {
    let target = match (given.read("to", target)?, given.number("offset")?) {
        (None, None) => return Ok(None),
        (Some(Target::Time(Timestamp(1..))), Some(_)) => {
            return Err(Failure::invalid("give a time or an offset, and not both"));
        }
        (_, Some(_)) if given.get("one").is_some() => Target::SkipOne,
        (_, Some(offset)) => Target::Offset(offset),
        (Some(target), _) => target,
    };
    let named = given.all("topic").filter(|it| !it.is_empty());
    let mut topics = named.map(|it| names::topic(it.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    if topics.is_empty() {
        topics.extend(group.topics());
    }
    let queue = given.queue()?;
    if queue.is_none() && matches!(target, Target::Offset(_) | Target::SkipOne) {
        return Err(Failure::invalid("an offset is one of a queue, so choose the queue too"));
    } else if queue.is_some() && topics.len() > 1 {
        return Err(Failure::invalid("a queue is one of a topic, so choose the topic too"));
    }
    let plan = cluster.plan_reset(group, &topics, queue.as_ref(), target).await?;
    let Some(first) = plan.moves().next() else {
        return Err(Failure::invalid("there are no offsets to move there"));
    };
    // A skip is for the one message that the person has seen.
    if matches!(target, Target::SkipOne) && given.number("offset")? != Some(first.to) {
        return Err(Failure::invalid("the group is no longer on that message"));
    }
    let place = match target {
        Target::Time(Timestamp(0)) => "the oldest message".into(),
        Target::Time(time) => times::date(time),
        Target::Offset(offset) => format!("the offset {offset}"),
        Target::SkipOne => format!("the offset {}", first.to),
        Target::End => "the end, wherever that is by then".into(),
    };
    let effect = plan.effect(group, &topics);
    Ok(Some(Reset { plan, place, effect }))
}

fn target(text: &str) -> Result<Target, &'static str> {
    Target::parse(text).or_else(|_| typed::moment(text).map(Target::Time))
}

pub async fn preview(visit: Visit, GroupName(name): GroupName) -> Result<Page, Failure> {
    let (cluster, given) = (visit.fresh_cluster().await?, visit.query());
    let group = cluster.group(&name).await?;
    // "10m" must mean the same time when it is confirmed.
    let fixed = match given.read("to", typed::moment) {
        Ok(Some(time)) => visit.here().with("to", times::date(time)),
        _ => visit.here(),
    };
    let outcome = match plan(&cluster, &group, &fixed.query).await {
        Ok(None) => empty(
            "Say where the group is to go.",
            "You will see what that repeats and skips before anything changes.",
        ),
        Ok(Some(Reset { plan, place, effect })) => {
            // The group may have other topics by the time that this is confirmed.
            let topics = BTreeSet::from_iter(plan.moves().map(|it| &it.position.topic));
            let shown = html! {
                (forms::hidden(&fixed.without(&["topic"]).query))
                @for topic in topics { input type="hidden" name="topic" value=(topic); }
            };
            let (to, loss) =
                (Address::group(&name).at("reset"), format!("go to {place}. It will {effect}"));
            let form = forms::destroy(to, shown, loss, &name, "Move the group");
            html! { #preview .rows { (form) (moves(&visit, &plan)) } }
        }
        Err(failure) => mistake(&failure.cause),
    };
    let body = html! { (gaps(&group.gaps)) section.card { (fields(&visit, &group)) (outcome) } };
    Ok(tabs::of_group(&visit, &name, "Reset", body))
}

fn fields(visit: &Visit, group: &GroupState) -> Markup {
    let given = visit.query();
    let mut topics = group.topics();
    topics.extend(given.get("topic"));
    let queues = BTreeSet::from_iter(group.queues.iter().map(|it| &it.position.queue));
    let quick = [
        ("The oldest", "earliest"),
        ("An hour ago", "1h"),
        ("10 minutes ago", "10m"),
        ("The end", "latest"),
    ];
    let quick = quick.map(|(words, to)| {
        (
            words,
            visit.here().without(&["offset", "one"]).with("to", to),
            given.get("to") == Some(to),
        )
    });
    html! {
        header { h2 { "Move the group" } (choices("Where to", quick)) }
        form.filters action=(visit.address.path) {
            (forms::select("Topic", "topic", given.raw("topic"), forms::options("All", topics)))
            (forms::select("Queue", "queue", given.raw("queue"), forms::options("All", queues)))
            (forms::filter("To the time", "to", given, "2h or 12:30:05"))
            (forms::filter("To the offset", "offset", given, "1500"))
            button { "Preview" }
        }
    }
}

fn moves(visit: &Visit, plan: &Plan) -> Markup {
    Listing::new(visit.here(), "", plan.moves())
        .column("Topic?", |it| text(&it.position.topic))
        .column("Queue", |it| text(&it.position.queue.to_string()))
        .counts(">Offset now?", |it| Some(it.position.offset))
        .counts(">New offset", |it| Some(it.to))
        .counts(">Repeats", |it| Some(it.repeats()))
        .counts(">Skips", |it| Some(it.skips()))
        .if_long(if plan.moves().any(|it| it.skips() > 0) { "-skips" } else { "-repeats" })
        .render(html! {})
}

pub async fn carry_out(
    visit: Visit,
    GroupName(name): GroupName,
    form: Fields,
) -> Result<Done, Failure> {
    form.confirm(&name)?;
    let cluster = visit.fresh_cluster().await?;
    let group = cluster.group(&name).await?;
    let planned = plan(&cluster, &group, &form).await?;
    let Reset { mut plan, effect, .. } =
        planned.ok_or_else(|| Failure::invalid("give a time or an offset"))?;
    plan.carry_out().await?;
    Ok(Done(format!("Moved the offsets. That will {effect}."), Address::group(&name)))
}
