//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::Snapshot;

/// The upper bounds of the buckets of every stage.
const BOUNDS_MICROS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

pub type Labels<'a> = [(&'static str, &'a str)];
/// A name, and its help. It is a counter if the name ends in `_total`.
pub type Metric = (&'static str, &'static str);

/// Takes samples in any order.
#[derive(Default)]
pub struct Page {
    families: BTreeMap<&'static str, String>,
    common: String,
}

impl Page {
    /// All later samples get these labels.
    pub fn label_all(&mut self, labels: &Labels) {
        self.common = written(labels);
    }

    pub fn put(&mut self, metric: Metric, labels: &Labels, value: impl Display) {
        let kind = if metric.0.ends_with("_total") { "counter" } else { "gauge" };
        self.sample(metric, kind, "", labels, value);
    }

    /// A histogram in seconds for each stage that is a time.
    pub fn put_stages(&mut self, metric: Metric, snapshot: &Snapshot) {
        for (stage, buckets) in snapshot.stages.iter().filter(|(stage, _)| stage.is_time()) {
            let name = stage.name();
            let stage = ("stage", name.as_str());
            let mut put = |suffix, labels: &Labels, value: &dyn Display| {
                self.sample(metric, "histogram", suffix, labels, value)
            };
            for bound in BOUNDS_MICROS {
                let within: u64 = buckets.range(..=bound * 1000).map(|(_, count)| count).sum();
                put("_bucket", &[stage, ("le", &(bound as f64 / 1e6).to_string())], &within);
            }
            let count: u64 = buckets.values().sum();
            let times = buckets.iter().map(|(time, count)| u128::from(*time) * u128::from(*count));
            put("_bucket", &[stage, ("le", "+Inf")], &count);
            put("_sum", &[stage], &(times.sum::<u128>() as f64 / 1e9));
            put("_count", &[stage], &count);
        }
    }

    fn sample(
        &mut self,
        (name, help): Metric,
        kind: &str,
        suffix: &str,
        labels: &Labels,
        value: impl Display,
    ) {
        let heading = || format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        let text = self.families.entry(name).or_insert_with(heading);
        let labels = format!("{}{}", self.common, written(labels));
        let _ = match labels.strip_suffix(',') {
            Some(labels) => writeln!(text, "{name}{suffix}{{{labels}}} {value}"),
            None => writeln!(text, "{name}{suffix} {value}"),
        };
    }

    pub fn finish(self) -> String {
        self.families.into_values().collect()
    }
}

/// Every label passes here, so no value can end its quotes or its line.
fn written(labels: &Labels) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    labels.iter().map(|(name, value)| format!("{name}=\"{}\",", escape(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_inside_its_label() {
        let mut page = Page::default();
        page.put(("m", "M."), &[("a", "\\\",b=\"c\"} 1\nforged")], 2);
        let expected = r#"m{a="\\\",b=\"c\"} 1\nforged"} 2"#;
        assert_eq!(page.finish(), format!("# HELP m M.\n# TYPE m gauge\n{expected}\n"));
    }
}
