//! The figures that people read from a histogram.

use serde::{Deserialize, Serialize};

use super::Histogram;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub count: u64,
    pub mean: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub p9999: u64,
    pub p99999: u64,
    pub max: u64,
}

impl Distribution {
    /// `None` if nothing was recorded.
    pub fn of(histogram: &Histogram) -> Option<Self> {
        let at = |quantile| histogram.value_at_quantile(quantile);
        (!histogram.is_empty()).then(|| Self {
            count: histogram.len(),
            mean: (histogram.mean() * 10.0).round() / 10.0,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            p9999: at(0.9999),
            p99999: at(0.99999),
            max: histogram.max(),
        })
    }

    pub fn percentiles(&self) -> [u64; 7] {
        [self.p50, self.p90, self.p99, self.p999, self.p9999, self.p99999, self.max]
    }
}
