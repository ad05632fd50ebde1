//! Charts as SVG. Labels are placed in percent and marks are stretched, so a chart fits any width
//! and its text keeps its size.

use std::fmt::Write;
use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};

use super::parts::clock;
use crate::display::format::{grouped, short};
use crate::display::scale::Scale;
use crate::message::Timestamp;

/// Marks are drawn in a square with sides of this length.
pub const SIDE: f64 = 1000.0;
const TIME_STEPS_SECONDS: [u64; 15] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 21_600];
const MAX_TIME_TICKS: u64 = 7;

/// Each label with how far along its axis it is, from 0 to 1.
pub type Ticks = Vec<(f64, String)>;

pub fn ticks(scale: &Scale) -> Ticks {
    scale.ticks().map(|(value, label)| (scale.share(value), label.into())).collect()
}

#[derive(Clone)]
pub struct TimeAxis(pub Range<Timestamp>);

impl TimeAxis {
    pub fn millis(&self) -> u64 {
        (self.0.end - self.0.start).max(1)
    }

    pub fn share(&self, time: Timestamp) -> f64 {
        ((time - self.0.start) as f64 / self.millis() as f64).min(1.0)
    }

    pub fn ticks(&self) -> Ticks {
        let least = self.millis().div_ceil(MAX_TIME_TICKS * 1000);
        let step = TIME_STEPS_SECONDS.into_iter().find(|it| *it >= least).unwrap_or(least) * 1000;
        let times = (self.0.start.0.next_multiple_of(step)..=self.0.end.0).step_by(step as usize);
        let label = |time| clock(time)[..if step < 60_000 { 8 } else { 5 }].into();
        times.map(Timestamp).map(|time| (self.share(time), label(time))).collect()
    }
}

/// `class` gives its height. `marks` are in the square of [`SIDE`], with 0 at the top.
pub fn plot(label: &str, class: &str, (x, y): (&Ticks, &Ticks), marks: Markup) -> Markup {
    let percent = |share: f64| format!("{:.2}%", share * 100.0);
    html! {
        .plot.(class) {
            svg role="img" aria-label=(label) {
                @for (share, words) in y {
                    @let y = percent(1.0 - share);
                    line.grid x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y) dy="4" text-anchor="end" { (words) }
                }
                g.across {
                    @for (share, words) in x {
                        text x=(percent(*share)) y="100%" dy="18" text-anchor="middle" { (words) }
                    }
                }
                svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" { (marks) }
            }
        }
    }
}

/// Points are shares of the two axes. `None` lifts the pen. `pen` is a class of the style sheet.
pub fn line(pen: &str, points: impl IntoIterator<Item = Option<(f64, f64)>>) -> Markup {
    let (mut path, mut is_down) = (String::new(), false);
    for point in points {
        if let Some((x, y)) = point {
            // A point by itself shows as a line of no length, with its round ends.
            let (start, end) = if is_down { ("L", "") } else { ("M", "h0") };
            _ = write!(path, "{start}{:.1} {:.1}{end}", x * SIDE, (1.0 - y) * SIDE);
        }
        is_down = point.is_some();
    }
    html! { path.line.(pen) d=(path) {} }
}

/// A stretch of the time axis. The script shows `tip` while the pointer is over it.
pub fn band(class: &str, axis: &TimeAxis, time: &Range<Timestamp>, tip: Option<String>) -> Markup {
    let [left, right] = [time.start, time.end].map(|it| axis.share(it) * SIDE);
    let [x, width] = [left, right - left].map(|it| format!("{it:.1}"));
    html! { rect class=(class) x=(x) width=(width) height=(SIDE) data-tip=[tip] {} }
}

pub fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { ul.legend { @for (pen, name) in entries { li { span.swatch.(pen) {} (name) } } } }
}

/// Figures over at least the last minute, from zero up. Each series is a pen and a name, and each
/// point has a value for each.
pub fn over_time<const N: usize>(
    label: &str,
    series: [(&str, &str); N],
    points: &[(Timestamp, [f64; N])],
) -> Markup {
    let now = Timestamp::now();
    let start = points.first().map_or(now, |it| it.0).min(now.before(Duration::from_secs(60)));
    let axis = TimeAxis(start..now);
    let values = points.iter().flat_map(|it| it.1);
    let scale = Scale::linear(values.map(|it| it * 1.05), short);
    let marks = html! {
        @for (at, (pen, _)) in series.iter().enumerate() {
            (line(pen, points.iter().map(|(time, all)| Some((axis.share(*time), scale.share(all[at]))))))
        }
        @for pair in points.windows(2) {
            @let figures = series.iter().zip(pair[1].1).map(|((_, name), it)| format!("\n{name}: {}", grouped(it)));
            (band("hit", &axis, &(pair[0].0..pair[1].0), Some(clock(pair[1].0) + &String::from_iter(figures))))
        }
    };
    plot(label, "low", (&axis.ticks(), &ticks(&scale)), marks)
}

/// A tiny line with no axes, from zero up. A change of no more than `noise` counts as level.
pub fn sparkline(values: &[u64], noise: u64) -> Markup {
    let most = values.iter().copied().fold(noise.max(1), u64::max);
    let steps = values.len().max(2) - 1;
    let point =
        |(at, value): (usize, &u64)| Some((at as f64 / steps as f64, *value as f64 / most as f64));
    let words = match values {
        [first, .., last] if last.abs_diff(*first) > noise && first < last => "rising",
        [first, .., last] if last.abs_diff(*first) > noise => "falling",
        _ => "level",
    };
    html! {
        svg.spark viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" role="img" aria-label=(words) {
            (line(words, values.iter().enumerate().map(point)))
        }
    }
}

/// A bar that fills `share` of its cell.
pub fn bar(pen: &str, share: f64) -> Markup {
    let width = format!("{:.1}%", if share > 0.0 { share.clamp(0.01, 1.0) * 100.0 } else { 0.0 });
    html! {
        svg.bar aria-hidden="true" {
            rect.track width="100%" height="100%" rx="3" {}
            rect class=(pen) width=(width) height="100%" rx="3" {}
        }
    }
}
