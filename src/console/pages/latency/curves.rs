//! The percentile curves, and each stage's p99 over time.

use maud::{Markup, html};

use super::stages::name;
use super::view::View;
use crate::console::html::chart::{legend, line, plot, ticks};
use crate::console::html::heat_map::percentile_line;
use crate::console::html::parts::{card, empty, nanos};
use crate::display::scale::{NINES, Scale};
use crate::metrics::{Histogram, Stage};

const POINTS_PER_NINE: f64 = 16.0;

/// In nines and nanoseconds. A thousand samples say nothing beyond three nines, so their curve ends there.
fn curve(values: &Histogram) -> Vec<(f64, f64)> {
    let end = (values.len() as f64).log10().clamp(NINES.0, NINES.1);
    let steps =
        (0..).map(|step| NINES.0 + f64::from(step) / POINTS_PER_NINE).take_while(|it| *it < end);
    let point = |nines: f64| (nines, values.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64);
    steps.chain([end]).map(point).collect()
}

/// Of the two intervals, or else of a send and its stages.
pub fn percentiles(view: &View) -> Markup {
    let of = |stage: Stage| (stage.name(), name(stage), view.span.sum(&view.thread, stage));
    let mut series = match (&view.other, view.stage) {
        (Some(other), stage) => [("first", &view.span), ("second", other)]
            .map(|(pen, span)| (pen.into(), span.label(), span.sum(&view.thread, stage)))
            .into(),
        (None, Stage::Send) => {
            Vec::from_iter([Stage::Send].into_iter().chain(Stage::OF_SEND).map(of))
        }
        (None, stage) => vec![("first".into(), name(stage), of(stage).2)],
    };
    series.retain(|it| !it.2.is_empty());
    let title = format!("Percentiles of {}", name(view.stage).to_lowercase());
    if series.is_empty() {
        return card(&title, nothing());
    }
    let curves = Vec::from_iter(series.iter().map(|it| curve(&it.2)));
    let (x, y) = (Scale::percentiles(), Scale::log(curves.iter().flatten().map(|it| it.1), nanos));
    let marks = html! {
        @for ((pen, ..), curve) in series.iter().zip(&curves).rev() {
            (line(pen, curve.iter().map(|(nines, value)| Some((x.share(*nines), y.share(*value))))))
        }
    };
    let keys = legend(series.iter().map(|(pen, name, _)| (&**pen, &**name)));
    card(&title, html! { (plot(&title, "middle", (&ticks(&x), &ticks(&y)), marks)) (keys) })
}

pub fn p99_by_stage(view: &View) -> Markup {
    const TITLE: &str = "The p99 of each stage of a send";
    let mut series = Vec::from(Stage::OF_SEND.map(|it| (it.name(), name(it), view.columns(it))));
    series.retain(|it| it.2.iter().any(|it| !it.values.is_empty()));
    if series.is_empty() {
        return card(TITLE, nothing());
    }
    let used = series.iter().flat_map(|it| &it.2).filter(|it| !it.values.is_empty());
    let y = Scale::log(used.map(|it| it.values.value_at_quantile(0.99) as f64), nanos);
    let marks = html! { @for (pen, _, columns) in &series { (percentile_line(pen, columns, 0.99, (&view.axis, &y))) } };
    let keys = legend(series.iter().map(|(pen, name, _)| (&**pen, &**name)));
    card(TITLE, html! { (plot(TITLE, "middle", (&view.axis.ticks(), &ticks(&y)), marks)) (keys) })
}

fn nothing() -> Markup {
    empty("Nothing was recorded.", "It fills in as requests arrive.")
}
