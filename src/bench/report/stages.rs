//! Where the p99 went: the broker's own stages beside what the client saw.

use maud::{Markup, html};

use super::roster::Entry;
use crate::display::format::{self, ABSENT};
use crate::metrics::Stage;

pub fn table(entries: &[Entry]) -> Markup {
    let p99 =
        |entry: &Entry, stage| Some(entry.run.broker.stages_ns.get(&stage)?.p99 as f64 / 1000.0);
    let entries = Vec::from_iter(entries.iter().filter(|entry| p99(entry, Stage::Send).is_some()));
    let is_used = |stage: &Stage| entries.iter().any(|entry| p99(entry, *stage).is_some());
    let stages = Vec::from_iter(Stage::OF_SEND.into_iter().filter(is_used));
    html! {
        @if !entries.is_empty() {
            section.card #stages {
                h2 { "Where the p99 went" }
                table {
                    thead { tr {
                        th.text { "Run" }
                        @for stage in &stages { th.text { (stage.name()) } }
                        th.text.first { "In the broker" }
                        th.text { "At the client" }
                    } }
                    tbody { @for entry in &entries {
                        @let seen = entry.run.ack_us.as_ref().map(|ack| ack.figures.p99 as f64);
                        @let inside = p99(entry, Stage::Send);
                        @let whole = seen.unwrap_or(0.0).max(inside.unwrap_or(0.0)).max(1.0);
                        tr {
                            th.text scope="row" { .label { (entry.pen.swatch()) (entry.name) } }
                            @for stage in &stages { td.text { (bar(p99(entry, *stage), whole)) } }
                            td.text.first { (bar(inside, whole)) }
                            td.text { (bar(seen, whole)) }
                        }
                    } }
                }
                p.note {
                    "Each stage has its own slowest 1%, so the stages need not add up. What the \
                     client saw beyond the broker was spent in the network, in socket buffers or \
                     in the load generator."
                }
            }
        }
    }
}

fn bar(micros: Option<f64>, whole: f64) -> Markup {
    let Some(micros) = micros else { return html! { (ABSENT) } };
    let percent = (micros / whole * 100.0).min(100.0).round();
    html! { .bar style={ "--share:" (percent) "%" } { (format::micros(micros)) } }
}
