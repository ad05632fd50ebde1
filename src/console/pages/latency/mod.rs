//! Where does my p99 come from?

mod curves;
mod stages;
mod view;

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use maud::{Markup, html};

use self::view::{Span, View, WINDOWS};
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::parts::*;
use crate::console::html::{Page, Section, forms, heat_map};
use crate::console::visit::Visit;
use crate::console::watcher::Interval;
use crate::display::times;
use crate::message::Timestamp;
use crate::metrics::{ALL_THREADS, IntervalLog, Stage, Unit};

const CHOSEN: [&str; 2] = ["from", "to"];
const OTHER: [&str; 2] = ["other_from", "other_to"];

pub async fn show(visit: Visit) -> Result<Page, Failure> {
    let question = "Where the time goes inside a broker, from its own histograms";
    let body = match View::of(&visit).await {
        // A mistake in a field leaves the form there, to correct it in.
        Err(failure) if failure.status == StatusCode::BAD_REQUEST => html! {
            (heading("Latency", question, html! {}))
            (card("Intervals", html! { (interval_fields(&visit)) (mistake(&failure.cause)) }))
        },
        Err(failure) => return Err(failure),
        Ok(None) => html! {
            (heading("Latency", question, html! {}))
            section.card {
                (empty(
                    "No node has given its histograms yet.",
                    "Only RingMQ's brokers keep them. They show here within two seconds.",
                ))
            }
        },
        Ok(Some(view)) => html! {
            (heading("Latency", question, pickers(&visit, &view)))
            #gaps {
                @if let Some(time) = view.silent_since {
                    (banner(Tone::Bad, html! {
                        "This node has not answered since " (clock(time)) ", so its figures end there."
                    }))
                }
            }
            (map(&visit, &view))
            (stages::split(&visit, &view))
            .columns { (curves::percentiles(&view)) (curves::p99_by_stage(&view)) }
            (stages::by_thread(&visit, &view))
            (card("Intervals", intervals(&visit, &view)))
        },
    };
    Ok(Page {
        refresh: Some(Duration::from_secs(1)),
        ..Page::live(Section::Latency, "Latency", body)
    })
}

fn pickers(visit: &Visit, view: &View) -> Markup {
    let stages =
        Stage::ALL.into_iter().filter(|it| it.is_time()).map(|it| (it.name(), stages::name(it)));
    let threads = view.threads.iter().map(|it| (it.clone(), it.clone()));
    html! {
        form.filters.pickers.instant action="/latency" {
            (forms::hidden(&visit.here().without(&["node", "stage", "thread"]).query))
            (forms::select("Node", "node", &view.node, view.nodes.clone()))
            (forms::select("Stage", "stage", &view.stage.name(), stages))
            (forms::select("Core", "thread", &view.thread, threads))
            button { "Show" }
        }
    }
}

fn map(visit: &Visit, view: &View) -> Markup {
    let (here, columns) = (visit.here(), view.columns(view.stage));
    let is_zoomed = visit.query().get("end").is_some();
    let windows = WINDOWS.map(|(words, millis)| {
        (
            words,
            here.clone().without(&["end"]).with("window", words),
            !is_zoomed && millis == view.axis.millis(),
        )
    });
    let spans = [
        ("chosen first", view.is_chosen.then_some(&view.span)),
        ("chosen second", view.other.as_ref()),
    ];
    let marked =
        Vec::from_iter(spans.into_iter().filter_map(|(class, it)| Some((class, it?.time.clone()))));
    let title = format!("{} over time", stages::name(view.stage));
    let body = html! {
        @if columns.iter().all(|it| it.values.is_empty()) {
            (empty(
                "Nothing of this stage was recorded in this time.",
                "It fills in as requests arrive. A slave takes no sends.",
            ))
        } @else {
            (heat_map::draw(&title, &columns, &view.axis, &marked))
        }
        .pager {
            span.muted { "Drag to choose an interval. Drag with Shift to compare it with another." }
            @if view.is_chosen || view.other.is_some() {
                @let time = &view.span.time;
                @let zoomed = here.clone().with("window", format!("{}s", (time.end - time.start).div_ceil(1000)));
                @let zoom = if is_zoomed { ["end", "window"] } else { ["end"; 2] };
                (button(zoomed.with("end", times::date(time.end)), "Zoom in"))
                (button(here.clone().without(&[CHOSEN, OTHER, zoom].concat()), "Clear"))
            }
            (button(Address { path: "/latency.hlog".into(), ..here }, "Save as .hlog"))
        }
    };
    card_with(&title, choices("Window", windows), body)
}

/// All that a drag does can be typed here.
fn interval_fields(visit: &Visit) -> Markup {
    let given = visit.query();
    html! {
        form.filters action="/latency" {
            (forms::hidden(&visit.here().without(&[CHOSEN, OTHER].concat()).query))
            (forms::filter("From", CHOSEN[0], given, "2m or 12:30:05"))
            (forms::filter("To", CHOSEN[1], given, "now"))
            (forms::filter("Compare from", OTHER[0], given, "10m"))
            (forms::filter("Compare to", OTHER[1], given, "8m"))
            button { "Show" }
        }
    }
}

fn intervals(visit: &Visit, view: &View) -> Markup {
    let Span { time, .. } = &view.span;
    let earlier = [Timestamp(time.start.0.saturating_sub(time.end - time.start)), time.start]
        .map(times::date);
    let fixed =
        visit.here().with("from", times::date(time.start)).with("to", times::date(time.end));
    html! {
        (interval_fields(visit))
        p.note {
            (link(fixed.with(OTHER[0], &earlier[0]).with(OTHER[1], &earlier[1]), "Compare with the time before"))
            " · "
            (link(visit.here().without(&OTHER).with(OTHER[0], "start"), "Compare with all since the broker started"))
            " · The console keeps seconds for 5 minutes, tens of seconds for an hour, and 5 minutes for a day."
        }
    }
}

/// Each interval of the chosen time, tagged as by `ringmq latency --hlog`.
pub async fn export(visit: Visit) -> Result<impl IntoResponse, Failure> {
    let view = View::of(&visit).await?.filter(|it| !it.span.intervals.is_empty());
    let view = view.ok_or_else(|| Failure::absent("the console has no histograms of that time"))?;
    let start = view.span.intervals[0].time.start;
    let mut log = IntervalLog::new(Unit::Nanoseconds, start.into());
    for interval in view.span.intervals.chunks(1) {
        let time = &interval[0].time;
        let time = [time.start - start, time.end - time.start].map(Duration::from_millis).into();
        for stage in Stage::ALL.into_iter().filter(|it| it.is_time()) {
            if !log.add_stage(
                time,
                (&view.thread, stage),
                &Interval::sum(interval, &view.thread, stage),
            ) {
                return Err(Failure::invalid(format!(
                    "the core's name cannot be in a tag; choose {ALL_THREADS}"
                )));
            }
        }
        // Compressing them all takes long enough to hold up other pages.
        tokio::task::yield_now().await;
    }
    let file = format!(
        "attachment; filename=\"ringmq-{}.hlog\"",
        times::date(start)[..19].replace(':', "")
    );
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8".into()), (CONTENT_DISPOSITION, file)],
        log.text,
    ))
}
