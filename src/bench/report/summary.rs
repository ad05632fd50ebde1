//! The table of headline figures, with a row for each run.

use maud::{Markup, html};

use super::roster::{self, Entry};
use crate::bench::format::{self, ABSENT};
use crate::bench::result::{Faults, Latency};

const PERCENTILES: [&str; 4] = ["p50", "p99", "p99.9", "max"];

/// The groups of columns that some run has figures for.
#[derive(Clone, Copy)]
struct Columns {
    ack: bool,
    end_to_end: bool,
    cpu: bool,
}

pub fn table(entries: &[Entry]) -> Markup {
    let runs = || entries.iter().map(|entry| entry.run);
    let columns = Columns {
        ack: runs().any(|run| run.ack_us.is_some()),
        end_to_end: runs().any(|run| run.end_to_end_us.is_some()),
        cpu: runs().any(|run| run.broker.cpu_us_per_message.is_some()),
    };
    html! {
        section.card.summary {
            table {
                (head(columns))
                tbody { @for entry in entries { (row(entry, columns)) } }
            }
        }
    }
}

fn head(Columns { ack, end_to_end, cpu }: Columns) -> Markup {
    html! {
        thead {
            tr {
                th.text rowspan="2" { "Run" }
                th.text rowspan="2" { "Mode" }
                th rowspan="2" { "Size" }
                th rowspan="2" { "msg/s" }
                @if ack { th.group colspan="4" { "Acknowledgement" } }
                @if end_to_end { th.group colspan="4" { "End to end" } }
                @if cpu { th.first rowspan="2" { "CPU" br; "per msg" } }
                th.first rowspan="2" title="Errors / lost / duplicates / reordered" {
                    "Errors / lost /" br; "dup. / reord."
                }
            }
            tr {
                @for _ in 0..usize::from(ack) + usize::from(end_to_end) {
                    @for (at, name) in PERCENTILES.iter().enumerate() {
                        th.first[at == 0] { (name) }
                    }
                }
            }
        }
    }
}

fn row(entry: &Entry, columns: Columns) -> Markup {
    let run = entry.run;
    let Faults { errors, lost, duplicates, reordered, .. } = run.faults;
    html! {
        tr {
            th.text scope="row" title=(entry.name) { .label { (entry.pen.swatch()) (entry.label) } }
            td.text { (roster::mode(run)) @if entry.is_knee { " " span.tag { "knee" } } }
            td { (roster::size(run)) }
            td.rate { (format::grouped(run.messages_per_second)) }
            @if columns.ack { (latency(run.ack_us.as_ref())) }
            @if columns.end_to_end { (latency(run.end_to_end_us.as_ref())) }
            @if columns.cpu {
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
