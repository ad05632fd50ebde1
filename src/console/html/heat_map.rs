//! A heat map of latency over time: a column for each interval, and in it a cell for each band.
//!
//! Both the bands and the shades are logarithmic, so one slow request shows beside a million quick ones.

use std::fmt::Write;
use std::ops::Range;

use maud::{Markup, html};

use super::chart::{self, SIDE, TimeAxis};
use super::parts::{clock, nanos};
use crate::display::format::{short, thousands};
use crate::display::scale::Scale;
use crate::message::Timestamp;
use crate::metrics::Histogram;

const BANDS: usize = 56;
/// The style sheet has a class for each.
const SHADES: usize = 10;

pub struct Column {
    pub time: Range<Timestamp>,
    pub values: Histogram,
}

/// A line through a percentile of each column. It breaks where nothing was recorded.
pub fn percentile_line(
    pen: &str,
    columns: &[Column],
    quantile: f64,
    axes: (&TimeAxis, &Scale),
) -> Markup {
    let mut points = Vec::new();
    for (at, Column { time, values }) in columns.iter().enumerate() {
        if at > 0 && columns[at - 1].time.end < time.start {
            points.push(None);
        }
        let x = (axes.0.share(time.start) + axes.0.share(time.end)) / 2.0;
        let y = || axes.1.share(values.value_at_quantile(quantile) as f64);
        points.push((!values.is_empty()).then(|| (x, y())));
    }
    chart::line(pen, points)
}

/// `chosen` are stretches of time to mark, each with its class.
pub fn draw(
    label: &str,
    columns: &[Column],
    axis: &TimeAxis,
    chosen: &[(&str, Range<Timestamp>)],
) -> Markup {
    let used = columns.iter().map(|it| &it.values).filter(|it| !it.is_empty());
    let scale = Scale::log(used.flat_map(|it| [it.min() as f64, it.max() as f64]), nanos);
    let rates = Vec::from_iter(columns.iter().map(|it| rates(it, &scale)));
    let present = rates.iter().flatten().copied().filter(|it| *it > 0.0);
    let (least, most) =
        present.fold((1.0, 1.0), |(least, most): (f64, f64), it| (least.min(it), most.max(it)));
    let mut paths = [const { String::new() }; SHADES];
    for (column, rates) in columns.iter().zip(&rates) {
        let [left, right] = [column.time.start, column.time.end].map(|it| axis.share(it) * SIDE);
        for (band, rate) in rates.iter().enumerate().filter(|(_, rate)| **rate > 0.0) {
            let heat = (rate / least).ln() / (most / least).ln().max(1.0);
            let [bottom, top] = [band, band + 1].map(|it| SIDE * (1.0 - it as f64 / BANDS as f64));
            let path = &mut paths[((heat * SHADES as f64) as usize).min(SHADES - 1)];
            _ = write!(path, "M{left:.0} {top:.0}H{right:.0}V{bottom:.0}H{left:.0}z");
        }
    }
    let marks = html! {
        @for (shade, path) in paths.iter().enumerate() { path.cells.{ "heat" (shade) } d=(path) {} }
        (percentile_line("halo", columns, 0.99, (axis, &scale)))
        (percentile_line("p99", columns, 0.99, (axis, &scale)))
        g { @for (class, time) in chosen { (chart::band(class, axis, time, None)) } }
        g { @for column in columns { (chart::band("hit", axis, &column.time, Some(tip(column)))) } }
    };
    html! {
        #heat-map data-from=(axis.0.start.0) data-to=(axis.0.end.0) {
            (chart::plot(label, "tall", (&axis.ticks(), &chart::ticks(&scale)), marks))
        }
        ul.legend {
            li { span.swatch.p99 {} "p99" }
            li {
                (short(least))
                span.shades { @for shade in 0..SHADES { span.{ "heat" (shade) } {} } }
                (short(most)) " a second"
            }
        }
    }
}

/// How many a second fall into each band.
fn rates(Column { time, values }: &Column, scale: &Scale) -> [f64; BANDS] {
    let (mut rates, seconds) = ([0.0; BANDS], (time.end - time.start).max(1) as f64 / 1000.0);
    for bucket in values.iter_recorded() {
        let band = (scale.share(bucket.value_iterated_to() as f64) * BANDS as f64) as usize;
        rates[band.min(BANDS - 1)] += bucket.count_at_value() as f64 / seconds;
    }
    rates
}

fn tip(Column { time, values }: &Column) -> String {
    let mut tip =
        format!("{}–{}\ncount: {}", clock(time.start), clock(time.end), thousands(values.len()));
    for (name, quantile) in
        [("p50", 0.5), ("p99", 0.99), ("max", 1.0)].iter().filter(|_| !values.is_empty())
    {
        _ = write!(tip, "\n{name}: {}", nanos(values.value_at_quantile(*quantile) as f64));
    }
    tip
}
