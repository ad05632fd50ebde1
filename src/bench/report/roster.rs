//! Gives each run the name and the pen by which the whole page knows it.

use super::chart::Pen;
use crate::bench::result::{Results, Run};
use crate::display::format;

pub struct Entry<'a> {
    pub run: &'a Run,
    /// Never empty.
    pub label: &'a str,
    /// The label, and whatever sets this run apart from others that have it.
    pub name: String,
    pub pen: Pen,
    /// Whether its sweep found the knee at this run's rate.
    pub is_knee: bool,
    /// Whether this run has the highest rate of a sweep in which none was too high.
    pub is_below_knee: bool,
}

pub fn entries(results: &[Results]) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for result in results {
        let (knee, is_reached) = match result {
            Results::Run(_) => (None, false),
            Results::Sweep(sweep) => (sweep.knee_messages_per_second, sweep.knee_reached),
        };
        let is_last_good = |run: &Run| knee.is_some() && knee == run.settings.rate;
        entries.extend(result.runs().iter().map(|run| Entry {
            run,
            label: if run.label.is_empty() { "unnamed" } else { &run.label },
            name: String::new(),
            pen: Pen::new(0, 0),
            is_knee: is_reached && is_last_good(run),
            is_below_knee: !is_reached && is_last_good(run),
        }));
    }
    assign_names(&mut entries);
    assign_pens(&mut entries);
    entries
}

/// Each label once, in order of appearance.
pub fn labels<'a>(entries: &[Entry<'a>]) -> Vec<&'a str> {
    distinct(entries.iter().map(|entry| entry.label))
}

pub fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

pub fn mode(run: &Run) -> String {
    match run.settings.rate {
        _ if run.settings.connections == 0 && run.replay.is_some() => "replay".into(),
        Some(rate) => format!("{}/s", format::short(rate as f64)),
        None => "peak".into(),
    }
}

pub fn size(run: &Run) -> String {
    format::bytes(run.settings.size as f64)
}

fn assign_names(entries: &mut [Entry]) {
    let describe = |entry: &Entry| {
        let mut name = entry.label.to_owned();
        for feature in [mode, size] {
            let own = feature(entry.run);
            if entries.iter().any(|other| other.label == entry.label && feature(other.run) != own) {
                name = format!("{name} · {own}");
            }
        }
        name
    };
    let names: Vec<_> = entries.iter().map(describe).collect();
    for (at, (entry, name)) in entries.iter_mut().zip(&names).enumerate() {
        let uses = |names: &[String]| names.iter().filter(|other| *other == name).count();
        entry.name = match uses(&names) {
            1 => name.clone(),
            _ => format!("{name} #{}", uses(&names[..=at])),
        };
    }
}

/// Runs with one label share a hue, unless there is no other label to tell them from.
fn assign_pens(entries: &mut [Entry]) {
    let labels = labels(entries);
    let mut uses = [0; Pen::HUES];
    for (at, entry) in entries.iter_mut().enumerate() {
        let label = labels.iter().position(|label| *label == entry.label);
        let hue = label.filter(|_| labels.len() > 1).unwrap_or(at) % Pen::HUES;
        entry.pen = Pen::new(hue, uses[hue]);
        uses[hue] += 1;
    }
}
