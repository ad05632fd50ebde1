//! The samples of one scrape, which the `prometheus` crate encodes.

use std::collections::BTreeMap;

use num_traits::AsPrimitive;
use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};

use super::Measurements;

/// The upper bounds of the buckets of every stage.
const BOUNDS_MICROS: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

pub type Labels<'a> = [(&'static str, &'a str)];
/// A name, and its help. A name that ends in `_total` is a counter's.
pub type Metric = (&'static str, &'static str);

/// Takes samples in any order.
#[derive(Default)]
pub struct Page {
    families: BTreeMap<&'static str, MetricFamily>,
    common_labels: Vec<LabelPair>,
}

impl Page {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// All later samples get these labels.
    pub fn label_all(&mut self, labels: &Labels) {
        self.common_labels = labels.iter().map(label).collect();
    }

    pub fn put(&mut self, metric: Metric, labels: &Labels, value: impl AsPrimitive<f64>) {
        if metric.0.ends_with("_total") {
            let mut counter = proto::Counter::default();
            counter.set_value(value.as_());
            self.sample(metric, MetricType::COUNTER, labels).set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value.as_());
            self.sample(metric, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    /// A histogram in seconds for each stage that is a time.
    pub fn put_stages(&mut self, metric: Metric, measurements: &Measurements) {
        for (stage, counts) in measurements.stages.iter().filter(|(stage, _)| stage.is_time()) {
            let buckets = BOUNDS_MICROS.map(|bound| {
                let mut bucket = proto::Bucket::default();
                bucket.set_upper_bound(bound as f64 / 1e6);
                bucket.set_cumulative_count(counts.range(..=bound * 1000).map(|it| it.1).sum());
                bucket
            });
            let nanos = counts.iter().map(|(time, count)| u128::from(*time) * u128::from(*count));
            let mut histogram = proto::Histogram::default();
            histogram.set_bucket(buckets.into());
            histogram.set_sample_sum(nanos.sum::<u128>() as f64 / 1e9);
            histogram.set_sample_count(counts.values().sum());
            let labels = [("stage", &*stage.name())];
            self.sample(metric, MetricType::HISTOGRAM, &labels).set_histogram(histogram);
        }
    }

    fn sample(&mut self, metric: Metric, kind: MetricType, labels: &Labels) -> &mut proto::Metric {
        let family = self.families.entry(metric.0).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(metric.0.into());
            family.set_help(metric.1.into());
            family.set_field_type(kind);
            family
        });
        let labels = self.common_labels.iter().cloned().chain(labels.iter().map(label));
        family.mut_metric().push_mut(proto::Metric::from_label(labels.collect()))
    }

    pub fn finish(self) -> String {
        let families = Vec::from_iter(self.families.into_values());
        TextEncoder.encode_to_string(&families).expect("each family has a name and a sample")
    }
}

fn label(&(name, value): &(&str, &str)) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.into());
    label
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
