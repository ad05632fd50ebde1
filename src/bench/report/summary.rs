//! The table of headline figures, with a row for each run.

use maud::{Markup, html};

use super::plots::{ACK, END_TO_END, Side};
use super::roster::{self, Entry};
use crate::bench::result::{Faults, Latency};
use crate::display::format::{self, ABSENT};

const PERCENTILES: [&str; 4] = ["p50", "p99", "p99.9", "max"];

/// Has only the groups of columns that some run has figures for.
pub fn table(entries: &[Entry]) -> Markup {
    let mut sides = vec![("Acknowledgement", ACK), ("End to end", END_TO_END)];
    sides.retain(|(_, side)| entries.iter().any(|entry| side(entry.run).is_some()));
    let cpu = entries.iter().any(|entry| entry.run.broker.cpu_us_per_message.is_some());
    html! {
        section.card.summary {
            table {
                (head(&sides, cpu))
                tbody { @for entry in entries { (row(entry, &sides, cpu)) } }
            }
        }
    }
}

fn head(sides: &[(&str, Side)], cpu: bool) -> Markup {
    html! {
        thead {
            tr {
                th.text rowspan="2" { "Run" }
                th.text rowspan="2" { "Mode" }
                th rowspan="2" { "Size" }
                th rowspan="2" { "msg/s" }
                @for (title, _) in sides { th.group colspan="4" { (title) } }
                @if cpu { th.first rowspan="2" { "CPU" br; "per msg" } }
                th.first rowspan="2" title="Errors / lost / duplicates / reordered" {
                    "Errors / lost /" br; "dup. / reord."
                }
            }
            tr {
                @for _ in sides {
                    @for (at, name) in PERCENTILES.iter().enumerate() {
                        th.first[at == 0] { (name) }
                    }
                }
            }
        }
    }
}

fn row(entry: &Entry, sides: &[(&str, Side)], cpu: bool) -> Markup {
    let run = entry.run;
    let Faults { errors, lost, duplicates, reordered, .. } = run.faults;
    html! {
        tr {
            th.text scope="row" title=(entry.name) { .label { (entry.pen.swatch()) (entry.label) } }
            td.text { (roster::mode(run)) @if entry.is_knee { " " span.tag { "knee" } } }
            td { (roster::size(run)) }
            td.rate { (format::grouped(run.messages_per_second)) }
            @for (_, side) in sides { (latency(side(run))) }
            @if cpu {
                td.first { (run.broker.cpu_us_per_message.map_or(ABSENT.into(), format::micros)) }
            }
            td.first.faults {
                @for (at, count) in [errors, lost, duplicates, reordered].into_iter().enumerate() {
                    @if at > 0 { " / " }
                    @if count == 0 { "0" } @else { strong { (format::short(count as f64)) } }
                }
            }
        }
    }
}

fn latency(latency: Option<&Latency>) -> Markup {
    let cells = latency.map_or([ABSENT; 4].map(String::from), |Latency { figures, .. }| {
        [figures.p50, figures.p99, figures.p999, figures.max].map(|us| format::micros(us as f64))
    });
    html! { @for (at, cell) in cells.iter().enumerate() { td.first[at == 0] { (cell) } } }
}
