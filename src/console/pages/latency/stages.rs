//! The figures of an interval, by stage and by core.

use maud::{Markup, html};

use super::view::View;
use crate::console::html::chart::bar;
use crate::console::html::listing::table;
use crate::console::html::parts::*;
use crate::console::visit::Visit;
use crate::metrics::{ALL_THREADS, Distribution, Stage};

/// A p99 that differs by less than this factor is noise.
const NOTABLE: f64 = 1.25;

pub fn name(stage: Stage) -> String {
    let name = stage.name().replace('_', " ");
    name[..1].to_uppercase() + &name[1..]
}

/// What the time of a stage is spent on, and where to look if it is long.
fn explain(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Send => ("From the read of a send to its reply", ""),
        Stage::Parse => {
            ("Reading and checking it", "Messages are large, or a core has too many connections.")
        }
        Stage::Ring => (
            "Waiting for the log to take it",
            "The log is busy with earlier writes, or shares its core.",
        ),
        Stage::Write => (
            "Writing it to the disk",
            "The disk sets this, and `ringmq doctor` measures the disk by itself.",
        ),
        Stage::Slave => {
            ("Waiting for a slave to have it", "The network and the slave's disk set this.")
        }
        Stage::Reply => {
            ("Getting the reply out", "The connection's core is busy, or was kept from running.")
        }
        Stage::Index => ("From the commit until pulls can see it", ""),
        Stage::Sync => ("One sync of the log", ""),
        Stage::Pull => ("A pull from memory", ""),
        Stage::DiskPull => ("A pull from the disk", ""),
        _ => ("One turn of a core's loop", ""),
    }
}

/// One stage of one core, or of all.
struct Row {
    own: Option<Distribution>,
    other: Option<Distribution>,
}

impl Row {
    fn of(view: &View, thread: &str, stage: Stage) -> Self {
        let other = view.other.as_ref().and_then(|it| Distribution::of(&it.sum(thread, stage)));
        Self { own: Distribution::of(&view.span.sum(thread, stage)), other }
    }

    fn is_used(&self) -> bool {
        self.own.is_some() || self.other.is_some()
    }

    fn p99(&self) -> u64 {
        self.own.as_ref().map_or(0, |it| it.p99)
    }

    fn cells(&self, name: Markup, pen: &str, longest: u64, last: Markup) -> [Markup; 8] {
        let at = |figure: fn(&Distribution) -> u64| {
            self.own.as_ref().map_or_else(absent, |it| html! { (nanos(figure(it) as f64)) })
        };
        let bar = bar(pen, self.p99() as f64 / longest.max(1) as f64);
        let count = count(self.own.as_ref().map_or(0, |it| it.count));
        [
            name,
            count,
            at(|it| it.p50),
            html! { b { (at(|it| it.p99)) } },
            bar,
            at(|it| it.p999),
            at(|it| it.max),
            last,
        ]
    }

    /// The other interval's p99, and how this one differs.
    fn comparison(&self) -> Markup {
        let Some(other) = &self.other else { return absent() };
        let ratio = self.own.as_ref().map(|it| it.p99.max(1) as f64 / other.p99.max(1) as f64);
        html! {
            @match ratio {
                Some(ratio) if ratio >= NOTABLE => (badge(Tone::Bad, &format!("{ratio:.1}× slower"))),
                Some(ratio) if ratio <= 1.0 / NOTABLE => (badge(Tone::Good, &format!("{:.1}× faster", 1.0 / ratio))),
                Some(_) => (badge(Tone::Plain, "much the same")),
                None => {}
            }
            span.muted { " against " (nanos(other.p99 as f64)) }
        }
    }
}

fn headings<'a>(view: &View, first: &'a str, usual: &'a str) -> [&'a str; 8] {
    let last = if view.other.is_some() { "p99 beside the other interval's" } else { usual };
    [first, ">Count?", ">p50", ">p99", "?", ">p99.9?", ">Max?", last]
}

pub fn split(visit: &Visit, view: &View) -> Markup {
    let others = Stage::ALL.into_iter().filter(|it| it.is_time() && *it > Stage::Send);
    let stages = [Stage::Send].into_iter().chain(Stage::OF_SEND).chain(others);
    let rows = Vec::from_iter(
        stages.map(|it| (it, Row::of(view, &view.thread, it))).filter(|it| it.1.is_used()),
    );
    let longest = rows.iter().map(|it| it.1.p99()).max().unwrap_or(0);
    let cells = rows.iter().map(|(stage, row)| {
        let is_part = Stage::OF_SEND.contains(stage);
        let address = visit.here().with("stage", stage.name());
        let words = html! { @if is_part { span.muted { "↳ " } } (link(address, &name(*stage))) };
        let last = if view.other.is_some() {
            row.comparison()
        } else {
            html! { span.muted { (explain(*stage).0) } }
        };
        row.cells(
            words,
            &if *stage <= Stage::Send { stage.name() } else { "level".into() },
            longest,
            last,
        )
    });
    let body = match rows.is_empty() {
        true => {
            empty("Nothing was recorded in this interval.", "Choose another, or wait for requests.")
        }
        false => html! { (verdict(&rows)) (table(headings(view, "Stage", "What it is?"), cells)) },
    };
    card_with("By stage", intervals(view), body)
}

fn intervals(view: &View) -> Markup {
    html! {
        ul.legend {
            li { @if view.is_chosen || view.other.is_some() { span.swatch.first {} } (view.span.label()) }
            @if let Some(other) = &view.other { li { span.swatch.second {} "the other: " (other.label()) } }
        }
    }
}

/// Percentiles do not add up, so this names the longest part, and gives it no share.
fn verdict(rows: &[(Stage, Row)]) -> Markup {
    let send = rows.iter().find(|it| it.0 == Stage::Send && it.1.own.is_some());
    let longest =
        rows.iter().filter(|it| Stage::OF_SEND.contains(&it.0)).max_by_key(|it| it.1.p99());
    let Some(((_, send), (stage, part))) = send.zip(longest) else { return html! {} };
    html! {
        p #verdict {
            "The p99 of a send is " b { (nanos(send.p99() as f64)) } ". Its longest stage is "
            b { (stage.name()) } ", with a p99 of " (nanos(part.p99() as f64)) ". "
            span.muted { (prose(explain(*stage).1)) }
        }
    }
}

pub fn by_thread(visit: &Visit, view: &View) -> Markup {
    let threads = view.threads.iter().filter(|it| *it != ALL_THREADS);
    let mut rows = Vec::from_iter(
        threads.map(|it| (it, Row::of(view, it, view.stage))).filter(|it| it.1.is_used()),
    );
    rows.sort_by_key(|(name, _)| (name.len(), *name));
    let longest = rows.iter().map(|it| it.1.p99()).max().unwrap_or(0);
    let cells = rows.iter().map(|(thread, row)| {
        let turn = Distribution::of(&view.span.sum(thread, Stage::Turn));
        let turn = turn.map_or_else(absent, |it| html! { (nanos(it.max as f64)) });
        let last = if view.other.is_some() { row.comparison() } else { turn };
        row.cells(link(visit.here().with("thread", thread), thread), "first", longest, last)
    });
    let body = match rows.is_empty() {
        true => empty("No core has recorded this stage in this interval.", "Choose another stage."),
        false => table(headings(view, "Core", ">Longest turn of its loop?"), cells),
    };
    card(&format!("{} by core", name(view.stage)), body)
}
