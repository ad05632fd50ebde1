//! Warnings, and the conditions under which the runs were made.

use maud::{Markup, html};

use super::roster::{self, Entry};
use crate::bench::result::Run;
use crate::display::format::{self, bytes, grouped, known, seconds};

/// A heading, and how to read its value from a run that has one.
type Fact = (&'static str, fn(&Run) -> Option<String>);

const HARDWARE: &[Fact] = &[
    ("Processor", |run| known(&run.hardware.cpu)),
    ("CPUs", |run| Some(run.hardware.cpus.to_string())),
    ("Memory", |run| Some(bytes(run.hardware.memory_bytes as f64))),
    ("Kernel", |run| known(&run.hardware.kernel)),
    ("Version", |run| known(&run.version)),
    ("I/O", |run| run.generator_io.clone()),
    ("Date", |run| format::day(&run.started_at)),
];

const BROKER: &[Fact] = &[
    ("Addresses", |run| known(&run.broker.addresses.join(", "))),
    ("Version", |run| run.broker.version.clone()),
    ("Replication", |run| run.broker.replication.clone()),
    ("I/O", |run| run.broker.io.clone()),
    ("Flush", |run| run.broker.flush.clone()),
    ("Durable", |run| run.broker.durable.map(|durable| if durable { "yes" } else { "no" }.into())),
    ("File system", |run| run.broker.file_system.clone()),
    ("Cores", |run| run.broker.cores.clone()),
    ("Retention", |run| Some(bytes(run.broker.retention_bytes? as f64))),
    ("Peak memory", |run| Some(bytes(run.broker.peak_resident_bytes? as f64))),
    ("Replayed", |run| Some(bytes(run.replay.as_ref()?.bytes_per_second) + "/s")),
];

const SETTINGS: &[Fact] = &[
    ("Name server", |run| known(&run.settings.namesrv)),
    ("Batch", |run| Some(run.settings.batch.to_string())),
    ("Topic", |run| run.settings.topic.clone()),
    ("Topics", |run| Some(grouped(run.settings.topics.into()))),
    ("Queues", |run| Some(grouped(run.settings.queues.into()))),
    ("Connections", |run| Some(run.settings.connections.to_string())),
    ("Protocol", |run| Some(run.settings.protocol().into())),
    ("Consumers by POP", |run| run.settings.pop.map(|it| it.to_string())),
    ("In flight", |run| Some(run.settings.in_flight.to_string())),
    ("Groups", |run| Some(run.settings.groups.to_string())),
    ("Threads", |run| Some(run.settings.threads.to_string())),
    ("Pinned to", |run| {
        let cores = run.settings.cores.as_ref()?.iter().map(usize::to_string);
        known(&cores.collect::<Vec<_>>().join(", "))
    }),
    ("Warm-up", |run| Some(seconds(run.settings.warmup_seconds))),
    ("Duration", |run| run.settings.duration_seconds.map(seconds)),
    ("Messages", |run| Some(grouped(run.settings.messages? as f64))),
    ("Replay of", |run| run.settings.replay.clone()),
    ("Replay limit", |run| Some(bytes(run.settings.replay_bytes_per_second? as f64) + "/s")),
];

pub fn warnings(entries: &[Entry]) -> Markup {
    html! {
        @if entries.iter().any(|entry| !entry.run.warnings.is_empty()) {
            section.card #warnings {
                h2 { "Warnings" }
                ul {
                    @for entry in entries {
                        @for warning in &entry.run.warnings {
                            li { strong { (entry.name) ": " } (warning) }
                        }
                    }
                }
            }
        }
    }
}

pub fn facts(entries: &[Entry]) -> Markup {
    let cards = [("Load generator", HARDWARE), ("Broker", BROKER), ("Settings", SETTINGS)];
    html! {
        .facts {
            @for (title, facts) in cards {
                section.card {
                    h2 { (title) }
                    dl { @for fact in facts { (values(entries, fact)) } }
                }
            }
        }
    }
}

/// Each value of a fact once and, where runs differ, whose it is.
fn values(entries: &[Entry], (heading, read): &Fact) -> Markup {
    let values = roster::distinct(entries.iter().filter_map(|entry| read(entry.run)));
    html! {
        @if !values.is_empty() { dt { (heading) } }
        @for value in &values {
            @let has_it = |entry: &Entry| read(entry.run).as_ref() == Some(value);
            dd {
                (value)
                @if !entries.iter().all(has_it) { " " small { (owners(entries, has_it)) } }
            }
        }
    }
}

/// Names the chosen runs, by their label alone where that is enough.
fn owners(entries: &[Entry], chosen: impl Fn(&Entry) -> bool) -> String {
    const MAX_NAMES: usize = 4;
    let names = roster::distinct(entries.iter().filter(|entry| chosen(entry)).map(|entry| {
        let whole_label = entries.iter().filter(|other| other.label == entry.label).all(&chosen);
        if whole_label { entry.label } else { &entry.name }
    }));
    match names.split_at_checked(MAX_NAMES) {
        Some((shown, rest @ [_, ..])) => {
            format!("{} and {}", shown.join(", "), format::plural(rest.len(), "other"))
        }
        _ => names.join(", "),
    }
}
