//! Chooses what the charts show. Each row has the producers' side on the left and the consumers'
//! on the right, on the same axes.

use maud::{Markup, html};

use super::chart::{self, Axes, Line, Pen};
use super::roster::{self, Entry};
use crate::bench::result::{Interval, Latency, Run};
use crate::display::format;
use crate::display::scale::{self, NINES, Scale};
use crate::metrics::Distribution;

/// Rates further apart than this would crowd one end of a linear axis.
const MAX_LINEAR_RATIO: f64 = 25.0;
/// Keeps a steady rate off the chart's upper edge.
const HEADROOM: f64 = 1.05;

const HEIGHT_PIXELS: f64 = 264.0;
/// Under a table of a few runs, the first screen has room for taller percentile charts.
const TALL_PIXELS: f64 = 350.0;
const FEW_RUNS: usize = 7;

pub type Side = fn(&Run) -> Option<&Latency>;
pub const ACK: Side = |run| run.ack_us.as_ref();
pub const END_TO_END: Side = |run| run.end_to_end_us.as_ref();

pub fn percentiles(entries: &[Entry]) -> Markup {
    let lines = |side: Side| {
        let line = |entry: &Entry| {
            Some(Line::new(&entry.name, entry.pen, curve(side(entry.run)?).into_iter()))
        };
        entries.iter().filter_map(line).collect()
    };
    let row = Row::new([
        ("Acknowledgement latency", lines(ACK)),
        ("End-to-end latency", lines(END_TO_END)),
    ]);
    let y = Scale::log(row.ys(), format::micros);
    let height = if entries.len() <= FEW_RUNS { TALL_PIXELS } else { HEIGHT_PIXELS };
    row.draw(&Axes { x: Scale::percentiles(), x_title: "Percentile", y, height })
}

/// The part of the curve that the axis shows, in nines and microseconds.
fn curve(latency: &Latency) -> Vec<(f64, f64)> {
    // A thousand samples say nothing beyond three nines, so their curve ends there.
    let end = (latency.figures.count as f64).log10().clamp(NINES.0, NINES.1);
    let points = latency.curve.iter().map(|&(quantile, us)| (scale::nines(quantile), us as f64));
    let inner = points.filter(|&(nines, _)| NINES.0 < nines && nines < end);
    let Distribution { p50, p99999, .. } = latency.figures;
    [(NINES.0, p50 as f64)].into_iter().chain(inner).chain([(end, p99999 as f64)]).collect()
}

pub fn throughput(entries: &[Entry]) -> Markup {
    let lines = |rate: fn(&Interval) -> f64| {
        let mut lines = timelines(entries, |interval| Some(rate(interval)));
        lines.retain(|line| line.points.iter().any(|&(_, rate)| rate > 0.0));
        lines
    };
    let row = Row::new([
        ("Messages acknowledged a second", lines(|interval| interval.messages_per_second)),
        ("Messages consumed a second, by each group", lines(|at| at.consumed_per_second)),
    ]);
    row.draw_over_time(Scale::linear(row.ys().map(|rate| rate * HEADROOM), format::short))
}

pub fn p99_over_time(entries: &[Entry]) -> Markup {
    let lines = |p99: fn(&Interval) -> Option<u64>| {
        timelines(entries, |interval| p99(interval).map(|us| us as f64))
    };
    let row = Row::new([
        ("Acknowledgement p99 over time", lines(|interval| interval.ack_p99_us)),
        ("End-to-end p99 over time", lines(|interval| interval.end_to_end_p99_us)),
    ]);
    row.draw_over_time(Scale::log(row.ys(), format::micros))
}

fn timelines(entries: &[Entry], figure: impl Fn(&Interval) -> Option<f64>) -> Vec<Line> {
    let point = |interval: &Interval| Some((interval.second, figure(interval)?));
    let line = |entry: &Entry| {
        Line::new(&entry.name, entry.pen, entry.run.timeline.iter().filter_map(point))
    };
    entries.iter().map(line).collect()
}

pub fn against_rate(entries: &[Entry]) -> Markup {
    let lines = |side: Side| {
        let labels = roster::labels(entries).into_iter().enumerate();
        labels.flat_map(|(at, label)| rate_lines(entries, label, at, side)).collect()
    };
    let row = Row::new([
        ("Acknowledgement latency against rate", lines(ACK)),
        ("End-to-end latency against rate", lines(END_TO_END)),
    ]);
    let (low, high) = scale::extent(row.xs());
    let x_scale = if high / low > MAX_LINEAR_RATIO { Scale::log } else { Scale::linear };
    let (x, y) = (x_scale(row.xs(), format::short), Scale::log(row.ys(), format::micros));
    html! {
        (row.draw(&Axes { x, x_title: "Messages offered a second", y, height: TALL_PIXELS }))
        @for entry in entries.iter().filter(|entry| entry.is_below_knee) {
            p.note { (entry.label) ": the knee was not reached at " (roster::mode(entry.run)) "." }
        }
    }
}

/// The p99 and the p50 of the `at`th label, if it has several fixed rates.
fn rate_lines(entries: &[Entry], label: &str, at: usize, side: Side) -> Vec<Line> {
    let mut steps: Vec<_> = entries
        .iter()
        .filter(|entry| entry.label == label)
        .filter_map(|entry| {
            Some((entry.run.settings.rate?, &side(entry.run)?.figures, entry.is_knee))
        })
        .collect();
    steps.sort_by_key(|&(rate, ..)| rate);
    if steps.iter().all(|&(rate, ..)| rate == steps[0].0) {
        return Vec::new();
    }
    let line = |percentile: &str, pen: Pen, us: fn(&Distribution) -> u64| {
        let points = steps.iter().map(|&(rate, figures, _)| (rate as f64, us(figures) as f64));
        Line { dotted: true, ..Line::new(&format!("{label} · {percentile}"), pen, points) }
    };
    let pen = Pen::new(at, at / Pen::HUES);
    let mut p99 = line("p99", pen, |figures| figures.p99);
    let knees = steps.iter().filter(|&&(.., is_knee)| is_knee);
    p99.knees = knees.map(|&(rate, figures, _)| (rate as f64, figures.p99 as f64)).collect();
    vec![p99, line("p50", pen.dashed(), |figures| figures.p50)]
}

/// Charts that stand side by side over one legend, each with its title.
struct Row(Vec<(&'static str, Vec<Line>)>);

impl Row {
    /// Leaves out lines without points, and charts without lines.
    fn new(charts: [(&'static str, Vec<Line>); 2]) -> Self {
        let mut charts = Vec::from(charts);
        charts.retain_mut(|(_, lines)| {
            lines.retain(|line| !line.points.is_empty());
            !lines.is_empty()
        });
        Self(charts)
    }

    fn lines(&self) -> impl Iterator<Item = &Line> {
        self.0.iter().flat_map(|(_, lines)| lines)
    }

    fn xs(&self) -> impl Iterator<Item = f64> {
        self.lines().flat_map(|line| &line.points).map(|&(x, _)| x)
    }

    fn ys(&self) -> impl Iterator<Item = f64> {
        self.lines().flat_map(|line| &line.points).map(|&(_, y)| y)
    }

    fn draw_over_time(&self, y: Scale) -> Markup {
        let x = Scale::linear(self.xs(), format::seconds);
        self.draw(&Axes { x, x_title: "Time since the warm-up", y, height: HEIGHT_PIXELS })
    }

    fn draw(&self, axes: &Axes) -> Markup {
        let keys = roster::distinct(self.lines().map(|line| (line.pen, &line.name)));
        let knees = self.lines().flat_map(|line| line.knees.iter().map(|knee| (line.pen, knee.0)));
        html! {
            @if !self.0.is_empty() {
                section.card {
                    .charts {
                        @for (title, lines) in &self.0 {
                            (chart::draw(title, axes, lines, self.0.len()))
                        }
                    }
                    ul.legend {
                        @for (pen, name) in keys { li { (pen.swatch()) (name) } }
                        @for (pen, rate) in roster::distinct(knees) {
                            li { (pen.ring_swatch()) "knee at " (format::short(rate)) "/s" }
                        }
                    }
                }
            }
        }
    }
}
