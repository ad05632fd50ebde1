//! Turns results into one HTML page that needs no script and no network.

mod chart;
mod details;
mod differences;
mod plots;
mod roster;
mod stages;
mod summary;
#[cfg(test)]
mod tests;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::result::Results;
use crate::display::format;
use roster::Entry;

const TITLE: &str = "RingMQ benchmark report";

/// The page for these runs and sweeps, in the order given.
pub fn render(results: &[Results]) -> String {
    let entries = roster::entries(results);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (TITLE) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { h1 { (TITLE) } p { (subtitle(&entries)) } }
                @if !entries.is_empty() {
                    (plots::against_rate(&entries))
                    (summary::table(&entries))
                    @if let [base, new] = results { (differences::tables(base, new)) }
                    (stages::table(&entries))
                    (plots::percentiles(&entries))
                    (plots::throughput(&entries))
                    (plots::p99_over_time(&entries))
                    (details::warnings(&entries))
                    (details::facts(&entries))
                }
            }
        }
    };
    page.into_string()
}

/// Names the machine and the day only where all runs agree on them.
fn subtitle(entries: &[Entry]) -> Markup {
    let shared = |fact: fn(&Entry) -> Option<String>| {
        let first = fact(entries.first()?)?;
        entries.iter().all(|entry| fact(entry).as_ref() == Some(&first)).then_some(first)
    };
    let parts = [
        Some(format::plural(entries.len(), "run")),
        shared(|entry| format::known(&entry.run.hardware.cpu)),
        shared(|entry| {
            let cpus = entry.run.hardware.cpus;
            (cpus > 0).then(|| format::plural(cpus, "CPU"))
        }),
        shared(|entry| format::day(&entry.run.started_at)),
    ];
    let warnings = entries.iter().map(|entry| entry.run.warnings.len()).sum();
    html! {
        (parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
        @if warnings > 0 { " · " a href="#warnings" { (format::plural(warnings, "warning")) } }
    }
}
