//! Axes: where a value lies, and which round values are marked.

/// Larger values are drawn at the edge, which keeps all arithmetic finite.
const MAX_VALUE: f64 = 1e18;
/// No axis has more steps than this, so that labels never touch.
const MAX_STEPS: usize = 8;
/// The ends of the percentile axis, in nines: 50% and 99.999%.
pub const NINES: (f64, f64) = (std::f64::consts::LOG10_2, 5.0);

/// An axis that runs from its first tick to its last.
pub struct Scale {
    logarithmic: bool,
    /// At least two, rising.
    ticks: Vec<(f64, String)>,
}

impl Scale {
    /// From zero to a round value at or above all of `values`.
    pub fn linear(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (_, high) = extent(values);
        // A run of 10.004 s should not get an axis of 12.
        let high = high * 0.998;
        let least = high / MAX_STEPS as f64;
        let step = round_values().find(|&step| step >= least).unwrap_or(MAX_VALUE);
        let steps = (high / step).ceil() as usize;
        Self::with_ticks(false, (0..=steps).map(|at| at as f64 * step), label)
    }

    /// Between round values around all of `values`. The axis starts no lower than 1.
    pub fn log(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (low, high) = extent(values);
        let mut ticks = enclosing(round_values(), low, high);
        let mut decades = 1;
        while ticks.len() > MAX_STEPS + 1 {
            ticks = enclosing((0..).step_by(decades).map(|power| 10f64.powi(power)), low, high);
            decades += 1;
        }
        Self::with_ticks(true, ticks.into_iter(), label)
    }

    /// Takes values in [`nines`].
    pub fn percentiles() -> Self {
        let places = [NINES.0, 1.0, 2.0, 3.0, 4.0, NINES.1];
        let labels = ["50%", "90%", "99%", "99.9%", "99.99%", "99.999%"].map(String::from);
        Self { logarithmic: false, ticks: places.into_iter().zip(labels).collect() }
    }

    fn with_ticks(
        logarithmic: bool,
        values: impl Iterator<Item = f64>,
        label: fn(f64) -> String,
    ) -> Self {
        Self { logarithmic, ticks: values.map(|value| (value, label(value))).collect() }
    }

    /// How far along the axis `value` lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let warp = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (low, high) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        let value = if value.is_nan() { low } else { value.clamp(low, high) };
        (warp(value) - warp(low)) / (warp(high) - warp(low))
    }

    pub fn ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.ticks.iter().map(|(value, label)| (*value, label.as_str()))
    }
}

/// 1 for the quantile 0.9, 2 for 0.99, and so on.
pub fn nines(quantile: f64) -> f64 {
    -(1.0 - quantile).log10()
}

/// The least and the greatest finite value, within `1..=MAX_VALUE`.
pub fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values = values.filter(|value| value.is_finite()).map(|value| value.clamp(1.0, MAX_VALUE));
    let ranges = values.map(|value| (value, value));
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

/// 1, 2, 5, 10, 20 and so on.
fn round_values() -> impl Iterator<Item = f64> {
    (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

/// The shortest stretch of `rising` that holds `low..=high` and has two ends.
fn enclosing(rising: impl Iterator<Item = f64>, low: f64, high: f64) -> Vec<f64> {
    let mut ticks = Vec::new();
    for tick in rising {
        if tick <= low {
            ticks.clear();
        }
        ticks.push(tick);
        if tick >= high && ticks.len() > 1 {
            break;
        }
    }
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::display::format::{micros, short};

    fn labels(scale: &Scale) -> String {
        scale.ticks().map(|(_, label)| label).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        let linear = |high| labels(&Scale::linear([high].into_iter(), short));
        assert_eq!(linear(930_000.0), "0, 200k, 400k, 600k, 800k, 1M");
        assert_eq!(linear(10.004), "0, 2, 4, 6, 8, 10");
        assert_eq!(linear(0.0), "0, 1");
        let log = |low, high| labels(&Scale::log([low, high].into_iter(), micros));
        assert_eq!(log(230.0, 1800.0), "200 µs, 500 µs, 1 ms, 2 ms");
        assert_eq!(log(80.0, 300_000.0), "10 µs, 100 µs, 1 ms, 10 ms, 100 ms, 1 s");
        assert_eq!(log(100.0, 100.0), "100 µs, 200 µs");
    }

    #[test]
    fn equal_ratios_are_equally_far_apart() {
        let scale = Scale::log([10.0, 100_000.0].into_iter(), micros);
        assert!((scale.share(1000.0) - 0.5).abs() < 1e-9);
        assert!((nines(0.999) - 3.0).abs() < 1e-9);
    }

    #[test]
    fn any_value_lands_on_any_axis() {
        let odd = [0.0, -1.0, 1e-300, 7.0, f64::MAX, f64::INFINITY, f64::NAN];
        for pair in odd.iter().flat_map(|&a| odd.map(|b| [a, b].into_iter())) {
            for scale in [Scale::linear(pair.clone(), short), Scale::log(pair, short)] {
                assert!((2..=MAX_STEPS + 1).contains(&scale.ticks().count()));
                assert!(odd.iter().all(|&value| (0.0..=1.0).contains(&scale.share(value))));
            }
        }
    }
}
